"""The two processes above a kept job, out of its reach. When either one dies, the other ends every descendant.

    zygote -> outer -> keeper -> job

The outer one stands for the job towards the zygote. The keeper may be a gate, and the first process of a PID namespace.
"""

import os
import select
import signal
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NoReturn

from pi_sandbox.kernel.process import adopt_orphans, die_with_parent

_NO_LOCK = nullcontext()


class Keeper:
    def __init__(self) -> None:
        """Returns in the keeper."""
        outer, self._outer = socket.socketpair()
        adopt_orphans()
        if keeper := os.fork():
            self._outer.close()
            _stand_for(keeper, outer)
        outer.close()
        os.setpgid(0, 0)
        adopt_orphans()

    def fork_job(self) -> int:
        """The job's process id, or 0 in the job."""
        keeper = os.getpid()
        if not (job := os.fork()):
            self._outer.close()
            os.setpgid(0, 0)
            die_with_parent(keeper)
        return job

    def keep(
        self, job: int, lock: AbstractContextManager[object] = _NO_LOCK, last: Callable[[bool], None] = lambda _: None
    ) -> NoReturn:
        """Holds `lock` to reap and to exit. Once nothing else runs, tells `last` whether the job was killed."""
        try:
            code = self._wait(job, lock)
            with lock:
                _kill_all()
            last(code == -signal.SIGKILL)
            with lock:
                self._outer.send(code.to_bytes(4, signed=True))
                os._exit(0)
        finally:
            os._exit(1)

    def _wait(self, job: int, lock: AbstractContextManager[object]) -> int:
        """Until the job ends or is stopped, or the outer process is gone."""
        changes, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        while True:
            with lock:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
            if pid == job:
                return _exit_code(status)
            if not pid:
                if changes not in select.select([changes, self._outer.fileno()], [], [])[0]:
                    return -signal.SIGKILL
                os.read(changes, 4096)


def _stand_for(keeper: int, channel: socket.socket) -> NoReturn:
    """Ends as the job did. Our copies of its pipes close last, so the host sees their end only when nothing runs."""
    while (ended := os.waitpid(-1, os.WUNTRACED))[0] != keeper:
        pass
    _kill_all()
    said = channel.recv(4)
    code = int.from_bytes(said, signed=True) if said else _exit_code(ended[1])
    if code < 0:
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code & 0xFF)


def _exit_code(status: int) -> int:
    return -signal.SIGKILL if os.WIFSTOPPED(status) else os.waitstatus_to_exitcode(status)


def _kill_all() -> None:
    """Each child that dies leaves us its own. An id that has not been waited for cannot have passed to another."""
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            # To the first process of a PID namespace, -1 is all the others in it.
            targets = [-1] if os.getpid() == 1 else [sign * pid for pid in _children() for sign in (-1, 1)]
            for target in targets:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(target, signal.SIGKILL)
            if targets:
                os.wait()


def _children() -> list[int]:
    me = os.getpid()
    with suppress(FileNotFoundError), open(f"/proc/{me}/task/{me}/children") as listed:
        return [int(pid) for pid in listed.read().split()]
    import psutil

    return [child.pid for child in psutil.Process().children()]
