"""One connection, which carries one request at a time. It waits, and yields to the loop, only when it has to."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from pi_core.net.errors import ConnectError, NetworkError, StaleConnection, describe
from pi_core.net.incoming import Incoming
from pi_core.net.tls import tls_context

CONNECT_SECONDS = 30.0
# RFC 8305's wait before the next address is tried as well.
_NEXT_ADDRESS_SECONDS = 0.25
# Small enough for the allocator to reuse: joining a whole history maps and faults in fresh pages every turn.
_WRITE_BYTES = 256 * 1024
# Reading from the socket pauses while this much of a body has not been taken.
_UNREAD_BYTES = 256 * 1024


async def connect(host: str, port: int, seconds: float = CONNECT_SECONDS) -> "Connection":
    """Raises ConnectError."""
    loop = asyncio.get_running_loop()
    with _connect_errors():
        async with asyncio.timeout(seconds):
            _, made = await loop.create_connection(Connection, host, port, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
    return made


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._incoming: Incoming | None = None
        self._is_usable = self._is_writable = True
        self._silent_seconds: float | None = None
        self._waiter: asyncio.Future[bool] | None = None

    @property
    def is_idle(self) -> bool:
        """Whether it can carry another request."""
        return self._is_usable and (not self._incoming or self._incoming.leaves_connection_usable)

    async def with_tls(self, host: str) -> "Connection":
        """A new object, so that nothing received before the handshake can pass for the server's words."""
        loop, secure = asyncio.get_running_loop(), Connection()
        with _connect_errors():
            async with asyncio.timeout(CONNECT_SECONDS):
                transport = await loop.start_tls(self._transport, secure, tls_context(), server_hostname=host)
        secure._transport = cast(asyncio.Transport, transport)
        return secure

    async def request(self, pieces: Sequence[bytes], *, has_body: bool, silent_seconds: float | None) -> Incoming:
        """Sends the head and the body, and returns once the response's head is there. Raises NetworkError."""
        was_used, self._silent_seconds = self._incoming is not None, silent_seconds
        incoming = self._incoming = Incoming(has_body=has_body)
        if not self._is_usable:
            incoming.feed_end()
        for batch in _batches(pieces):
            while not (self._is_writable or incoming.has_ended):
                await self._changed()
            if incoming.has_ended or self._transport.is_closing():  # As when the body is too large for the server.
                self._is_usable = False
                break
            self._transport.write(batch)
        while not (incoming.status or incoming.error):
            await self._changed()
        if incoming.error and not incoming.status:
            raise StaleConnection(incoming.error) if was_used and not incoming.has_begun else incoming.error
        return incoming

    async def read(self) -> bytes:
        """The next piece of the body, which is empty at its end. Raises NetworkError."""
        incoming = self._incoming
        assert incoming
        while not (incoming.unread_bytes or incoming.has_ended):
            await self._changed()
        if incoming.error and not incoming.unread_bytes:
            raise incoming.error
        if incoming.unread_bytes >= _UNREAD_BYTES and not self._transport.is_closing():
            self._transport.resume_reading()
        return incoming.take()

    def close(self) -> None:
        self._is_usable = False
        self._transport.abort()

    # What the transport calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not (incoming := self._incoming) or incoming.has_ended:
            # Such as a 408 from a server that gives the connection up.
            self._is_usable = False
            return
        incoming.feed(data)
        if incoming.unread_bytes >= _UNREAD_BYTES and not incoming.has_ended:
            self._transport.pause_reading()
        self._wake(True)

    def connection_lost(self, error: Exception | None) -> None:
        self._is_usable = False
        if self._incoming and error:
            self._incoming.fail(describe(error))
        elif self._incoming:
            self._incoming.feed_end()
        self._wake(True)

    def pause_writing(self) -> None:
        self._is_writable = False

    def resume_writing(self) -> None:
        self._is_writable = True
        self._wake(True)

    async def _changed(self) -> None:
        loop, seconds = asyncio.get_running_loop(), self._silent_seconds
        self._waiter = loop.create_future()
        timer = None if seconds is None else loop.call_later(seconds, self._wake, False)
        try:
            if not await self._waiter:
                raise NetworkError("it timed out")
        finally:
            if timer:
                timer.cancel()

    def _wake(self, in_time: bool) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(in_time)


def _batches(pieces: Sequence[bytes]) -> Iterator[bytes]:
    start = size = 0
    for end, piece in enumerate(pieces, 1):
        size += len(piece)
        if size >= _WRITE_BYTES or end == len(pieces):
            yield b"".join(pieces[start:end])
            start, size = end, 0


@contextmanager
def _connect_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise ConnectError(describe(error)) from None
