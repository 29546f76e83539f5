"""The rows below the editor: place, session, safety, cost, context and model."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from pi_core.agent.stats import context_usage, dollars, entry_usages, sum_usage
from pi_core.frontends.tui.branch import git_branch
from pi_core.frontends.tui.lines import ACCENT, DIM, ERROR, MUTED, WARNING, Line, clip, spread, width_of
from pi_core.messages import Usage
from pi_core.sessions.entries import Entry

if TYPE_CHECKING:
    from pi_core.agent.agent import Agent


def short_count(count: int) -> str:
    if count < 1000:
        return str(count)
    number, unit = (count / 1000, "k") if count < 999_500 else (count / 1_000_000, "M")
    return f"{number:.{number < 9.95:d}f}{unit}"


def short_path(path: object) -> str:
    text, home = str(path), os.path.expanduser("~").rstrip("/")
    return "~" + text[len(home) :] if home and f"{text}/".startswith(f"{home}/") else text


class Footer:
    def __init__(self, agent: "Agent", tool_access: str, notes: Mapping[str, str]) -> None:
        """`notes` are the host's own short texts."""
        self._agent, self._tool_access, self._notes = agent, tool_access, notes
        # The total so far, so that a frame looks only at new entries.
        self._entries: list[Entry] = []
        self._counted = 0
        self._usage = Usage()

    def rows(self, width: int) -> list[Line]:
        session = self._agent.session
        safety = [(MUTED, f"tools: {self._tool_access}"), *((ACCENT, f" · {x}") for x in self._notes.values())]
        safety += self._health()
        branch = git_branch(self._agent.cwd)
        place = short_path(self._agent.cwd) + (f" ({branch})" if branch else "")
        place += f" · {session.name}" if session.name else ""
        room = width - width_of(safety) - 2
        if room >= 10:
            top = spread([(DIM, place if len(place) <= room else "…" + place[1 - room :])], safety, width)
        else:
            top = [clip(safety, width)]
        return [*top, *spread([*self._spent(), *self._context()], self._model(), width)]

    def _health(self) -> Line:
        active = self._agent.extensions.active
        states = Counter("lacking a permission" if x.state == "running" and x.lacking else x.state for x in active)
        running = states.pop("running", 0)
        line = [(MUTED, f" · {running} extension{'s' * (running != 1)} ok")] if running else []
        return line + [(ERROR if s == "quarantined" else WARNING, f" · {count} {s}") for s, count in states.items()]

    def _spent(self) -> Line:
        entries = self._agent.session.entries
        if entries is not self._entries:
            self._entries, self._counted, self._usage = entries, 0, Usage()
        usage = self._usage = sum_usage([self._usage, *entry_usages(entries[self._counted :])])
        self._counted = len(entries)
        counts = {"↑": usage.input, "↓": usage.output, "R": usage.cache_read, "W": usage.cache_write}
        words = [f"{mark}{short_count(count)} " for mark, count in counts.items() if count]
        model = self._agent.model
        unknown = usage.cost.unknown or (model and model.cost.unknown and not usage.cost.total)
        return [(DIM, f"{''.join(words)}{dollars(usage.cost.total, bool(unknown), 3)} ")]

    def _context(self) -> Line:
        usage = context_usage(self._agent.conversation)
        if usage is None:
            return []
        percent = usage["percent"]
        style = DIM if percent is None or percent <= 70 else WARNING if percent <= 90 else ERROR
        return [(style, f"{'?' if percent is None else f'{percent:.1f}%'}/{short_count(usage['contextWindow'])}")]

    def _model(self) -> Line:
        model = self._agent.model
        if model is None:
            return [(WARNING, "no model")]
        level = f" · thinking {self._agent.thinking_level}" if model.reasoning else ""
        return [(DIM, f"{model.provider}/{model.id}{level}")]
