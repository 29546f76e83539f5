"""Runs programs for an extension, in a jail no wider than its own. A program's descendants end with it."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from itertools import chain, repeat

import anyio

from pi_core.errors import UserError
from pi_sandbox.access.exec_jail import program_job
from pi_sandbox.access.worker_jail import ExtensionJail
from pi_sandbox.host.brokers.streams import Stream, Streams
from pi_sandbox.host.gate_owner import GateOwner
from pi_sandbox.host.services import Services
from pi_sandbox.host.watchdog import Meter
from pi_sandbox.kernel.paths import Rule
from pi_sandbox.launcher.client import Stream as Stdio
from pi_sandbox.wire.jobs import Job
from pi_sandbox.wire.requests import Command, Exec, ExecResult, Exit, Spawn

MAX_OUTPUT_MB = 16
EXECS_AT_ONCE, SPAWNS_AT_ONCE = 4, 16
_READ_BYTES = 1 << 16
_STDIO = (Stdio.IN, Stdio.OUT, Stdio.OUT)


class Pipe(Stream):
    """The host's end of a program's stdin, stdout or stderr."""

    def __init__(self, fd: int, kind: Stdio) -> None:
        self._fd, self._kind = fd, kind

    def read_nowait(self) -> bytes | None:
        try:
            return os.read(self._fd, _READ_BYTES)
        except BlockingIOError:
            return None
        except ConnectionResetError:  # A socket's other end has closed with input unread.
            return b""

    async def read(self) -> bytes:
        if self._kind is Stdio.IN:
            return await super().read()
        while (data := self.read_nowait()) is None:
            await anyio.wait_readable(self._fd)
        return data

    async def write(self, data: bytes) -> None:
        if self._kind is Stdio.OUT:
            return await super().write(data)
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._fd, rest) :]
            except BlockingIOError:
                await anyio.wait_writable(self._fd)
            except ConnectionError:
                raise UserError("The program has closed its input.") from None

    async def aclose(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1


class SocketInput(Pipe):
    """The half of a socket that the host writes. The other half has a descriptor of its own."""

    async def aclose(self) -> None:
        if self._fd >= 0:
            with socket.socket(fileno=self._fd) as end, suppress(OSError):
                end.shutdown(socket.SHUT_WR)
            self._fd = -1


class Program(Stream):
    """Closing it kills it. Its pipes are closed apart, so that its last output can still be read."""

    def __init__(
        self, name: str, job: Job, piped: Sequence[bool], jail: ExtensionJail, services: Services, owner: GateOwner
    ) -> None:
        every_kind = chain(_STDIO, repeat(Stdio.PRIVATE_IN))
        kinds = [kind if wanted else Stdio.NULL for wanted, kind in zip(piped, every_kind, strict=False)]
        self._child, ends = services.gates.start(job, owner, *kinds)
        self.pipes: list[Pipe] = []
        for end, kind in zip(ends, (kind for kind in kinds if kind is not Stdio.NULL), strict=True):
            is_socket = kind is Stdio.PRIVATE_IN
            self.pipes += [SocketInput(end, Stdio.IN), Pipe(os.dup(end), Stdio.OUT)] if is_socket else [Pipe(end, kind)]
        self._name, self._cause, self._watchdog = name, "", services.watchdog
        self._meter = Meter(self._child, [jail.plan.data_dir, jail.temp_dir], jail.limits, self.kill)
        self._watchdog.add(self._meter)

    def kill(self, cause: str = "") -> None:
        self._cause = self._cause or cause
        self._child.kill()

    def send_signal(self, number: int) -> None:
        if pid := self._child.pid:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    async def started(self) -> int:
        """Its process id, or 0 when it has ended already."""
        ended = asyncio.ensure_future(self._child.wait())
        try:
            while not (self._child.pid or ended.done()):
                await asyncio.wait([ended], timeout=0.001)
        finally:
            ended.cancel()
        return self._child.pid or 0

    async def wait(self) -> int:
        """The exit code, or minus the signal. Raises UserError when it was stopped for a fault."""
        code = await self._child.wait()
        if self._cause or self._child.failure:
            raise UserError(f"{self._name} was stopped: {self._child.failure or f'it {self._cause}.'}")
        return code

    async def aclose(self) -> None:
        self._watchdog.discard(self._meter)
        self._child.kill()


class ProgramBroker:
    def __init__(
        self,
        services: Services,
        streams: Streams,
        record: Callable[..., None],
        owner: GateOwner,
        on_start: Callable[[Sequence[Rule] | None], None],
    ) -> None:
        """`on_start` is told what each program may reach, or None if it is not confined."""
        self._owner, self._on_start = owner, on_start
        self._services, self._streams, self._record = services, streams, record
        self._turns = asyncio.Semaphore(EXECS_AT_ONCE)

    async def exec(self, request: Exec, jail: ExtensionJail) -> ExecResult:
        """Run it to its end and gather its output."""
        longest = jail.limits.tool_seconds
        outputs = bytearray(), bytearray()
        async with self._turns, AsyncExitStack() as stack:
            program = Program(
                request.program, await self._job(request, jail), [True] * 3, jail, self._services, self._owner
            )
            for part in (*program.pipes, program):
                await stack.enter_async_context(aclosing(part))
            stdin, *pipes = program.pipes
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_feed, stdin, (request.stdin or "").encode())
                for pipe, output in zip(pipes, outputs, strict=True):
                    tasks.start_soon(_gather, program, pipe, output)
                with anyio.move_on_after(min(request.timeout or longest, longest)), suppress(UserError):
                    await program.wait()
                program.kill()
                tasks.cancel_scope.cancel()
            await program.wait()
            # Take what is there, without waiting for the end: an unconfined descendant may still hold the pipes.
            for pipe, output in zip(pipes, outputs, strict=True):
                while _append(program, output, pipe.read_nowait()):
                    pass
            code = await program.wait()
        stdout, stderr = (output.decode(errors="replace") for output in outputs)
        # As a shell reports it, so that a killed program never looks successful.
        return ExecResult(stdout, stderr, code if code >= 0 else 128 - code, killed=code < 0)

    async def spawn(self, request: Spawn, jail: ExtensionJail) -> int:
        """Start it with its pipes as streams. Gives its process id."""
        job, streams = await self._job(request, jail), self._streams
        stdio = (request.stdin, request.stdout, request.stderr)
        numbers = [number for number in (request.child, *stdio) if number is not None]
        numbers += chain.from_iterable(filter(None, request.sockets))
        streams.check_free(*numbers)
        if len(streams.of_kind(Program)) >= SPAWNS_AT_ONCE:
            raise UserError(f"{SPAWNS_AT_ONCE} programs are running already. End one first.")
        piped = [item is not None for item in (*stdio, *request.sockets)]
        program = Program(request.program, job, piped, jail, self._services, self._owner)
        for number, stream in zip(numbers, (program, *program.pipes), strict=True):
            streams.add(number, stream)
        return await program.started()

    async def wait(self, child: int) -> Exit:
        if not (program := self._streams.of_kind(Program).get(child)):
            raise UserError("That program has ended already.")
        async with self._streams.using(child):
            code = await program.wait()
        await self._streams.close(child)
        return Exit(code, None) if code >= 0 else Exit(None, _signal_name(-code))

    def send_signal(self, child: int, name: str) -> None:
        if name not in signal.Signals.__members__:
            raise UserError('There is no such signal. Name one such as "SIGTERM".')
        if program := self._streams.of_kind(Program).get(child):
            program.send_signal(signal.Signals[name])

    async def end_spawned(self) -> None:
        for number in (*self._streams.of_kind(Program), *self._streams.of_kind(Pipe)):
            await self._streams.close(number)

    async def _job(self, command: Command, jail: ExtensionJail) -> Job:
        self._record(command.program, args=command.args)
        with suppress(FileExistsError):
            jail.plan.home.mkdir(0o700)
        job = await anyio.to_thread.run_sync(program_job, jail, command, abandon_on_cancel=True)
        self._on_start(job.spec.rules if job.spec else None)
        return job


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"SIG{number}")


async def _feed(pipe: Pipe, data: bytes) -> None:
    async with aclosing(pipe):
        with suppress(UserError):
            await pipe.write(data)


async def _gather(program: Program, pipe: Pipe, output: bytearray) -> None:
    while _append(program, output, await pipe.read()):
        await anyio.lowlevel.checkpoint()


def _append(program: Program, output: bytearray, data: bytes | None) -> bool:
    """Says whether to read on."""
    output += data or b""
    if len(output) > MAX_OUTPUT_MB << 20:
        program.kill(f"printed more than {MAX_OUTPUT_MB} MB")
        return False
    return bool(data)
