"""One server as the host uses it: connects when needed, keeps its tool list current, and makes requests."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from pi_core.errors import UserError
from pi_sandbox.wire.frames import WireError
from pi_sandbox.wire.mcp import MAX_TOOLS, OfferTools, ReportDisconnection, ServerFacts
from pi_sandbox.worker.context import ExtensionContext
from pi_sandbox.worker.link import Link
from pi_sandbox.worker.mcp import content, stateless
from pi_sandbox.worker.mcp.connection import Connection, Json, NotDelivered, ServerError, Transport

VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_CLIENT = {"name": "pi-sandbox", "version": "1"}
_METHOD_NOT_FOUND = -32601
_MAX_PAGES, _MAX_INPUT_ROUNDS = 100, 16
_PING_SECONDS, _LIST_SECONDS, _RELIST_SECONDS, _RELISTEN_SECONDS = 1.5, 10, 0.2, 5


class Client:
    def __init__(self, link: Link, facts: ServerFacts) -> None:
        self._link, self._facts = link, facts
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._offers: Json = {}
        self._schemas: dict[str, Json] = {}
        self._is_stateless = facts.stateless
        self._requests = 0
        self._list_changed, self._list_is_current = asyncio.Event(), asyncio.Event()
        self._capabilities: Json = {"roots": {}} if facts.roots else {}
        if link.load.has_ui:
            self._capabilities["elicitation"] = {"form": {}}

    async def request(self, method: str, params: Json, progress: Callable[[Json], None] | None = None) -> Json:
        """Raises ServerError."""
        self._requests += 1
        try:
            try:
                result = await self._complete(await self.connect(), method, params, progress)
            except NotDelivered:
                result = await self._complete(await self.connect(), method, params, progress)
        finally:
            self._requests -= 1
        # A call that changes the tools does so before the model's next turn.
        await self._list_is_current.wait()
        return result

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close("it was disconnected")
            await connection.wait_closed()

    # Connecting.

    async def connect(self, *, check: bool = False) -> Connection:
        """With `check`, a server that ignores a ping is replaced: it may be stuck on a request that was given up."""
        async with self._connecting:
            if self._connection and check and not await self._answers(self._connection):
                await self.close()
            if not self._connection or self._connection.end:
                await self.close()
                self._connection = await self._open()
            return self._connection

    async def _answers(self, connection: Connection) -> bool:
        with anyio.move_on_after(_PING_SECONDS):
            with suppress(ServerError):
                await self._complete(connection, "server/discover" if connection.is_stateless else "ping", {})
            return True
        return False

    async def _open(self) -> Connection:
        """`initialize` comes first, since older servers stop answering after a request that they do not know."""
        if self._is_stateless:
            return await self._start(self._discover)
        try:
            return await self._start(self._initialize)
        except _Rejected as rejection:
            try:
                connection = await self._start(self._discover)
            except ServerError:
                raise rejection from None
        self._is_stateless = True
        return connection

    async def _start(self, handshake: Callable[[Connection], Any]) -> Connection:
        def closed(cause: str) -> None:
            self._list_is_current.set()
            if connection is self._connection:
                self._link.send(ReportDisconnection(cause))

        connection = Connection(self._transport(), self._answer, self._notified, closed)
        try:
            await connection.transport.open(connection)
            offers = (await handshake(connection)).get("capabilities")
            self._offers = offers if isinstance(offers, dict) else {}
            connection.spawn(self._listen(connection))
            self._list_changed.clear()
            self._list_is_current.set()
            await self._offer_tools(connection)
            connection.spawn(self._follow_changes(connection))
        except BaseException:
            connection.close("it did not connect")
            raise
        return connection

    def _transport(self) -> Transport:
        if self._facts.is_http:
            from pi_sandbox.worker.mcp.http import Http

            return Http(self._link)
        from pi_sandbox.worker.mcp.stdio import Stdio

        return Stdio(self._link)

    async def _initialize(self, connection: Connection) -> Json:
        params = {"protocolVersion": VERSIONS[0], "capabilities": self._capabilities, "clientInfo": _CLIENT}
        try:
            result = await connection.request("initialize", params)
        except ServerError as error:
            raise error if error.code is None else _Rejected(str(error)) from None
        if (version := result.get("protocolVersion")) not in VERSIONS:
            raise _Rejected(f"it speaks MCP {str(version)[:40]}, which pi-sandbox does not")
        connection.version = version
        await connection.notify("notifications/initialized", {})
        return result

    async def _discover(self, connection: Connection) -> Json:
        connection.version, connection.is_stateless = stateless.VERSION, True
        result = await self._complete(connection, "server/discover", {})
        if not (isinstance(versions := result.get("supportedVersions"), list) and stateless.VERSION in versions):
            raise ServerError(f"it does not speak MCP {stateless.VERSION}")
        return result

    async def _listen(self, connection: Connection) -> None:
        if not connection.is_stateless:
            return await connection.transport.listen()
        while isinstance(tools := self._offers.get("tools"), dict) and tools.get("listChanged"):
            try:
                await self._complete(connection, "subscriptions/listen", {"notifications": {"toolsListChanged": True}})
            except ServerError as error:
                if error.code is not None:
                    raise
            await asyncio.sleep(_RELISTEN_SECONDS)

    # Requests.

    async def _complete(
        self, connection: Connection, method: str, params: Json, progress: Callable[[Json], None] | None = None
    ) -> Json:
        """In the stateless revision a server asks its questions in a result, and gets the request again."""
        if not connection.is_stateless:
            return await connection.request(method, params, progress)
        headers: Mapping[str, str] = stateless.headers(method, params, self._schemas)
        params = params | {"_meta": stateless.meta(_CLIENT, self._capabilities)}
        answers: Json = {}
        for _ in range(_MAX_INPUT_ROUNDS):
            result = await connection.request(method, params | answers, progress, headers)
            if result.get("resultType", "complete") == "complete":
                return result
            answers = await stateless.answers_to(result, self._answer)
        raise ServerError(f"it still asks for input after {_MAX_INPUT_ROUNDS} rounds")

    async def _pages(self, connection: Connection, method: str, key: str) -> list[Any]:
        items: list[Any] = []
        params: Json = {}
        for _ in range(_MAX_PAGES):
            page = await self._complete(connection, method, params)
            if not isinstance(page.get(key), list):
                raise ServerError(f"its answer to {method} is not valid MCP")
            items += page[key]
            if len(items) > MAX_TOOLS:
                raise ServerError(f"it lists more than {MAX_TOOLS} {key}, which is the limit")
            if not page.get("nextCursor"):
                return items
            params = {"cursor": page["nextCursor"]}
        raise ServerError(f"its answer to {method} has more than {_MAX_PAGES} pages")

    # The tool list.

    async def _offer_tools(self, connection: Connection, seconds: float | None = None) -> None:
        try:
            with anyio.fail_after(seconds):
                tools = content.tools_in(await self._list_tools(connection))
            self._schemas = {tool.name: tool.parameters for tool in tools}
            await self._link.request(OfferTools(tools, "resources" in self._offers))
        except (TimeoutError, RuntimeError, UserError, WireError) as error:
            raise ServerError(f"its tools could not be listed: {str(error) or 'no answer'}") from None

    async def _follow_changes(self, connection: Connection) -> None:
        while True:
            await self._list_changed.wait()
            self._list_changed.clear()
            try:
                await self._offer_tools(connection, _LIST_SECONDS)
            except ServerError as error:
                print(error)
            self._list_is_current.set()
            await asyncio.sleep(_RELIST_SECONDS)

    async def _list_tools(self, connection: Connection) -> list[Any]:
        try:
            return await self._pages(connection, "tools/list", "tools")
        except ServerError as error:
            if "tools" in self._offers or error.code is None:
                raise
            return []

    # What the server sends unasked.

    def _notified(self, method: str, params: Json) -> None:
        if method == "notifications/message":
            print(f"{params.get('level')}: {str(params.get('data'))[:2000]}")
        elif method == "notifications/tools/list_changed":
            self._list_changed.set()
            self._list_is_current.clear()

    async def _answer(self, method: str, params: Json) -> Json:
        if method == "ping":
            return {}
        if method == "roots/list" and "roots" in self._capabilities:
            return {"roots": [{"uri": Path(root).as_uri(), "name": Path(root).name} for root in self._facts.roots]}
        if method == "elicitation/create" and "elicitation" in self._capabilities:
            from pi_sandbox.worker.mcp.forms import fill_in

            # Only within a call, so that a server cannot interrupt the user at will.
            return await fill_in(params, ExtensionContext(self._link).ui) if self._requests else {"action": "decline"}
        raise ServerError(f"pi-sandbox does not support {method[:100]}", _METHOD_NOT_FOUND)


class _Rejected(ServerError):
    """The server answered `initialize`, but not with a version that has that handshake."""
