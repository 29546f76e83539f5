"""What takes the editor's place for a while: dialogs, pickers and extensions' screens, one at a time.

Only the host draws in the first column. Its own panels lie between double rules; every row of an
extension's starts with a bar, under that extension's name. So neither can pass for the other.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import anyio

from pi_core.frontends.tui.display import Frame
from pi_core.frontends.tui.field import Field
from pi_core.frontends.tui.keys import Key
from pi_core.frontends.tui.lines import DIM, MUTED, WARNING, Line, Span, clip, indent, rule, wrap_text
from pi_core.ui import DisableRequested

# A panel that comes unasked takes no answer this soon, nor until the typing it interrupted has paused.
SETTLE_SECONDS = 0.3
TYPING_PAUSE_SECONDS = 0.8
MIN_WIDTH, MIN_HEIGHT = 16, 6
DISABLE_KEY = "ctrl+x"
BAR: Span = ("class:borderMuted", "│ ")
_DISABLE = object()


def extension_label(name: str) -> Line:
    return [(MUTED, "extension "), ("class:customMessageLabel bold", name)]


def extension_heading(name: str) -> Line:
    """Above rows that start with `BAR`."""
    return [(BAR[0], "┌ "), *extension_label(name)]


class Panel:
    field: Field | None = None
    # Whether it appears without the user having asked for it.
    unasked = True
    # Whether other panels go before it. A screen may be waiting for the answer to one.
    gives_way = False

    def __init__(self, source: str | None) -> None:
        self.source = source
        self.answer: Any = None
        self.closed = anyio.Event()
        self.deadline = math.inf
        # When it starts to take keys. It is set by the first frame that shows it.
        self.armed_at = math.inf

    @property
    def armed(self) -> bool:
        return time.monotonic() >= self.armed_at

    def close(self, answer: Any = None) -> None:
        if not self.closed.is_set():
            self.answer = answer
            self.closed.set()

    def disarm(self, seconds: float) -> None:
        self.armed_at = max(self.armed_at, time.monotonic() + seconds)

    def press(self, key: Key) -> None:
        raise NotImplementedError

    def hint(self) -> str:
        raise NotImplementedError

    def body(self, width: int, height: int) -> Frame:
        raise NotImplementedError

    def draw(self, width: int, height: int) -> Frame:
        disable = [f"{DISABLE_KEY} disable extension"] if self.source else []
        hints = [self.hint(), *disable]
        if self.deadline < math.inf:
            hints.append(f"closes in {math.ceil(self.deadline - time.monotonic())} s")
        hint = wrap_text(" · ".join(hints), width - 2, DIM)[: max(1, height // 4)]
        frame = self.body(width - 2, max(height - 2 - len(hint), 2))
        if not self.armed:
            hint = [[(DIM, "".join(disable))], *[[]] * (len(hint) - 1)]
        below = [*frame.below, *hint]
        if self.source:
            gutter, frame.gutter = BAR, (BAR, BAR)
            top = rule(width, BAR[0], extension_label(self.source), corner="┌")
            bottom = rule(width, BAR[0], corner="└")
        else:
            style = WARNING if self.unasked else "class:border"
            gutter, label = ("", "  "), "pi-sandbox asks" if self.unasked else "pi-sandbox"
            top, bottom = rule(width, style, [(f"{style} bold", label)], "═"), rule(width, style, bar="═")
        frame.above = [top, *indent((clip(row, width - 2) for row in frame.above), gutter)]
        frame.below = [*indent((clip(row, width - 2) for row in below), gutter), bottom]
        return frame


class Panels:
    def __init__(self, changed: Callable[[], None], draft: Callable[[Key], None], ring: Callable[[], None]) -> None:
        """`draft` gets the typing that a panel has interrupted. `ring` calls the person to a question of the host's."""
        self._changed, self._draft, self._ring = changed, draft, ring
        self._drawn: Panel | None = None
        self._queue: list[Panel] = []
        self._typed_at = -math.inf
        self._ended = False

    @property
    def current(self) -> Panel | None:
        waiting = (panel for panel in self._queue if not panel.closed.is_set())
        return min(waiting, key=lambda panel: panel.gives_way, default=None)

    @property
    def animated(self) -> bool:
        panel = self.current
        return panel is not None and (not panel.armed or panel.deadline < math.inf)

    async def show(self, panel: Panel, timeout: float | None = None) -> Any:
        """The answer, or None."""
        if self._ended:
            return None
        if timeout is not None:
            panel.deadline = time.monotonic() + timeout
        self._queue.append(panel)
        self._changed()
        try:
            with anyio.move_on_after(timeout):
                await panel.closed.wait()
        finally:
            self._queue.remove(panel)
            if self._drawn is panel:
                self._drawn = None
            self._changed()
        if panel.answer is _DISABLE:
            raise DisableRequested
        return panel.answer

    def end(self) -> None:
        """Dismiss every panel, now and from now on."""
        self._ended = True
        for panel in self._queue:
            panel.close()

    def draw(self, panel: Panel, width: int, height: int) -> Frame:
        if panel is not self._drawn and panel.unasked and not panel.source:
            self._ring()
        if self._drawn and self._drawn is not panel:
            self._drawn.armed_at = math.inf
        self._drawn = panel
        if width < MIN_WIDTH or height < MIN_HEIGHT:
            panel.armed_at = math.inf
            return Frame(wrap_text("Enlarge the window, or press Escape.", width, WARNING)[:height])
        if panel.armed_at == math.inf:
            wait = max(time.monotonic() + SETTLE_SECONDS, self._typed_at + TYPING_PAUSE_SECONDS)
            panel.armed_at = wait if panel.unasked else 0
        return panel.draw(width, height)

    def press(self, key: Key) -> bool:
        """False when no panel is up."""
        panel, now = self.current, time.monotonic()
        typing = key.name in ("text", "paste", "backspace")
        if panel is None:
            if typing or key.name == "enter":
                self._typed_at = now if typing else -math.inf
        elif key.name in ("escape", "ctrl+c"):
            panel.close()
        elif key.name == DISABLE_KEY and panel.source:
            panel.close(_DISABLE)
        elif panel.armed or not panel.unasked:
            panel.press(key)
        elif typing and now < self._typed_at + TYPING_PAUSE_SECONDS:
            self._typed_at = now
            panel.disarm(TYPING_PAUSE_SECONDS)
            self._draft(key)
        elif typing and panel.field:
            panel.press(key)
        else:
            # A key that is held down or hammered never gets through.
            panel.disarm(SETTLE_SECONDS)
        return panel is not None
