"""`ctx.ui`. The host draws all of it, under the extension's name."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from typing import Any, Protocol

from pi_core.ui import Dialog, Level, Placement
from pi_sandbox.wire import requests
from pi_sandbox.worker.link import Link
from pi_sandbox.worker.mistakes import listed

_screen_numbers = count(1)


class Component(Protocol):
    def render(self, width: int) -> list[str]:
        """Lines, which may hold colour and emphasis codes."""

    def handle_input(self, data: str) -> None:
        """One key, as the terminal sends it."""


class View:
    """A component's handle on its screen."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._number = next(_screen_numbers)
        self._component: Component | None = None
        self._over = False
        self._result: Any = None
        self._error: Exception | None = None
        # Around the wait for the user to close the screen. `done` makes it expire.
        self._wait: asyncio.Timeout | None = None

    def done(self, result: Any = None) -> None:
        """Close the screen. `custom` returns the result."""
        if not self._over:
            self._over, self._result = True, result
            if self._wait:
                self._wait.reschedule(0)

    def redraw(self) -> None:
        """Render again. This happens by itself after each key."""
        if self._component and not self._over:
            self._link.send(requests.Draw(self._number, self._component.render(self._link.facts.columns)))

    def _react(self, keys: str | None) -> None:
        try:
            if keys is not None and self._component:
                self._component.handle_input(keys)
            self.redraw()
        except Exception as error:
            if not self._over:
                self._error = error
                self.done()

    async def _show(self, component: Component) -> Any:
        link, self._component = self._link, component
        link.screens[self._number] = self._react
        link.loop.call_soon(self._react, None)  # The first drawing has to follow the request.
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self._over else None) as self._wait:
                    # Awaited in this task, so that the caller goes on before a command that the user gave later.
                    await link.request(requests.OpenScreen(self._number))
        finally:
            self._over = True
            del link.screens[self._number]
        if self._error:
            raise self._error
        return self._result


class ExtensionUI:
    def __init__(self, link: Link) -> None:
        self._link = link

    def notify(self, message: str, level: Level = "info") -> None:
        """Show a notice. `level` is "info", "warning" or "error"."""
        self._link.send(requests.Notify(str(message), level))

    def set_status(self, key: str, text: str | None) -> None:
        """Set, or with None clear, an item in the footer."""
        self._link.send(requests.SetStatus(key, text))

    def set_widget(self, key: str, lines: Iterable[str] | None, placement: Placement = "aboveEditor") -> None:
        """Set, or with None clear, some lines beside the editor."""
        lines = lines.split("\n") if isinstance(lines, str) else lines
        self._link.send(requests.SetWidget(key, None if lines is None else list(lines), placement))

    def set_title(self, title: str) -> None:
        """Set the terminal's title."""
        self._link.send(requests.SetTitle(title))

    def set_editor_text(self, text: str) -> None:
        """Replace the user's draft. Needs `control`."""
        self._link.send(requests.SetEditorText(text))

    async def get_editor_text(self) -> str:
        """The user's draft. Needs `control`."""
        return str(await self._link.request(requests.GetEditorText(), str))

    async def confirm(self, title: str, message: str = "", *, timeout: float | None = None) -> bool:
        """Ask yes or no. False when dismissed, after `timeout` seconds, or with no person to ask."""
        return await self._ask(Dialog("confirm", title, message, timeout=timeout), bool | None) is True

    async def select(self, title: str, options: Iterable[str], *, timeout: float | None = None) -> str | None:
        """Ask for one of the options. None when there is no answer."""
        choices = tuple(listed(options, 'ctx.ui.select("Which?", ["this", "that"])'))
        return await self._ask_text(Dialog("select", title, options=choices, timeout=timeout))

    async def input(self, title: str, placeholder: str = "", *, timeout: float | None = None) -> str | None:
        """Ask for a line of text."""
        return await self._ask_text(Dialog("input", title, text=placeholder, timeout=timeout))

    async def editor(self, title: str, prefill: str = "") -> str | None:
        """Ask for several lines of text."""
        return await self._ask_text(Dialog("editor", title, text=prefill))

    async def custom(self, make_component: Callable[[View], Component]) -> Any:
        """Show a component until it calls `view.done(result)`. None after Escape, and outside the terminal."""
        view = View(self._link)
        return await view._show(make_component(view))

    async def _ask(self, dialog: Dialog, answer: Any) -> Any:
        return await self._link.request(requests.Ask(dialog), answer)

    async def _ask_text(self, dialog: Dialog) -> str | None:
        text: str | None = await self._ask(dialog, str | None)
        return text
