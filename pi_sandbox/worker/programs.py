"""`pi.spawn`: a program that runs beside the extension, with its pipes as anyio byte streams."""

import asyncio
import signal
import sys
import weakref
from base64 import b64encode
from contextlib import suppress
from typing import Literal, Self

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from pi_sandbox.wire.requests import Command, Exit, SignalChild, Spawn, StreamClose, StreamRead, StreamWrite, WaitChild
from pi_sandbox.worker.link import Link, stream_numbers

_WRITE_BYTES = 1 << 18


class Output(ByteReceiveStream):
    def __init__(self, link: Link) -> None:
        self._link, self.number = link, next(stream_numbers)
        self._reading: asyncio.Task[bytes] | None = None
        self._unread = b""
        self._ended = self._closed = False
        # Output that nobody reads would stay open in the host. Not sent at once: this may interrupt another frame.
        weakref.finalize(self, link.loop.call_soon_threadsafe, link.send, StreamClose(self.number))

    async def receive(self, max_bytes: int = 65536) -> bytes:
        if not (self._unread or self._ended or self._closed):
            # A read that is cancelled goes on, so that its bytes are there for the next.
            self._reading = self._reading or asyncio.ensure_future(self._read())
            self._unread += await asyncio.shield(self._reading)
            self._reading, self._ended = None, not self._unread
        if self._closed:
            raise anyio.ClosedResourceError
        if not self._unread:
            raise anyio.EndOfStream
        data, self._unread = self._unread[:max_bytes], self._unread[max_bytes:]
        return data

    async def _read(self) -> bytes:
        try:
            data: bytes = await self._link.request(StreamRead(self.number), bytes)
        except RuntimeError:
            return b""  # It was closed meanwhile.
        return data

    async def aclose(self) -> None:
        self._closed = True
        self._link.send(StreamClose(self.number))


class Input(ByteSendStream):
    def __init__(self, link: Link) -> None:
        self._link, self.number = link, next(stream_numbers)
        self._turn = asyncio.Lock()

    async def send(self, item: bytes) -> None:
        async with self._turn:
            try:
                for start in range(0, len(item), _WRITE_BYTES):
                    data = b64encode(item[start : start + _WRITE_BYTES]).decode()
                    await self._link.request(StreamWrite(self.number, data))
            except RuntimeError as error:
                raise anyio.BrokenResourceError(str(error)) from None

    async def aclose(self) -> None:
        self._link.send(StreamClose(self.number))


class Process:
    """Leaving its `async with` block kills it. Otherwise it runs until the session ends."""

    def __init__(self, link: Link, request: Spawn, pid: int, stdin: Input, stdout: Output, stderr: Output) -> None:
        self._link, self._number, self.pid = link, request.child, pid
        self.stdin: ByteSendStream = stdin
        self.stdout: ByteReceiveStream = stdout
        self.stderr: ByteReceiveStream = stderr
        self._exit = asyncio.ensure_future(self._wait())

    @property
    def returncode(self) -> int | None:
        """None while it runs."""
        return self._exit.result() if self._exit.done() else None

    async def wait(self) -> int:
        """The exit code, or minus the signal that ended it. Raises RuntimeError if it was killed for a limit."""
        return await asyncio.shield(self._exit)

    def send_signal(self, number: int) -> None:
        self._link.send(SignalChild(self._number, signal.Signals(number).name))

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    async def aclose(self) -> None:
        """Kill it and close its pipes."""
        self.kill()
        for pipe in (self.stdin, self.stdout, self.stderr):
            await pipe.aclose()
        with suppress(RuntimeError):
            await self.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _wait(self) -> int:
        try:
            ended: Exit = await self._link.request(WaitChild(self._number), Exit)
        finally:
            await self.stdin.aclose()
        if ended.signal is None:
            return ended.code or 0
        return -(signal.Signals.__members__.get(ended.signal) or int(ended.signal.removeprefix("SIG")))


async def spawn(link: Link, command: Command, stderr: Literal["log", "pipe"]) -> Process:
    pipes = Input(link), Output(link), Output(link)
    request = Spawn(
        command.program,
        command.args,
        command.cwd,
        command.env,
        child=next(stream_numbers),
        stdin=pipes[0].number,
        stdout=pipes[1].number,
        stderr=pipes[2].number,
    )
    try:
        process = Process(link, request, await link.request(request, int), *pipes)
    except asyncio.CancelledError:
        # It may have started all the same.
        for number in (request.child, *(pipe.number for pipe in pipes)):
            link.send(StreamClose(number))
        raise
    if stderr == "log":
        _copying.add(task := asyncio.ensure_future(_copy_to_log(process.stderr)))
        task.add_done_callback(_copying.discard)
    return process


# The loop holds tasks only weakly.
_copying: set[asyncio.Task[None]] = set()


async def _copy_to_log(output: ByteReceiveStream) -> None:
    with suppress(anyio.ClosedResourceError):
        async for data in output:
            sys.stderr.buffer.write(data)
            sys.stderr.flush()
