"""httpcore's network, directly on asyncio's transports.

Its default back end opens a cancel scope and yields to the loop for each read and write, which is a tenth of the
host's work in a turn. This one does neither unless it has to wait.
"""

import asyncio
import ssl
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import httpcore

# Reading from the socket pauses when this many pieces have not been taken yet.
_MAX_PIECES = 16
# RFC 8305's wait before the next address is tried as well.
_NEXT_ADDRESS_SECONDS = 0.25


class Network(httpcore.AsyncNetworkBackend):
    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Any = None,
    ) -> httpcore.AsyncNetworkStream:
        loop = asyncio.get_running_loop()
        with _connect_errors():
            async with asyncio.timeout(timeout):
                _, stream = await loop.create_connection(
                    _Stream, host, port, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS
                )
        return stream


class _Stream(asyncio.Protocol, httpcore.AsyncNetworkStream):
    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._pieces: deque[bytes] = deque()
        self._writable, self._ended = True, False
        self._error: Exception | None = None
        self._waiter: asyncio.Future[bool] | None = None

    # What httpcore calls. It never reads and writes at once.

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        while not (self._pieces or self._ended):
            self._transport.resume_reading()
            if not await self._changed(timeout):
                raise httpcore.ReadTimeout
        if self._pieces:
            return self._pieces.popleft()
        if self._error:
            raise httpcore.ReadError(self._error)
        return b""

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if self._transport.is_closing():
            raise httpcore.WriteError(self._error or "it is closed")
        self._transport.write(buffer)
        while not (self._writable or self._ended):
            if not await self._changed(timeout):
                raise httpcore.WriteTimeout

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.AsyncNetworkStream:
        # A new object, so that nothing received before the handshake can pass for the server's words.
        loop, secure = asyncio.get_running_loop(), _Stream()
        with _connect_errors():
            async with asyncio.timeout(timeout):
                transport = await loop.start_tls(self._transport, secure, ssl_context, server_hostname=server_hostname)
        secure._transport = cast(asyncio.Transport, transport)
        return secure

    async def aclose(self) -> None:
        self._transport.abort()

    def get_extra_info(self, info: str) -> Any:
        # An idle connection that is readable has been given up by the server.
        return bool(self._pieces or self._ended) if info == "is_readable" else self._transport.get_extra_info(info)

    # What the transport calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._pieces.append(data)
        # Data can come before `start_tls` has returned the transport.
        if len(self._pieces) >= _MAX_PIECES and hasattr(self, "_transport"):
            self._transport.pause_reading()
        self._wake(True)

    def connection_lost(self, error: Exception | None) -> None:
        self._ended, self._error = True, error
        self._wake(True)

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self._wake(True)

    async def _changed(self, timeout: float | None) -> bool:
        """False when the time is up."""
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        timer = None if timeout is None else loop.call_later(timeout, self._wake, False)
        try:
            return await self._waiter
        finally:
            if timer:
                timer.cancel()

    def _wake(self, in_time: bool) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(in_time)


@contextmanager
def _connect_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise httpcore.ConnectTimeout from None
    except (OSError, UnicodeError) as error:
        raise httpcore.ConnectError(error) from None
