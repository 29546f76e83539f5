"""`pi.exec`: runs a program for an extension, in a jail no wider than the extension's own."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from weakref import WeakValueDictionary

import anyio

from pi_core.errors import UserError
from pi_sandbox.access.exec_jail import program_job
from pi_sandbox.access.worker_jail import ExtensionJail
from pi_sandbox.host.footprint import Overstep, check_memory, disk_use, private_memory
from pi_sandbox.launcher.client import Child, Zygote
from pi_sandbox.limits import Limits
from pi_sandbox.wire.jobs import ProgramJob
from pi_sandbox.wire.requests import Exec, ExecResult

MAX_OUTPUT_MB = 16
PROGRAMS_AT_ONCE = 4
_WATCH_SECONDS = 0.1

_turns: WeakValueDictionary[Path, asyncio.Semaphore] = WeakValueDictionary()


async def run_program(zygote: Zygote, jail: ExtensionJail, request: Exec, record: Callable[..., None]) -> ExecResult:
    """However this ends, the program and all its descendants are killed."""
    plan = jail.plan
    plan.permissions.require(f"run:{request.program}", f"running {request.program}")
    record(request.program, args=request.args)
    async with _turns.setdefault(plan.data_dir, asyncio.Semaphore(PROGRAMS_AT_ONCE)):
        job = await anyio.to_thread.run_sync(program_job, jail, request, abandon_on_cancel=True)
        return await _Run(request, jail.limits, [plan.data_dir, jail.temp_dir]).result(zygote, job)


class _Run:
    _child: Child

    def __init__(self, request: Exec, limits: Limits, folders: Sequence[Path]) -> None:
        self._request, self._limits, self._folders = request, limits, folders
        self._cause = ""

    async def result(self, zygote: Zygote, job: ProgramJob) -> ExecResult:
        stdout, stderr = bytearray(), bytearray()
        with ExitStack() as ours:
            with ExitStack() as theirs:
                (stdin, feed), (out, out_end), (err, err_end) = (os.pipe() for _ in range(3))
                for end in (stdin, out_end, err_end):
                    theirs.callback(os.close, end)
                for end in (out, err):
                    ours.callback(os.close, end)
                    os.set_blocking(end, False)
                input_pipe = ours.enter_context(FileIO(feed, "wb"))
                self._child = zygote.spawn(job, [stdin, out_end, err_end])
            ours.callback(self._child.kill)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_feed, input_pipe, (self._request.stdin or "").encode())
                tasks.start_soon(self._collect, out, stdout)
                tasks.start_soon(self._collect, err, stderr)
                code = await self._end()
                tasks.cancel_scope.cancel()
            # Take what is there, without waiting for the end: an unconfined descendant may still hold the pipes.
            self._drain(out, stdout)
            self._drain(err, stderr)
        if self._cause or self._child.failure:
            raise UserError(f"{self._request.program} was stopped: {self._child.failure or f'it {self._cause}.'}")
        # As a shell reports it, so that a killed program never looks successful.
        return ExecResult(_text(stdout), _text(stderr), code if code >= 0 else 128 - code, killed=code < 0)

    async def _end(self) -> int:
        with anyio.move_on_after(min(self._request.timeout or self._limits.tool_seconds, self._limits.tool_seconds)):
            async with anyio.create_task_group() as watching:
                watching.start_soon(self._watch)
                await self._child.wait()
                watching.cancel_scope.cancel()
        self._child.kill()
        return await self._child.wait()

    def _stop(self, cause: str) -> None:
        self._cause = self._cause or cause
        self._child.kill()

    async def _collect(self, pipe: int, output: bytearray) -> None:
        while self._drain(pipe, output):
            await anyio.wait_readable(pipe)

    def _drain(self, pipe: int, output: bytearray) -> bool:
        """Read what the pipe holds, and say whether more may come."""
        try:
            while chunk := os.read(pipe, 1 << 16):
                output += chunk
                if len(output) > MAX_OUTPUT_MB << 20:
                    self._stop(f"printed more than {MAX_OUTPUT_MB} MB")
                    break
        except BlockingIOError:
            return True
        return False

    async def _watch(self) -> None:
        while True:
            await anyio.sleep(_WATCH_SECONDS)
            if group := self._child.pid:
                try:
                    await anyio.to_thread.run_sync(self._check, group, abandon_on_cancel=True)
                except Overstep as overstep:
                    return self._stop(str(overstep))

    def _check(self, group: int) -> None:
        """The limits of a worker, for the whole group. The kernel's own apply to each process alone."""
        import psutil

        members, threads, memory = [], 0, 0
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getpgid(pid) == group:
                    members.append(pid)
                    threads += psutil.Process(pid).num_threads()
                    memory += private_memory(pid)
            if threads > self._limits.threads:
                raise Overstep(f"ran more than {self._limits.threads} processes and threads")
        check_memory(memory, self._limits.memory_mb)
        room = self._limits.data_mb << 20
        if disk_use(self._folders, members, room) > room:
            raise Overstep(f"stored more than {self._limits.data_mb} MB")


async def _feed(pipe: FileIO, data: bytes) -> None:
    rest = memoryview(data)
    os.set_blocking(pipe.fileno(), False)
    with pipe, suppress(BrokenPipeError):
        while rest:
            await anyio.wait_writable(pipe)
            rest = rest[pipe.write(rest) or 0 :]


def _text(output: bytearray) -> str:
    return output.decode(errors="replace")
