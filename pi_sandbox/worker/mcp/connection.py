"""JSON-RPC with one server, over any transport."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, Protocol

import msgspec

from pi_core import jsontext
from pi_sandbox.wire.budget import Budget

Json = dict[str, Any]
MAX_MESSAGE_BYTES = 16 << 20
# Of messages that answer nothing. A server that sends more is flooding.
_UNASKED_AT_ONCE, _UNASKED_A_SECOND = 10_000, 1_000
_MAX_SERVER_REQUESTS = 16
_DECODER = msgspec.json.Decoder()


class ServerError(Exception):
    """The request failed. `code` is that of the server's own JSON-RPC error, if it sent one."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class NotDelivered(ServerError):
    """The server did not act on the request, so it can be sent again on a new connection."""


class Transport(Protocol):
    async def open(self, connection: "Connection") -> None: ...

    async def send(self, message: Json, headers: Mapping[str, str]) -> None: ...

    async def listen(self) -> None:
        """Receives what the server sends outside any request, where that takes a stream of its own."""

    async def close(self) -> None: ...


class Connection:
    def __init__(
        self,
        transport: Transport,
        answer: Callable[[str, Json], Awaitable[Json]],
        notified: Callable[[str, Json], None],
        closed: Callable[[str], None],
    ) -> None:
        self.transport = transport
        # Set by the handshake.
        self.version: str | None = None
        self.is_stateless = False
        self.end: str | None = None
        self._answer, self._notified, self._closed = answer, notified, closed
        self._ids = count(1)
        self._pending: dict[int, asyncio.Future[Json]] = {}
        self._progress: dict[int, Callable[[Json], None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing: asyncio.Task[None] | None = None
        self._serving = 0
        self._unasked = Budget(_UNASKED_AT_ONCE, _UNASKED_A_SECOND)

    def awaits(self, request_id: object) -> bool:
        return isinstance(request_id, int) and request_id in self._pending and not self._pending[request_id].done()

    async def request(
        self,
        method: str,
        params: Json,
        progress: Callable[[Json], None] | None = None,
        headers: Mapping[str, str] = {},
    ) -> Json:
        """Raises ServerError. Cancelling it tells the server."""
        if self.end:
            raise NotDelivered(self.end)
        number = next(self._ids)
        if progress:
            self._progress[number] = progress
            params = params | {"_meta": params.get("_meta", {}) | {"progressToken": number}}
        result: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._pending[number] = result
        message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        self.spawn(self._send_request(message, headers, result))
        try:
            return await result
        except asyncio.CancelledError:
            if method != "initialize":
                self.spawn(self.notify("notifications/cancelled", {"requestId": number, "reason": "Cancelled"}))
            raise
        finally:
            del self._pending[number]
            self._progress.pop(number, None)

    async def _send_request(self, message: Json, headers: Mapping[str, str], result: asyncio.Future[Json]) -> None:
        try:
            await self.transport.send(message, headers)
        except ServerError as error:
            if not result.done():
                result.set_exception(error)

    def when_settled(self, request_id: object, callback: Callable[[bool], None]) -> None:
        """Calls back with whether the request was given up, once it no longer awaits an answer."""
        if isinstance(request_id, int) and (result := self._pending.get(request_id)):
            result.add_done_callback(lambda _: callback(result.cancelled()))

    async def notify(self, method: str, params: Json) -> None:
        await self.transport.send({"jsonrpc": "2.0", "method": method, "params": params}, {})

    def receive(self, data: bytes) -> None:
        """One line or event. What is not JSON-RPC is logged and passed over, as many servers print a banner."""
        try:
            parsed = jsontext.decode(_DECODER, data)
        except (ValueError, RecursionError):
            parsed = None
        for message in parsed if isinstance(parsed, list) and parsed else [parsed]:
            if self.end or (isinstance(message, dict) and "method" not in message and self._settle(message)):
                continue
            if not self._unasked.spend(1 + len(data) / 65_536):
                self.close("it sent a flood of messages")
            elif isinstance(message, dict) and isinstance(message.get("method"), str):
                self._dispatch(message)
            elif data.strip():
                print(f"Passed over: {data[:200]!r}")

    def _settle(self, message: Json) -> bool:
        number = message.get("id")
        if isinstance(number, str) and number.isdecimal() and len(number) < 16:
            number = int(number)
        if not (isinstance(number, int) and self.awaits(number)):
            return False
        if isinstance(result := message.get("result"), dict):
            self._pending[number].set_result(result)
        else:
            self._pending[number].set_exception(error_in(message) or ServerError("its answer is not valid MCP"))
        return True

    def _dispatch(self, message: Json) -> None:
        method, params = message["method"], message.get("params")
        params = params if isinstance(params, dict) else {}
        if isinstance(message.get("id"), int | str):
            if self._serving >= _MAX_SERVER_REQUESTS:
                return self.close("it sent a flood of requests")
            self._serving += 1
            self.spawn(self._serve(message["id"], method, params))
        elif method != "notifications/progress":
            self._notified(method, params)
        elif isinstance(token := params.get("progressToken"), int) and token in self._progress:
            self._progress[token](params)

    async def _serve(self, request_id: int | str, method: str, params: Json) -> None:
        reply: Json = {"jsonrpc": "2.0", "id": request_id}
        try:
            try:
                reply["result"] = await self._answer(method, params)
            except ServerError as error:
                reply["error"] = {"code": error.code or -32603, "message": str(error)}
            await self.transport.send(reply, {})
        finally:
            self._serving -= 1

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Work that ends with the connection, and whose failure is only logged."""

        async def run() -> None:
            try:
                await work
            except ServerError as error:
                print(error)

        task = asyncio.create_task(run())
        self._tasks.add(task)
        task.add_done_callback(lambda _: (self._tasks.discard(task), work.close()))  # type: ignore[func-returns-value]
        if self.end:
            task.cancel()

    def close(self, cause: str) -> None:
        """Every pending request fails with the cause."""
        if self.end:
            return
        self.end = cause
        for result in self._pending.values():
            if not result.done():
                result.set_exception(ServerError(cause))
        for task in self._tasks:
            task.cancel()
        self._closing = asyncio.create_task(self.transport.close())
        self._closed(cause)

    async def wait_closed(self) -> None:
        if self._closing:
            with suppress(ServerError):
                await asyncio.shield(self._closing)


def error_in(message: object) -> ServerError | None:
    error = message.get("error") if isinstance(message, dict) else None
    if not isinstance(error, dict):
        return None
    code = error.get("code")
    return ServerError(f"error {code}: {str(error.get('message'))[:4000]}", code if isinstance(code, int) else 0)
