"""What one run of `setup` has registered."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from pi_core.extension import CommandSpec, FlagSpec, RenderKind, ShortcutSpec
from pi_sandbox.wire.requests import ProviderSpec, Register
from pi_sandbox.worker.link import Link
from pi_sandbox.worker.tools import FunctionTool

Function = Callable[..., Any]


class Registry:
    def __init__(self, link: Link) -> None:
        self._link = link
        # The host hears of nothing until `setup` has returned, so a half-loaded extension leaves nothing behind.
        self.live = False
        # Numbered within their event, so that a restarted worker gives each the same number.
        self.handlers: dict[str, dict[int, Function]] = {}
        self._added: Counter[str] = Counter()
        self.tools: dict[str, FunctionTool] = {}
        self.commands: dict[str, tuple[CommandSpec, Function, Function | None]] = {}
        self.shortcuts: dict[str, tuple[ShortcutSpec, Function]] = {}
        self.flags: dict[str, FlagSpec] = {}
        self.renderers: dict[tuple[RenderKind, str], Function] = {}
        self.listeners: dict[str, list[Function]] = {}
        self.providers: dict[str, ProviderSpec] = {}

    def add_handler(self, event: str, handler: Function) -> None:
        self.handlers.setdefault(event, {})[self._added[event]] = handler
        self._added[event] += 1
        self.changed()

    def remove_handler(self, event: str, handler: Function) -> None:
        self.handlers[event] = {n: other for n, other in self.handlers.get(event, {}).items() if other != handler}
        self.changed()

    def changed(self) -> None:
        if self.live:
            self._link.send(
                Register(
                    {event: list(numbered) for event, numbered in self.handlers.items() if numbered},
                    [tool.spec for tool in self.tools.values()],
                    [command[0] for command in self.commands.values()],
                    [shortcut[0] for shortcut in self.shortcuts.values()],
                    list(self.flags.values()),
                    list(self.renderers),
                    list(self.listeners),
                    list(self.providers.values()),
                )
            )
