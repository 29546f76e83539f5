"""What a worker has open in the host, by the numbers that it chose: HTTP bodies, programs and their pipes.

A worker pulls each piece that it reads and awaits each that it writes, so the host buffers nothing for it.
"""

import binascii
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio

from pi_core.errors import UserError

# Each may hold one of the host's descriptors.
MAX_OPEN = 128


def decode(data: str) -> bytes:
    """A worker sends only JSON values, so its bytes come as base64."""
    try:
        return binascii.a2b_base64(data, strict_mode=True)
    except ValueError:
        raise UserError("The data is not base64.") from None


class Stream:
    async def read(self) -> bytes:
        """The next bytes. Empty at the end."""
        raise UserError("That stream cannot be read.")

    async def write(self, data: bytes) -> None:
        raise UserError("That stream cannot be written.")

    async def aclose(self) -> None:
        """Free what it holds. Never called while another of its methods runs."""


S = TypeVar("S", bound=Stream)


class Streams:
    def __init__(self) -> None:
        self._open: dict[int, Stream] = {}
        self._in_use: dict[Stream, anyio.CancelScope] = {}

    def check_free(self, *numbers: int) -> None:
        if len(set(numbers) - self._open.keys()) < len(numbers):
            raise UserError("A stream with that number is already open.")
        if len(self._open) + len(numbers) > MAX_OPEN:
            raise UserError(f"{MAX_OPEN} streams are open already. Read or close some first.")

    def add(self, number: int, stream: Stream) -> None:
        self.check_free(number)
        self._open[number] = stream

    def of_kind(self, kind: type[S]) -> dict[int, S]:
        return {number: stream for number, stream in self._open.items() if isinstance(stream, kind)}

    async def read(self, number: int) -> bytes:
        """The stream is closed at its end."""
        async with self.using(number) as stream:
            data = await stream.read()
        if not data:
            await self.close(number)
        return data

    async def write(self, number: int, data: bytes) -> None:
        async with self.using(number) as stream:
            await stream.write(data)

    @asynccontextmanager
    async def using(self, number: int) -> AsyncIterator[Stream]:
        """One wait on a stream. If it ends in any way but success, so does the stream."""
        stream = self._open.get(number)
        if stream is None or stream in self._in_use:
            raise UserError(f"Stream {number} is closed, or is being used already.")
        succeeded = False
        try:
            with anyio.CancelScope() as self._in_use[stream]:
                await anyio.lowlevel.checkpoint()
                yield stream
                succeeded = self._open.get(number) is stream
            if not succeeded:
                raise UserError("The stream was closed.")
        finally:
            del self._in_use[stream]
            if not succeeded:
                if self._open.get(number) is stream:
                    del self._open[number]
                await self._release(stream)

    async def close(self, number: int) -> None:
        if stream := self._open.pop(number, None):
            await self._release(stream)

    async def close_all(self) -> None:
        for number in list(self._open):
            await self.close(number)

    async def _release(self, stream: Stream) -> None:
        if scope := self._in_use.get(stream):
            scope.cancel()  # Its user releases it on the way out.
        else:
            with anyio.CancelScope(shield=True):
                await stream.aclose()
