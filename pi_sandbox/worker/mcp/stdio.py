"""The stdio transport: one message a line, to and from a program that the host runs in a jail."""

import asyncio
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

import anyio
import msgspec

from pi_sandbox.wire.mcp import StartServer
from pi_sandbox.wire.requests import Exit, SignalChild, StreamClose, StreamRead, StreamWrite, WaitChild
from pi_sandbox.worker.link import Link
from pi_sandbox.worker.mcp.connection import MAX_MESSAGE_BYTES, Connection, Json, NotDelivered, ServerError

_TAIL_BYTES = 2000
_EXIT_SECONDS = 0.5
# A pause after each read of its log, so that a server that prints without end waits, and we do not work.
_LOG_PAUSE_SECONDS = 0.01
_numbers = count(1)


class Stdio:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._streams = StartServer(*(next(_numbers) for _ in range(4)))
        self._writing = asyncio.Lock()
        self._tail = b""
        self._exit: asyncio.Task[str] | None = None

    async def open(self, connection: Connection) -> None:
        try:
            await self._link.request(self._streams)
        except (PermissionError, RuntimeError) as error:
            raise ServerError(str(error)) from None
        self._exit = asyncio.create_task(self._wait())
        connection.spawn(self._read(connection, asyncio.create_task(self._read_log())))

    async def send(self, message: Json, headers: Mapping[str, str]) -> None:
        data = b64encode(msgspec.json.encode(message) + b"\n").decode()
        async with self._writing:
            try:
                await self._link.request(StreamWrite(self._streams.stdin, data))
            except RuntimeError as error:
                # The reader is about to learn why, and says it better.
                await asyncio.sleep(2 * _EXIT_SECONDS)
                raise NotDelivered(str(error)) from None

    async def listen(self) -> None:
        """All that it sends comes on its output."""

    async def close(self) -> None:
        """As the protocol asks: close its input, then SIGTERM, then SIGKILL."""
        child, stdin, stdout, stderr = msgspec.structs.astuple(self._streams)
        for request in (StreamClose(stdin), SignalChild(child, "SIGTERM")):
            if self._exit and not self._exit.done():
                with suppress(RuntimeError):
                    await self._link.request(request)
                await asyncio.wait([self._exit], timeout=_EXIT_SECONDS)
        for stream in (child, stdin, stdout, stderr):
            self._link.send(StreamClose(stream))

    async def _read(self, connection: Connection, log: asyncio.Task[None]) -> None:
        pending = bytearray()
        while data := await self._receive(self._streams.stdout):
            *lines, rest = data.split(b"\n")
            for line in lines:
                connection.receive(bytes(pending + line) if pending else line)
                pending.clear()
            pending += rest
            if len(pending) > MAX_MESSAGE_BYTES:
                return connection.close(f"it sent a message of more than {MAX_MESSAGE_BYTES >> 20} MB")
        assert self._exit
        await asyncio.wait([self._exit, log], timeout=_EXIT_SECONDS)
        cause = self._exit.result() if self._exit.done() else "it closed its output"
        said = self._tail.decode(errors="replace").strip()
        connection.close(f"{cause}. Its last output:\n{said}" if said else cause)

    async def _read_log(self) -> None:
        while data := await self._receive(self._streams.stderr):
            self._tail = (self._tail + data)[-_TAIL_BYTES:]
            print(data[-_TAIL_BYTES:].decode(errors="replace"), end="", flush=True)
            await anyio.sleep(_LOG_PAUSE_SECONDS)

    async def _receive(self, stream: int) -> bytes:
        try:
            data: bytes = await self._link.request(StreamRead(stream), bytes)
        except RuntimeError:
            return b""
        return data

    async def _wait(self) -> str:
        try:
            end: Exit = await self._link.request(WaitChild(self._streams.child), Exit)
        except RuntimeError as error:
            return str(error).removesuffix(".")
        return f"it was ended by {end.signal}" if end.signal else f"it exited with status {end.code}"
