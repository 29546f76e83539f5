"""Watches workers and their programs for what no kernel limit covers: threads, memory, disk and idle CPU time."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from pi_sandbox.host.usage import LimitExceeded, cpu_clock, disk_use, group_members, private_memory, under_gate
from pi_sandbox.launcher.client import Child
from pi_sandbox.limits import Limits

# A program can fork, so it is looked at more often.
_WORKER_SECONDS, _PROGRAM_SECONDS = 0.5, 0.1
_CPU_WINDOW_SECONDS = 60


class Meter:
    """The limits of one worker, or of one program with all its descendants.

    `busy_seconds` is a worker's wall time so far with a call of the host's in flight. A program has none.
    """

    def __init__(
        self,
        child: Child,
        folders: Sequence[Path],
        limits: Limits,
        kill: Callable[[str], None],
        busy_seconds: Callable[[], float] | None = None,
    ) -> None:
        self.kill, self.is_program = kill, busy_seconds is None
        self._child, self._folders, self._limits = child, folders, limits
        self._busy_seconds = busy_seconds or float
        self._pid: int | None = None
        # The CPU clock of each process, as last seen.
        self._clocks: dict[int, float | None] = {}
        self._cpu: tuple[float, float, float] | None = None
        self._busy = 0.0
        self._background: deque[tuple[float, float]] = deque()
        self._due = self._disk_due = 0.0
        self._disk_stale = self._headless = False

    def needs_check(self) -> bool:
        """A process that has not run has changed nothing, and has started no other."""
        now, self._pid = time.monotonic(), self._child.pid
        if self._pid is None or now < self._due:
            return False
        self._due = now + (0 if self.is_program else _WORKER_SECONDS - _PROGRAM_SECONDS)
        before, self._clocks = self._clocks, {pid: cpu_clock(pid) for pid in self._clocks or [self._pid]}
        has_run = self._clocks != before or None in self._clocks.values()
        if has_run or self._cpu:
            self._busy = self._busy_seconds()
        if self._cpu and not has_run:
            self._cpu = (now, self._cpu[1], self._busy)
        return has_run or self._disk_stale or self._headless

    def check(self) -> None:
        """Raises LimitExceeded. It blocks, so it runs in a thread."""
        import psutil

        assert self._pid
        limits, threads, memory, headless = self._limits, 0, 0, False
        clocks: dict[int, float | None] = {}
        members = under_gate if self._child.job_pid else group_members
        for pid in members(self._pid) if self.is_program else [self._pid]:
            clocks[pid] = self._clocks.get(pid)
            with suppress(OSError, psutil.Error):  # It may end at any moment.
                process = psutil.Process(pid)
                with process.oneshot():
                    count = process.num_threads()
                    headless |= count > 1 and process.status() == psutil.STATUS_ZOMBIE
                    if not self.is_program:
                        self._check_cpu(sum(process.cpu_times()[:2]))
                threads += count
                memory += private_memory(pid)
            if threads > limits.threads:
                raise LimitExceeded(f"ran more than {limits.threads} {'processes and ' * self.is_program}threads")
        self._clocks = clocks
        # With its first thread gone, /proc shows neither its memory nor its files. An exit passes through that state.
        if headless and self._headless and not self.is_program:
            raise LimitExceeded("ended its main thread and ran on")
        self._headless = headless
        if memory > limits.memory_mb << 20:
            raise LimitExceeded(f"used more than {limits.memory_mb} MB of memory")
        self._check_disk()

    def _check_cpu(self, cpu: float) -> None:
        now = time.monotonic()
        before, self._cpu = self._cpu, (now, cpu, self._busy)
        if before is None:
            return
        then, cpu_before, busy_before = before
        # A handler may use every core, but only while it runs.
        used = max(0.0, cpu - cpu_before - (self._busy - busy_before) * (os.cpu_count() or 1))
        # After the host was suspended, one reading spans more than the window.
        self._background.append((now, used * _CPU_WINDOW_SECONDS / max(now - then, _CPU_WINDOW_SECONDS)))
        while self._background[0][0] < now - _CPU_WINDOW_SECONDS:
            self._background.popleft()
        limit = self._limits.background_cpu_seconds
        if sum(seconds for _, seconds in self._background) > limit:
            raise LimitExceeded(f"used more than {limit:g} s of CPU time in a minute outside its handlers")

    def _check_disk(self) -> None:
        self._disk_stale = time.monotonic() < self._disk_due
        if self._disk_stale:
            return
        started, limit = time.thread_time(), self._limits.data_mb << 20
        used = disk_use(self._folders, self._clocks, limit)
        # A folder of many files is counted less often, so that counting takes at most a tenth of the time.
        self._disk_due = time.monotonic() + 10 * (time.thread_time() - started)
        if used > limit:
            raise LimitExceeded(f"stored more than {self._limits.data_mb} MB; delete files from {self._folders[0]}")


class Watchdog:
    def __init__(self) -> None:
        self._meters: set[Meter] = set()
        self._added = asyncio.Event()
        self._is_started = False

    def start(self, spawn: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        """With the first extension, so that a run without any is never woken."""
        if not self._is_started:
            self._is_started = True
            spawn(self._run)

    def add(self, meter: Meter) -> None:
        self._meters.add(meter)
        if meter.is_program:
            self._added.set()

    def discard(self, meter: Meter) -> None:
        self._meters.discard(meter)

    async def _run(self) -> None:
        while True:
            if not any(meter.is_program for meter in self._meters):
                self._added.clear()
                with anyio.move_on_after(_WORKER_SECONDS - _PROGRAM_SECONDS):
                    await self._added.wait()
            await anyio.sleep(_PROGRAM_SECONDS)
            await self._check()

    async def _check(self) -> None:
        if due := [meter for meter in self._meters if meter.needs_check()]:
            for meter, cause in await anyio.to_thread.run_sync(_past_their_limits, due, abandon_on_cancel=True):
                if meter in self._meters:
                    meter.kill(cause)


def _past_their_limits(meters: list[Meter]) -> list[tuple[Meter, str]]:
    found = []
    for meter in meters:
        try:
            meter.check()
        except LimitExceeded as excess:
            found.append((meter, str(excess)))
        except OSError:
            pass  # It ended meanwhile.
    return found
