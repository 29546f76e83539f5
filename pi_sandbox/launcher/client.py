"""The host's side of the zygote: start a child, kill it, learn how it ended."""

import asyncio
import os
import signal
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from enum import Enum
from itertools import count

from pi_sandbox.launcher import zygote_process
from pi_sandbox.launcher.zygote_process import ZygoteProcess
from pi_sandbox.wire.jobs import KILL, NOT_STARTED, ORDER, PREPARE, REPORT, START, STARTED, Job, pack
from pi_sandbox.wire.unnamed import unnamed_file

# Zygotes that were told to end and have not been reaped yet.
_ending: set[int] = set()


class Stream(Enum):
    """What a child gets as one of its descriptors."""

    NULL = "/dev/null"
    IN = "a pipe that the host writes"
    OUT = "a pipe that the host reads"
    # The same as sockets, which the child's descendants cannot open through /proc.
    PRIVATE_IN = "a socket that the host writes"
    PRIVATE_OUT = "a socket that the host reads"


class Zygote:
    def __init__(self, process: ZygoteProcess | None = None) -> None:
        self._link = _Link(process) if process else None

    def start(self, job: Job, *streams: Stream | int) -> tuple["Child", list[int]]:
        """Ask for a child whose descriptors 0, 1, 2... are `streams`, without waiting. Raises OSError.

        Also gives the host's end of each pipe, in order and non-blocking. The caller closes those, and any
        descriptor that it passed.
        """
        theirs: list[int] = []
        ours: list[int] = []
        with ExitStack() as always, ExitStack() as on_failure:
            for stream in streams:
                if stream is Stream.NULL:
                    always.callback(os.close, their_end := os.open(os.devnull, os.O_RDWR))
                elif isinstance(stream, Stream):
                    their_end, our_end = _ends(stream)
                    always.callback(os.close, their_end)
                    on_failure.callback(os.close, our_end)
                    os.set_blocking(our_end, False)
                    ours.append(our_end)
                else:
                    their_end = stream
                theirs.append(their_end)
            child = self._spawn(job, theirs)
            on_failure.pop_all()
        return child, ours

    def prepare_tools(self) -> None:
        """Only saves time: the zygote loads their code while the host works out their jail."""
        if self._link and not self._link.closed:
            self._link.order(PREPARE, 0)

    def _spawn(self, job: Job, fds: Sequence[int]) -> "Child":
        if self._link:
            self._link.read_reports()
        if not self._link or self._link.closed:
            self._link = _Link(zygote_process.start())
        if job.gate:
            self.prepare_tools()
        with open(unnamed_file(), "wb") as file:
            file.write(pack(job))
            file.flush()
            return self._link.start([file.fileno(), *fds], bool(job.gate))

    def close(self) -> None:
        """The zygote kills every descendant and exits. Does not wait for that."""
        if self._link:
            self._link.close()

    async def aclose(self) -> None:
        """Also waits, for a few seconds at most, so that a host that lives on is left with no zombie."""
        self.close()
        for _ in range(1000):
            if not self._link or (pid := self._link._process.pid) not in _ending:
                break
            if _reaped(pid):
                return _ending.discard(pid)
            await asyncio.sleep(0.003)


class Child:
    def __init__(self, link: "_Link", number: int, is_gated: bool) -> None:
        self._link, self._number = link, number
        self._pid: int | None = None
        self._code: int | None = None
        self._ended = asyncio.Event()
        # What the zygote said, if it died and took this child with it.
        self.failure = ""
        # For a job under a gate: its own id, once the gate has told it. The zygote's child only stands for it.
        self.job_pid: int | None = None
        self._is_gated = is_gated

    @property
    def pid(self) -> int | None:
        """The job's process and group. None before the fork and after the end."""
        if self._is_gated:
            return self.job_pid if self._code is None else None
        if self._pid is None:
            self._link.read_reports()
        return self._pid

    def kill(self) -> None:
        """Kill it and its process group. The zygote does it, as only a parent knows that an id is still its child's."""
        if self._code is None:
            self._link.order(KILL, self._number)

    async def wait(self) -> int:
        """The exit code, or minus the signal that ended it."""
        while self._code is None:
            self._link.listen()
            await self._ended.wait()
        return self._code

    def _end(self, code: int) -> None:
        self._pid, self._code = None, code
        self._ended.set()


class _Link:
    """The connection to one zygote process."""

    def __init__(self, process: ZygoteProcess) -> None:
        self.closed = False
        self._process = process
        self._orders = socket.socket(fileno=process.orders)
        self._orders.setblocking(True)
        self._children: dict[int, Child] = {}
        self._numbers = count()
        self._loop: asyncio.AbstractEventLoop | None = None
        os.set_blocking(process.reports, False)
        os.set_blocking(process.errors, False)

    def start(self, descriptors: list[int], is_gated: bool) -> Child:
        number = next(self._numbers)
        child = self._children[number] = Child(self, number, is_gated)
        self.order(START, number, descriptors)
        return child

    def order(self, verb: bytes, number: int, descriptors: Sequence[int] = ()) -> None:
        try:
            socket.send_fds(self._orders, [ORDER.pack(verb, number)], descriptors)
        except ConnectionError:
            self._died()

    def listen(self) -> None:
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop = loop
            loop.add_reader(self._process.reports, self.read_reports)

    def read_reports(self) -> None:
        if self.closed:
            return
        try:
            reports = os.read(self._process.reports, REPORT.size * 1024)
        except BlockingIOError:
            return
        if not reports:
            self._died()
        for verb, number, value in REPORT.iter_unpack(reports):
            if verb == STARTED:
                self._children[number]._pid = value
            else:
                self._children.pop(number)._end(value)

    def _died(self) -> None:
        """Its children got their death signal. Theirs did not."""
        said = b""
        with suppress(BlockingIOError):
            said = os.read(self._process.errors, 8192)
        for child in self._children.values():
            child.failure = f"the process that starts workers ended. {said.decode(errors='replace')}".strip()
            if child._pid is None:
                child._end(NOT_STARTED)
            else:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child._pid, signal.SIGKILL)
        self.close()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if self._loop:
            self._loop.remove_reader(self._process.reports)
        # Shut down, not just closed: a fork of the host may hold a copy.
        with suppress(OSError):
            self._orders.shutdown(socket.SHUT_RDWR)
        self._orders.close()
        os.close(self._process.reports)
        os.close(self._process.errors)
        while self._children:
            child = self._children.popitem()[1]
            child._end(-signal.SIGKILL if child._code is None else child._code)
        _ending.add(self._process.pid)
        _ending.difference_update([pid for pid in list(_ending) if _reaped(pid)])


def _ends(stream: Stream) -> Sequence[int]:
    """The child's end, then the host's."""
    if stream in (Stream.IN, Stream.OUT):
        return os.pipe()[:: 1 if stream is Stream.IN else -1]
    return [end.detach() for end in socket.socketpair()]


def _reaped(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] == pid
    except ChildProcessError:
        return True
