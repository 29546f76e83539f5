"""The process above the tool server, out of every command's reach, that ends all of them when the host goes."""

import os
import select
import signal
from contextlib import suppress
from typing import NoReturn

from pi_sandbox.kernel.process import adopt_orphans


def fork_keeper() -> None:
    """Returns in a child that outlives this process, which the zygote may kill. This one passes on its exit code."""
    if keeper := os.fork():
        os.closerange(3, 5)
        os._exit(_exit_code(os.waitpid(keeper, 0)[1]))
    os.setsid()
    adopt_orphans()


def fork_server(lifeline: int) -> None:
    """Returns in the server. `lifeline` is the reading end of a pipe that the host alone writes."""
    if server := os.fork():
        _keep(server, lifeline)
    os.setsid()


def _exit_code(status: int) -> int:
    return os.WEXITSTATUS(status) if os.WIFEXITED(status) else 1


def _keep(server: int, lifeline: int) -> NoReturn:
    code = 1
    try:
        code = _wait(server, lifeline)
    finally:
        # Our copies of the server's pipes close last, so the host sees their end only when nothing runs.
        _kill_all()
        os._exit(code)


def _wait(server: int, lifeline: int) -> int:
    """Until the server ends or is stopped, or the host is gone."""
    changes, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    poller = select.poll()
    poller.register(lifeline, select.POLLHUP)
    poller.register(changes, select.POLLIN)
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
        if pid == server:
            return _exit_code(status)
        if not pid:
            if any(fd == lifeline for fd, _ in poller.poll()):
                return 0
            os.read(changes, 4096)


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
