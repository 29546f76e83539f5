"""The streamable HTTP transport. The host makes each request, and adds what must stay secret."""

import asyncio
import re
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import Any

import anyio
import msgspec

from pi_sandbox.wire.mcp import CallServer
from pi_sandbox.wire.requests import HttpHead, Request, StreamClose, StreamRead
from pi_sandbox.worker.link import Link
from pi_sandbox.worker.mcp.connection import MAX_MESSAGE_BYTES, Connection, Json, NotDelivered, ServerError, error_in

_TRANSIENT = (408, 429, 500, 502, 503, 504)
_RETRY_SECONDS = (0.25, 1.0)
_MAX_EMPTY_RESUMES = 3
_CLOSE_SECONDS = 1
_numbers = count(1)


class _Transient(ServerError):
    """Another try may do better."""


class Events:
    """Server-sent events, with the two fields that resuming needs. It outlasts one response."""

    def __init__(self) -> None:
        self.last_id: str | None = None
        self.retry_seconds = 1.0
        self.restart()

    def restart(self) -> None:
        self._line, self._data = bytearray(), bytearray()
        self._id = self.last_id
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        data = data.removeprefix(b"\n") if self._after_cr else data
        self._after_cr = data.endswith(b"\r")
        *lines, rest = re.split(rb"\r\n|\r|\n", data)
        events = []
        for line in lines:
            field, _, value = bytes(self._line + line).removeprefix(b"\xef\xbb\xbf").partition(b":")
            is_blank = not (self._line or line)
            self._line.clear()
            if is_blank:
                self.last_id = self._id
                events += [bytes(self._data)] if self._data.strip() else []
                self._data.clear()
            elif field == b"data":
                self._data += value + b"\n"
            elif field == b"id":
                self._id = value.strip().decode("latin-1")[:1000] or None
            elif field == b"retry" and value.strip().isdigit() and len(value) < 10:
                self.retry_seconds = min(max(int(value) / 1000, 0.05), 60)
        self._line += rest
        _check_size(len(self._line) + len(self._data))
        return events


class _Response:
    def __init__(self, link: Link) -> None:
        self.number = next(_numbers)
        self.status, self.headers = 0, dict[str, str]()
        self.is_open = True
        self._link = link

    @property
    def has_events(self) -> bool:
        return self.headers.get("content-type", "").lower().startswith("text/event-stream")

    async def ask(self, request: Request, answer: type) -> Any:
        try:
            return await self._link.request(request, answer)
        except PermissionError as error:
            raise ServerError(str(error)) from None
        except RuntimeError as error:
            raise (_Transient if str(error).startswith("The HTTP") else ServerError)(str(error)) from None

    async def piece(self) -> bytes:
        data: bytes = await self.ask(StreamRead(self.number), bytes)
        self.is_open = bool(data)
        return data

    async def body(self) -> bytes:
        body = bytearray()
        while data := await self.piece():
            body += data
            _check_size(len(body))
        return bytes(body)


class Http:
    _connection: Connection

    def __init__(self, link: Link) -> None:
        self._link = link
        self._session: str | None = None

    async def open(self, connection: Connection) -> None:
        self._connection = connection

    async def send(self, message: Json, headers: Mapping[str, str]) -> None:
        method = message.get("method")
        if method == "notifications/cancelled" and self._connection.is_stateless:
            return None  # There, closing the response is what cancels.
        request_id = message.get("id") if method else None
        with anyio.CancelScope() as scope:

            def settled(given_up: bool) -> None:
                # A response that is read to its end leaves its connection free for the next request.
                scope.deadline = asyncio.get_running_loop().time() + (0 if given_up else _CLOSE_SECONDS)

            self._connection.when_settled(request_id, settled)
            # A tool may have run though its answer was lost, so a call is never sent twice.
            for pause in _RETRY_SECONDS if method != "tools/call" else ():
                try:
                    return await self._post(message, headers, request_id)
                except _Transient:
                    await anyio.sleep(pause)
            await self._post(message, headers, request_id)

    async def listen(self) -> None:
        events, failures = Events(), 0
        while True:
            try:
                await self._resume(events)
                failures = 0
            except _Transient:
                failures += 1
            except ServerError:
                return  # A server need not offer this stream.
            await asyncio.sleep(min(events.retry_seconds * 2 ** min(failures, 6), 60))

    async def close(self) -> None:
        if self._session:
            with anyio.move_on_after(_CLOSE_SECONDS), suppress(ServerError):
                async with self._request("DELETE", {}):
                    pass

    async def _post(self, message: Json, headers: Mapping[str, str], request_id: object) -> None:
        connection, events = self._connection, Events()
        headers = {"content-type": "application/json", "accept": "application/json, text/event-stream", **headers}
        async with self._request("POST", headers, msgspec.json.encode(message)) as response:
            if response.status == 404 and self._session:
                self._session = None
                asyncio.get_running_loop().call_soon(connection.close, "its session has ended")
                raise NotDelivered("its session has ended")
            await _check_status(response)
            if message.get("method") == "initialize":
                self._session = response.headers.get("mcp-session-id")
            if response.has_events:
                await self._read_events(response, events)
            elif (body := await response.body()) and request_id is not None:
                connection.receive(body)
        empty_resumes = 0
        while connection.awaits(request_id):
            if not (last_id := events.last_id) or connection.is_stateless or empty_resumes == _MAX_EMPTY_RESUMES:
                raise ServerError("it ended its response without an answer")
            await anyio.sleep(events.retry_seconds)
            with suppress(_Transient):
                await self._resume(events)
            empty_resumes = empty_resumes + 1 if events.last_id == last_id else 0

    async def _resume(self, events: Events) -> None:
        headers = {"accept": "text/event-stream"} | ({"last-event-id": events.last_id} if events.last_id else {})
        async with self._request("GET", headers) as response:
            await _check_status(response)
            if not response.has_events:
                raise ServerError("it offers no stream of events")
            await self._read_events(response, events)

    async def _read_events(self, response: _Response, events: Events) -> None:
        events.restart()
        with suppress(_Transient):
            while data := await response.piece():
                for event in events.feed(data):
                    self._connection.receive(event)

    @asynccontextmanager
    async def _request(self, method: str, headers: Mapping[str, str], body: bytes = b"") -> AsyncIterator[_Response]:
        known = {"mcp-session-id": self._session, "mcp-protocol-version": self._connection.version}
        fields = [(name, value) for name, value in (known | dict(headers)).items() if value is not None]
        response = _Response(self._link)
        try:
            request = CallServer(response.number, method, fields, b64encode(body).decode())
            head: HttpHead = await response.ask(request, HttpHead)
            response.status, response.headers = head.status, dict(head.headers)
            yield response
        finally:
            if response.is_open:
                self._link.send(StreamClose(response.number))


async def _check_status(response: _Response) -> None:
    status = response.status
    if 200 <= status < 300:
        return
    if 300 <= status < 400:
        moved = response.headers.get("location", "")[:300]
        raise ServerError(f"it redirects to {moved}. If you trust that address, put it in mcp.json")
    body = await response.body()
    with suppress(ValueError, RecursionError):
        if status == 400 and (error := error_in(msgspec.json.decode(body))):
            raise error
    said = f"HTTP {status} {' '.join(body[:300].decode(errors='replace').split())}".strip()
    raise _Transient(said) if status in _TRANSIENT else ServerError(said, 0 if status == 400 else None)


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise ServerError(f"it sent a message of more than {MAX_MESSAGE_BYTES >> 20} MB")
