"""Extensions' own looks for tools, messages and entries: asked for in the background, and never waited for long."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio

from pi_core.agent.agent import Agent
from pi_core.extension import Extension, ExtensionError, RenderKind
from pi_core.frontends.tui.ansi import from_ansi
from pi_core.frontends.tui.blocks import more, row_limit
from pi_core.frontends.tui.lines import Line, clip, indent
from pi_core.frontends.tui.panels import BAR, extension_heading
from pi_core.frontends.tui.transcript import Block, Look

# Meanwhile the usual look is on screen, and after this it stays.
RENDER_SECONDS = 0.5
# The first call also loads the libraries that draw.
FIRST_RENDER_SECONDS = 3
COLLAPSED_ROWS = 40


class Rendering:
    def __init__(self, renderers: "Renderers", extension: Extension, kind: RenderKind, name: str, subject: Any) -> None:
        self._renderers, self._extension, self._request = renderers, extension, (kind, name, subject)
        self._asked: Look | None = None
        self._answered: Look | None = None
        self._lines: list[str] | None = None

    def ready(self, look: Look) -> bool:
        if self._asked != look:
            self._asked = look
            self._renderers.agent.spawn(self._ask, look)
        return self._answered == look

    def lines(self, look: Look, width: int) -> list[Line] | None:
        """None for the usual look."""
        if self._lines is None:
            return None
        limit = row_limit(look, COLLAPSED_ROWS)
        rows = [clip(from_ansi(line), width - 2) for line in self._lines[:limit]]
        if len(self._lines) > limit:
            rows.append(more(len(self._lines) - limit, limit, width - 2))
        return indent(rows, BAR)

    @property
    def label(self) -> Line:
        return extension_heading(self._extension.name)

    async def _ask(self, look: Look) -> None:
        lines = None
        if self._extension.state == "running":
            name, warm = self._extension.name, self._renderers.warm
            with (
                anyio.move_on_after(RENDER_SECONDS if name in warm else FIRST_RENDER_SECONDS),
                suppress(ExtensionError),
            ):
                lines = await self._extension.render(*self._request, look.expanded)
            warm.add(name)
        if self._asked == look:
            self._lines, self._answered = lines, look
            self._renderers.changed()


class Renderers:
    def __init__(self, agent: Agent, changed: Callable[[], None]) -> None:
        self.agent, self.changed = agent, changed
        # The extensions that have been asked to draw before.
        self.warm: set[str] = set()

    def find(self, kind: RenderKind, name: str, subject: Any) -> Rendering | None:
        drawing = (other for other in reversed(self.agent.extensions.active) if (kind, name) in other.renderers)
        extension = next(drawing, None)
        return Rendering(self, extension, kind, name, subject) if extension else None


class Rendered(Block):
    def __init__(self, rendering: Rendering, usual: Block | None) -> None:
        self._rendering, self._usual = rendering, usual

    def ready(self, look: Look) -> bool:
        return self._rendering.ready(look)

    def lines(self, look: Look) -> list[Line]:
        rows = self._rendering.lines(look, look.width - 2)
        if rows is None:
            return self._usual.lines(look) if self._usual else []
        return [[], *indent([clip(self._rendering.label, look.width - 2), *rows])] if rows else []
