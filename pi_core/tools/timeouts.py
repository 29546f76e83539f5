"""The timeouts of running commands. They stand still while a person is being asked something."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager


class Timeouts:
    def __init__(self) -> None:
        # The seconds that each had left when it was last started or paused.
        self._left: dict[asyncio.Timeout, float] = {}
        self._pauses = 0

    @asynccontextmanager
    async def after(self, seconds: float | None) -> AsyncIterator[None]:
        """Like `asyncio.timeout`, but time spent paused does not count."""
        async with asyncio.timeout(None if self._pauses else seconds) as timeout:
            if seconds is not None:
                self._left[timeout] = seconds
            try:
                yield
            finally:
                self._left.pop(timeout, None)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Covers commands that start meanwhile too. Pauses may overlap. Call it on the event loop."""
        loop = asyncio.get_running_loop()
        self._pauses += 1
        for timeout in self._unexpired():
            if (deadline := timeout.when()) is not None:
                self._left[timeout] = deadline - loop.time()
                timeout.reschedule(None)
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                for timeout in self._unexpired():
                    timeout.reschedule(loop.time() + self._left[timeout])

    def _unexpired(self) -> list[asyncio.Timeout]:
        return [timeout for timeout in self._left if not timeout.expired()]


timeouts = Timeouts()
