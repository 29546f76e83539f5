"""An extension's deadlines. They stand still while a person is answering it, and while the host is suspended."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

_STEPS = 10
# Enough for the loop to read an answer that is already in the pipe.
_LAST_LOOK_SECONDS = 0.001


class Countdown:
    """Calls back after so many seconds in which the host was running.

    No clock leaves out the time that a process spends stopped. So this counts in steps, and a step that ends
    late counts no more than any other: a suspension of any length costs a tenth of the time at most.
    """

    def __init__(self, seconds: float, expire: Callable[[], None], excused: Callable[[], bool] = bool) -> None:
        """A step that begins while `excused` does not count."""
        self._excused = excused
        self._left, self._step, self._expire = seconds, seconds / _STEPS, expire
        self._timer: asyncio.TimerHandle | None = None
        self._due = 0.0

    def start(self) -> None:
        loop = asyncio.get_running_loop()
        step = min(self._step, self._left)
        counted = 0 if self._excused() else step
        self._left, self._due = self._left - counted, loop.time() + counted
        self._timer = loop.call_later(step, self.start) if step else loop.call_later(_LAST_LOOK_SECONDS, self._expire)

    def extend(self) -> None:
        """Give it its whole time again."""
        self._left = self._step * _STEPS

    def stop(self) -> None:
        """`start` goes on from here."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._left += max(0.0, self._due - time.monotonic())


class Clock:
    def __init__(self) -> None:
        self._pauses = 0
        self._countdowns: set[Countdown] = set()
        self._busy_since = self._busy_total = 0.0
        # How many the extension has running.
        self.subagents = 0

    def count_subagent(self, change: int) -> None:
        self.subagents += change

    @contextmanager
    def move_on_after(self, seconds: float, *, may_delegate: bool = False) -> Iterator[Countdown]:
        """With `may_delegate`, as for a tool or command, time in which a subagent works does not count."""
        with anyio.CancelScope() as scope:
            countdown = Countdown(seconds, scope.cancel, lambda: may_delegate and self.subagents > 0)
            if not self._countdowns:
                self._busy_since = time.monotonic()
            self._countdowns.add(countdown)
            if not self._pauses:
                countdown.start()
            try:
                yield countdown
            finally:
                countdown.stop()
                self._countdowns.remove(countdown)
                if not self._countdowns:
                    self._busy_total += time.monotonic() - self._busy_since

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        for countdown in self._countdowns:
            countdown.stop()
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                for countdown in self._countdowns:
                    countdown.start()

    @property
    def is_busy(self) -> bool:
        return bool(self._countdowns)

    def busy_seconds(self) -> float:
        """How long, in all, some deadline has been running."""
        return self._busy_total + (time.monotonic() - self._busy_since if self._countdowns else 0)
