"""Sends requests over kept connections, directly or through a proxy. It follows no redirect and keeps no cookie."""

import re
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

from pi_core.net.connection import CONNECT_SECONDS, Connection, connect
from pi_core.net.errors import InvalidRequest, ProxyError, StaleConnection
from pi_core.net.incoming import Incoming
from pi_core.net.proxy import Proxy
from pi_core.net.tls import load_ahead

MAX_IDLE = 32
# A connection that breaks later than this was not merely stale: the server may have begun the work.
_CLOSING_SECONDS = 2
_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_TARGET = re.compile(r"[!-~]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

Headers = Sequence[tuple[str, str]]


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Request(NamedTuple):
    method: str
    origin: Origin
    # With the query.
    path: str
    # All of them, Host and Content-Length too.
    headers: Headers
    body: Sequence[bytes]


class Response:
    """Iterate over it for the body, and then close it."""

    def __init__(self, incoming: Incoming, connection: Connection, release: Callable[[Connection], None]) -> None:
        self.status, self.fields = incoming.status, incoming.fields
        self._incoming, self._release = incoming, release
        self._connection: Connection | None = connection

    @property
    def headers(self) -> dict[str, str]:
        return {name.decode("latin-1"): value.decode("latin-1") for name, value in self.fields}

    @property
    def has_arrived(self) -> bool:
        """Whether the rest of the body can be read without waiting."""
        return self._incoming.has_ended

    def __aiter__(self) -> "Response":
        return self

    async def __anext__(self) -> bytes:
        if self._connection and (piece := await self._connection.read()):
            return piece
        raise StopAsyncIteration

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            self._release(connection)


async def _dial(origin: Origin) -> Connection:
    return await connect(origin.host, origin.port)


class Pool:
    def __init__(
        self, silent_seconds: float | None, idle_seconds: float, dial: Callable[[Origin], Awaitable[Connection]] = _dial
    ) -> None:
        """`dial` makes the connections that go through no proxy."""
        self._silent_seconds, self._idle_seconds, self._dial = silent_seconds, idle_seconds, dial
        self._is_closed = False
        # Oldest first, each with where it leads and when it was last used.
        self._idle: dict[Connection, tuple[tuple[Origin, Proxy | None], float]] = {}

    async def send(self, request: Request, proxy: Proxy | None, *, may_repeat: bool = False) -> Response:
        """Returns once the response's head is there. Raises NetworkError.

        With `may_repeat`, the request is sent once more if the server closes a kept connection just as it is used.
        """
        started = time.monotonic()
        try:
            return await self._send(request, proxy)
        except StaleConnection:
            if not may_repeat or time.monotonic() - started > _CLOSING_SECONDS:
                raise
        return await self._send(request, proxy)

    def close(self) -> None:
        """A connection that is in use ends with its response."""
        self._is_closed = True
        while self._idle:
            self._idle.popitem()[0].close()

    async def _send(self, request: Request, proxy: Proxy | None) -> Response:
        method, origin, path, headers, body = request
        if is_forwarded := proxy and origin.scheme == "http":
            path, headers = f"http://{origin.address.removesuffix(':80')}{path}", [*headers, *_login(proxy)]
        head, route = _head(method, path, headers), (origin, proxy)
        connection = self._take_idle(route) or await self._connect(origin, proxy)
        try:
            has_body, seconds = method != "HEAD", self._silent_seconds
            incoming = await connection.request([head, *body], has_body=has_body, silent_seconds=seconds)
            if is_forwarded and incoming.status == 407:
                raise ProxyError(407)
        except BaseException:
            connection.close()
            raise
        return Response(incoming, connection, partial(self._release, route))

    def _take_idle(self, route: tuple[Origin, Proxy | None]) -> Connection | None:
        for connection, (its_route, used) in reversed(list(self._idle.items())):
            if not connection.is_idle or time.monotonic() - used > self._idle_seconds:
                self._drop(connection)
            elif its_route == route:
                del self._idle[connection]
                return connection
        return None

    def _release(self, route: tuple[Origin, Proxy | None], connection: Connection) -> None:
        if self._is_closed or not connection.is_idle:
            return connection.close()
        self._idle[connection] = route, time.monotonic()
        if len(self._idle) > MAX_IDLE:
            self._drop(next(iter(self._idle)))

    def _drop(self, connection: Connection) -> None:
        del self._idle[connection]
        connection.close()

    async def _connect(self, origin: Origin, proxy: Proxy | None) -> Connection:
        if origin.scheme == "https":
            load_ahead()
        connection = await (connect(proxy.host, proxy.port) if proxy else self._dial(origin))
        try:
            if proxy and proxy.scheme == "https":
                connection = await connection.with_tls(proxy.host)
            if proxy and origin.scheme == "https":
                head = _head("CONNECT", origin.address, [("host", origin.address), *_login(proxy)])
                answer = await connection.request([head], has_body=False, silent_seconds=CONNECT_SECONDS)
                if answer.status >= 300:
                    raise ProxyError(answer.status)
            return await connection.with_tls(origin.host) if origin.scheme == "https" else connection
        except BaseException:
            connection.close()
            raise


def _login(proxy: Proxy | None) -> Headers:
    return [("proxy-authorization", proxy.authorization)] if proxy and proxy.login else []


def _head(method: str, target: str, headers: Headers) -> bytes:
    """Nothing in it can end a line, and so begin a header or a request of its own."""
    if not (_NAME.fullmatch(method) and _TARGET.fullmatch(target)):
        raise InvalidRequest("its address holds a space or a character outside ASCII")
    lines = [f"{method} {target} HTTP/1.1"]
    for name, value in headers:
        if not _NAME.fullmatch(name) or _CONTROL.search(value):
            raise InvalidRequest(f"the header {name[:100]!r} has a name or value that HTTP does not allow")
        lines.append(f"{name}: {value}")
    return "\r\n".join([*lines, "", ""]).encode(errors="replace")
