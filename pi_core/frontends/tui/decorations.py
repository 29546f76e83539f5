"""What extensions keep on screen: status texts, widgets, and the handlers being waited for."""

import time

from pi_core.frontends.tui.ansi import from_ansi
from pi_core.frontends.tui.lines import DIM, MUTED, WARNING, Line, clip, indent
from pi_core.frontends.tui.panels import BAR, extension_heading
from pi_core.ui import Placement

MAX_WIDGET_ROWS = 10
MAX_STATUS_ROWS = 2


class Decorations:
    def __init__(self) -> None:
        # By extension and key.
        self.statuses: dict[tuple[str, str], str] = {}
        self.widgets: dict[tuple[str, str], tuple[Placement, list[str]]] = {}
        # By extension: the event, and since when.
        self.waiting: dict[str, tuple[str, float]] = {}
        self.title: tuple[str, str] | None = None

    def clear(self, source: str) -> None:
        self.statuses = {key: text for key, text in self.statuses.items() if key[0] != source}
        self.widgets = {key: widget for key, widget in self.widgets.items() if key[0] != source}
        self.waiting.pop(source, None)
        if self.title and self.title[0] == source:
            self.title = None

    def status_rows(self, width: int) -> list[Line]:
        """Each extension has a row, for as long as there are rows; the last one is shared."""
        rows: dict[str, Line] = {}
        for (source, _), text in sorted(self.statuses.items()):
            row = rows.setdefault(source, [(DIM, f"[{source}] ")])
            if len(row) < width:
                row += [*((style or MUTED, part) for style, part in from_ansi(text.replace("\n", " "))), ("", " ")]
        lines = list(rows.values())
        own, shared = lines[: MAX_STATUS_ROWS - 1], lines[MAX_STATUS_ROWS - 1 :]
        share = max(width // max(len(shared), 1), 20)
        last = [span for line in shared for span in (*clip(line, share - 1), ("", " "))][:-1]
        return [clip(line, width) for line in (*own, last) if line]

    def widget_rows(self, placement: Placement, width: int, height: int) -> list[Line]:
        shown = [(key[0], lines) for key, (place, lines) in self.widgets.items() if place == placement and lines]
        limit = min(MAX_WIDGET_ROWS, max(height // max(len(shown), 1) - 1, 1))
        rows: list[Line] = []
        for source, lines in shown[: height // (limit + 1)]:
            cut = [(DIM, f" (+{len(lines) - limit} lines)")] if len(lines) > limit else []
            rows.append(clip([*extension_heading(source), *cut], width))
            rows += indent((clip(from_ansi(line), width - 2) for line in lines[:limit]), BAR)
        return rows

    def editor_rows(self, source: str, width: int, height: int) -> list[Line]:
        place, lines = self.widgets.get((source, "editor"), ("", []))
        rows = indent((clip(from_ansi(line), width - 2) for line in lines[: height - 1]), BAR)
        return [clip(extension_heading(source), width), *rows] if place == "editor" else []

    def waiting_label(self) -> Line:
        if not self.waiting:
            return []
        source, (event, since) = next(iter(self.waiting.items()))
        others = f" and {len(self.waiting) - 1} more" if len(self.waiting) > 1 else ""
        return [(WARNING, f"Waiting for {source} ({event}, {time.monotonic() - since:.0f} s){others}")]
