"""The zygote: imports once what every worker needs, forks on request, and leaves no process behind.

It has one thread and never sees a secret. Orders come on descriptor 0, and reports leave on 1.
"""

import gc
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import NoReturn

from pi_sandbox.kernel.process import adopt_orphans, signal_on_parent_death
from pi_sandbox.launcher import launch
from pi_sandbox.wire.jobs import ENDED, KILL, MAX_DESCRIPTORS, NOT_STARTED, ORDER, PREPARE, REPORT, STARTED

# For a gate to end its commands and close its journal.
_GRACE_SECONDS = 2


def serve(host: int) -> NoReturn:
    adopt_orphans()
    children = Children()
    try:
        launch.prepare()
        # A collection in a child would touch, and so copy, every page it shares with the others.
        gc.freeze()
        _take_orders(host, children)
    finally:
        children.end_all()
    os._exit(0)


def _take_orders(host: int, children: "Children") -> None:
    orders = socket.socket(fileno=0)
    exits, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    # The socket stays open after the host's death if the host has forked. This signal only wakes us to look, since it
    # also comes when the thread that started us ends.
    signal_on_parent_death(signal.SIGCHLD)
    while os.getppid() == host:
        ready = select.select([0, exits], [], [], None if sys.platform == "linux" else 1)[0]
        if exits in ready:
            os.read(exits, 4096)
            children.reap()
        if 0 in ready:
            order, descriptors, _, _ = socket.recv_fds(orders, ORDER.size, MAX_DESCRIPTORS)
            if not order:
                return
            verb, number = ORDER.unpack(order)
            if verb == PREPARE:
                launch.prepare_tools()
            elif verb == KILL:
                children.kill(number)
            else:
                children.start(number, descriptors)


class Children:
    """A child stays listed until it is reaped, so its process id cannot have passed to another."""

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}
        self._pid = os.getpid()

    def start(self, number: int, descriptors: list[int]) -> None:
        try:
            pid = os.fork()
        except OSError as error:
            with suppress(OSError, IndexError):
                os.write(descriptors[3], f"cannot start a process: {error.strerror}\n".encode())
            _report(ENDED, number, NOT_STARTED)
        else:
            if pid == 0:
                launch.run_child(self._pid, descriptors[0], descriptors[1:])
            self._numbers[pid] = number
            _report(STARTED, number, pid)
        for descriptor in descriptors:
            os.close(descriptor)

    def kill(self, number: int) -> None:
        for pid, known in self._numbers.items():
            if known == number:
                _kill(pid)

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if pid in self._numbers:
                    # What it left running would hold its pipes open.
                    _kill(-pid)
                    _report(ENDED, self._numbers.pop(pid), os.waitstatus_to_exitcode(status))

    def end_all(self) -> None:
        for pid in self._numbers:
            _kill(pid)
            _kill(-pid)
        for pid in self._numbers:
            os.waitpid(pid, 0)
        # Any child left is an orphan that had moved to a group of its own. Killing it may bring us its children.
        deadline = time.monotonic() + _GRACE_SECONDS
        with suppress(ChildProcessError):
            while True:
                if os.waitpid(-1, os.WNOHANG)[0]:
                    continue
                if time.monotonic() < deadline:
                    time.sleep(0.002)
                else:
                    import psutil

                    for orphan in psutil.Process().children(recursive=True):
                        _kill(orphan.pid)
                    os.wait()


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)


def _report(verb: bytes, number: int, value: int) -> None:
    with suppress(BrokenPipeError):
        os.write(1, REPORT.pack(verb, number, value))
