"""The agent's background tasks, and the operations that an abort stops."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from anyio.abc import TaskGroup

from pi_core.abort import Signal
from pi_core.errors import UserError
from pi_core.ui import Ui


class Work:
    def __init__(self, tasks: TaskGroup, ui: Ui) -> None:
        self._tasks, self._ui = tasks, ui
        self._operations: set[Signal] = set()
        self._busy = 0
        self._changed = asyncio.Event()

    def spawn(self, function: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """Run in the background. A UserError becomes a notice."""

        async def reporting() -> None:
            try:
                await function(*arguments)
            except UserError as error:
                self._ui.notify(None, str(error), "error")

        self._tasks.start_soon(reporting)

    def spawn_busy(self, function: Callable[[], Awaitable[object]]) -> None:
        """The same, and the agent is not idle from now until it ends."""

        async def counted() -> None:
            try:
                await function()
            finally:
                self._count(-1)

        self._count(1)
        self.spawn(counted)

    @contextmanager
    def busy(self) -> Iterator[None]:
        """The agent is not idle during the block."""
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    @property
    def is_busy(self) -> bool:
        return self._busy > 0

    async def let_messages_in(self) -> None:
        """A message that a handler has just sent is on its way in a task of its own. Let it reach the queues."""
        if self._busy:
            await asyncio.sleep(0)

    @contextmanager
    def operation(self) -> Iterator[Signal]:
        """Something that `abort` stops."""
        signal = Signal()
        self._operations.add(signal)
        try:
            yield signal
        finally:
            self._operations.discard(signal)

    def abort(self) -> None:
        for signal in self._operations:
            signal.abort()

    async def until(self, condition: Callable[[], bool]) -> None:
        """The condition is tested again at each change of the agent's state, and at each `note_change`."""
        while not condition():
            await self._changed.wait()

    def note_change(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _count(self, change: int) -> None:
        self._busy += change
        self.note_change()
