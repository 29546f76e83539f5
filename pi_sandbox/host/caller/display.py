"""What one extension has on the screen: statuses, widgets, dialogs and views."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_core.ui import Screen, Ui
from pi_sandbox.host.caller.clock import Clock

MAX_SHOWN, MAX_DIALOGS = 16, 8
_MAX_REMEMBERED = 200


class Display:
    def __init__(self, name: str, ui: Ui, clock: Clock) -> None:
        self._name, self._ui, self._clock = name, ui, clock
        self._shown: set[tuple[str, str]] = set()
        self._said: set[int] = set()
        # The host's tasks that are waiting for the person.
        self._dialogs: set[asyncio.Task[object]] = set()
        # Weak, since a request that is cancelled before its task starts has no chance to tidy up.
        self.screens: WeakValueDictionary[int, Screen] = WeakValueDictionary()

    def place(self, kind: str, key: str, present: bool) -> str:
        """Take or give up a place for a status or widget. Gives its key, made plain."""
        key = one_line(key)
        if not present:
            self._shown.discard((kind, key))
        elif len(self._shown | {(kind, key)}) > MAX_SHOWN:
            raise UserError(f"it already shows {MAX_SHOWN} statuses and widgets; clear one first")
        else:
            self._shown.add((kind, key))
        return key

    def is_news(self, message: str) -> bool:
        is_news = hash(message) not in self._said
        if len(self._said) < _MAX_REMEMBERED:
            self._said.add(hash(message))
        return is_news

    def clear(self) -> None:
        self._shown.clear()
        self._ui.clear(self._name)

    @contextmanager
    def dialog(self) -> Iterator[None]:
        """Stops the extension's clock while the person answers."""
        task = asyncio.current_task()
        assert task
        if len(self._dialogs) >= MAX_DIALOGS:
            raise UserError(f"it already has {MAX_DIALOGS} dialogs open; await one first")
        self._dialogs.add(task)
        try:
            with self._clock.paused():
                yield
        finally:
            self._dialogs.discard(task)

    def close_dialogs(self) -> None:
        for task in list(self._dialogs):
            task.cancel()
