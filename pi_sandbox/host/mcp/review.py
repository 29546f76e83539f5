"""A server's tools as the user last saw them. Descriptions are instructions to the model, so a change is shown."""

import difflib
from typing import Literal

import msgspec
from msgspec import Struct

from pi_core.text import one_line, plain
from pi_sandbox.host.mcp.store import Stored
from pi_sandbox.places import Places
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire.mcp import MAX_TOOLS, ServerTool

# difflib is quadratic at worst.
_COMPARED_LINES = 500
_SHOWN_LINES = 2000
# Indenting makes a deep schema a hundred times as long.
_INDENTED_BYTES = 20_000


class _Seen(Struct):
    version: Literal[1]
    # Withdrawn ones stay, so that a tool which comes and goes is not shown each time.
    tools: dict[str, ServerTool]
    offered: list[str]


class Change(Struct):
    added: list[str]
    changed: list[str]
    withdrawn: list[str]
    diff: str

    def __str__(self) -> str:
        lists = {"new": self.added, "changed": self.changed, "withdrawn": self.withdrawn}
        return "; ".join(f"{word}: {one_line(', '.join(names), 300)}" for word, names in lists.items() if names)


class SeenTools:
    def __init__(self, plan: Plan, places: Places) -> None:
        self._stored = Stored(places, "tools", f"{plan.path}\0{plan.name}\0{plan.digest}", _Seen)
        self._seen: _Seen | None = None

    def compare(self, tools: list[ServerTool]) -> Change | None:
        """The first list of an entry is taken as approved along with the entry. Raises UserError."""
        seen = self._seen = self._seen or self._stored.load()
        if seen is None:
            self.accept(tools, for_good=True)
            return None
        unseen = [tool for tool in tools if seen.tools.get(tool.name) != tool]
        withdrawn = sorted(set(seen.offered) - {tool.name for tool in tools})
        if not (unseen or withdrawn):
            return None
        lines: list[str] = []
        for tool in unseen:
            lines += _diff(seen.tools.get(tool.name), tool) if len(lines) <= _SHOWN_LINES else []
        if len(lines) > _SHOWN_LINES:
            lines[_SHOWN_LINES:] = ["There is more, which is too long to show."]
        added = [tool.name for tool in unseen if tool.name not in seen.tools]
        return Change(added, [tool.name for tool in unseen if tool.name in seen.tools], withdrawn, "\n".join(lines))

    def accept(self, tools: list[ServerTool], *, for_good: bool) -> None:
        earlier = self._seen.tools if self._seen and len(self._seen.tools) <= MAX_TOOLS else {}
        self._seen = _Seen(1, earlier | {tool.name: tool for tool in tools}, [tool.name for tool in tools])
        if for_good:
            self._stored.save(self._seen)


def _diff(old: ServerTool | None, new: ServerTool) -> list[str]:
    before, after, name = _lines(old) if old else [], _lines(new), one_line(new.name)
    if len(before) > _COMPARED_LINES:
        before = []
    return list(difflib.unified_diff(before, after, f"{name} (before)", f"{name} (now)", lineterm=""))


def _lines(tool: ServerTool) -> list[str]:
    """What cannot be seen is spelled out, since it could hide an instruction."""
    schema = msgspec.json.encode(tool.parameters, order="sorted")
    if len(schema) <= _INDENTED_BYTES:
        schema = msgspec.json.format(schema, indent=2)
    # The last line holds all that is past the limit.
    lines = f"{tool.description}\n{schema.decode()}".split("\n", _SHOWN_LINES)
    return [line if line.isprintable() and plain(line) == line else ascii(line) for line in lines]
