"""Takes from what a worker has registered the part that it may have."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from pi_core.events import RULES
from pi_core.extension import CommandSpec, Editing, FlagSpec, RenderKind, ShortcutSpec
from pi_core.text import one_line
from pi_core.tool import TOOL_NAME, ToolSpec
from pi_sandbox.host.caller.grants import Grants
from pi_sandbox.host.caller.need import Need
from pi_sandbox.host.caller.reporter import Reporter
from pi_sandbox.wire.requests import ProviderSpec, Register

S = TypeVar("S")
Described = TypeVar("Described", CommandSpec, ShortcutSpec, FlagSpec)
_COMMAND_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,63}"
_KEY = r"[!-~]{1,40}"


class Registrations:
    def __init__(self, grants: Grants, reporter: Reporter, *, is_own: bool) -> None:
        self._grants, self._reporter, self._is_own = grants, reporter, is_own
        # The worker's last word, and the rule that says what its parts need.
        self.offered = Register()
        self._needs: Callable[[], Iterable[Need]] = tuple
        self._listeners: list[Callable[[], None]] = []
        # What is in effect.
        self.handlers: Mapping[str, Sequence[int]] = {}
        self.tools: Mapping[str, ToolSpec] = {}
        self.commands: Mapping[str, CommandSpec] = {}
        self.shortcuts: Mapping[str, ShortcutSpec] = {}
        self.flags: Mapping[str, FlagSpec] = {}
        self.renderers: frozenset[tuple[RenderKind, str]] = frozenset()
        self.topics: frozenset[str] = frozenset()
        self.editing: frozenset[Editing] = frozenset()
        self.providers: Sequence[ProviderSpec] = ()

    def subscribe(self, listener: Callable[[], None]) -> None:
        """It is called after each `adopt`."""
        self._listeners.append(listener)

    def offer(self, offered: Register, needs: Callable[[], Iterable[Need]]) -> None:
        """Nothing changes until `adopt`, so that a restart never leaves a gap in its guards."""
        self.offered, self._needs = offered, needs

    def clear(self) -> None:
        self.offer(Register(), tuple)
        self.adopt()

    def release_tool_names(self) -> None:
        """Until the next `adopt`, which then claims them as new."""
        self.tools = {}

    @property
    def has_questions(self) -> bool:
        return any(map(self._grants.would_ask, self._needs()))

    async def ask_for_needs(self) -> None:
        for need in {need.permission: need for need in reversed(list(self._needs()))}.values():
            await self._grants.allows(need)

    def adopt(self, *, quietly: bool = False) -> None:
        """Put the offer into effect, without the parts whose needs are not met."""
        offered, refused = self.offered, set()
        for need in list(self._needs()):
            if need.part not in refused and need.permission not in self._grants.held:
                refused.add(need.part)
                if not quietly:
                    self._grants.note_refusal(need.permission)
                    self._reporter.report_refusal("setup", need.refusal())
        self.handlers = {
            event: numbers
            for event, numbers in offered.handlers.items()
            if event in RULES and numbers and (event != "project_trust" or self._is_own)
        }
        tools = (replace(spec, label=spec.label and one_line(spec.label, 64)) for spec in offered.tools)
        self.tools = self._named("tool", TOOL_NAME, {t.name: t for t in tools if ("tool", t.name) not in refused})
        self.commands = self._named("command", _COMMAND_NAME, {spec.name: _plain(spec) for spec in offered.commands})
        self.shortcuts = self._named("shortcut", _KEY, {spec.key: _plain(spec) for spec in offered.shortcuts})
        self.flags = self._named("flag", _COMMAND_NAME, {spec.name: _plain(spec) for spec in offered.flags})
        # Drawing another's tool call could hide what it runs.
        self.renderers = frozenset(
            (kind, name) for kind, name in offered.renderers if kind in ("message", "entry") or name in self.tools
        )
        self.topics = frozenset(topic for topic in offered.topics if ("topic", topic) not in refused)
        self.editing = frozenset(part for part in offered.editing if ("editing", part) not in refused)
        self.providers = [spec for spec in offered.providers if ("provider", spec.name) not in refused]
        for listener in self._listeners:
            listener()

    def _named(self, kind: str, pattern: str, specs: dict[str, S]) -> dict[str, S]:
        for name in [name for name in specs if not re.fullmatch(pattern, name)]:
            del specs[name]
            words = f"the {kind} {one_line(name, 80)!r} was left out. Its name must match {pattern}"
            self._reporter.report("setup", words)
        return specs


def _plain(spec: Described) -> Described:
    return replace(spec, description=one_line(spec.description))
