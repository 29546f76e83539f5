"""Threads for connections. Some are kept when idle, since starting one costs more than the rest of a connection."""

import errno
import threading
from collections.abc import Callable

from pi_sandbox.gate.call import failure

# A connection takes two.
MAX_THREADS = 2048
_MAX_IDLE = 16


class _Idle:
    def __init__(self) -> None:
        self.work: Callable[[], None] = lambda: None
        self.asleep = threading.Lock()
        self.asleep.acquire()


class Threads:
    def __init__(self) -> None:
        self._idle: list[_Idle] = []
        self._room = threading.Semaphore(MAX_THREADS)

    def start(self, work: Callable[[], None]) -> None:
        """Raises ENOBUFS when there are too many."""
        try:
            idle = self._idle.pop()
        except IndexError:
            return self._start_new(work)
        idle.work = work
        idle.asleep.release()

    def run_both(self, one: Callable[[], None], other: Callable[[], None]) -> None:
        def run_other() -> None:
            try:
                other()
            finally:
                running.release()

        running = threading.Lock()
        running.acquire()
        self.start(run_other)
        try:
            one()
        finally:
            running.acquire()

    def _start_new(self, work: Callable[[], None]) -> None:
        if not self._room.acquire(blocking=False):
            raise failure(errno.ENOBUFS)
        (first := _Idle()).work = work
        try:
            threading.Thread(target=self._run, args=[first], daemon=True).start()
        except RuntimeError:
            self._room.release()
            raise failure(errno.ENOBUFS) from None

    def _run(self, me: _Idle) -> None:
        try:
            while True:
                me.work()
                del me.work  # It may hold sockets.
                if len(self._idle) >= _MAX_IDLE:
                    return
                self._idle.append(me)
                me.asleep.acquire()
        finally:
            self._room.release()
