"""Which tools exist, and which of them the model is offered."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from pi_core.extension import Extensions
from pi_core.tool import Tool


class ToolChoice(Struct, frozen=True, kw_only=True):
    """The user's choice, as names or patterns. No extension can bring back a tool that it leaves out."""

    only: Sequence[str] | None = None
    added: Sequence[str] = ()
    excluded: Sequence[str] = ()
    builtin: bool = True
    # The built-in tools that start active, in place of the usual ones.
    defaults: Sequence[str] | None = None

    def allows(self, name: str) -> bool:
        return (self.only is None or _matches(name, self.only)) and not _matches(name, self.excluded)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _starts_active(name: str, usual: bool, entries: Sequence[str]) -> bool:
    """Plain names replace the usual tools. Then each `+name` adds one and each `-name` removes one."""
    named = [entry for entry in entries if not entry.startswith(("+", "-"))]
    active = _matches(name, named) if named or not entries else usual
    for entry in entries:
        if entry.startswith(("+", "-")) and fnmatchcase(name, entry[1:]):
            active = entry[0] == "+"
    return active


class Toolset:
    def __init__(self, builtin: Iterable[Tool], extensions: Extensions, choice: ToolChoice) -> None:
        self.builtin = {tool.spec.name: tool for tool in builtin}
        self._extensions = extensions
        self.choice = choice
        self._switched: dict[str, bool] = {}

    def all(self) -> dict[str, Tool]:
        choice = self.choice
        tools = dict(self.builtin) if choice.builtin else {}
        for extension in self._extensions.active:
            tools.update(extension.tools)
        if choice.only is not None or choice.excluded:
            tools = {name: tool for name, tool in tools.items() if choice.allows(name)}
        return tools

    def active(self) -> dict[str, Tool]:
        return {name: tool for name, tool in self.all().items() if self._is_active(name, tool)}

    def unknown_names(self) -> list[str]:
        """Those in the user's choice that match no tool. A misspelt exclusion would leave the tool on."""
        choice = self.choice
        known = [*self.builtin, *(name for extension in self._extensions.active for name in extension.tools)]
        named = dict.fromkeys([*(choice.only or ()), *choice.added, *choice.excluded])
        return [pattern for pattern in named if not any(fnmatchcase(name, pattern) for name in known)]

    def set_active(self, names: Iterable[str]) -> None:
        wanted = set(names)
        self._switched = {name: name in wanted for name in self.all()}

    def reset(self) -> None:
        self._switched = {}

    def _is_active(self, name: str, tool: Tool) -> bool:
        choice = self.choice
        if name in self._switched:
            return self._switched[name]
        if choice.only is not None or (choice.added and _matches(name, choice.added)):
            return True
        if choice.defaults is not None and name in self.builtin:
            return _starts_active(name, tool.spec.default_active, choice.defaults)
        return tool.spec.default_active
