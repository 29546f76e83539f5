"""Diffs in colour."""

from pi_core.frontends.tui.lines import ACCENT, Line, indent, wrap
from pi_core.frontends.tui.transcript import Block, Drawn
from pi_core.text import visible

MAX_LINES = 20_000
_LINE_CHARACTERS = 2000
_BLOCK_LINES = 200
_STYLES = {"+": "class:toolDiffAdded", "-": "class:toolDiffRemoved", "@": ACCENT, " ": "class:toolDiffContext"}


def diff_lines(diff: str) -> list[Line]:
    """A unified diff, not yet wrapped. Control characters are spelled out, and what is cut is counted."""
    lines = diff.removesuffix("\n").split("\n")
    rows: list[Line] = []
    for line in lines[:MAX_LINES]:
        cut = len(line) - _LINE_CHARACTERS
        note = [("bold", f" … and {cut:,} characters")] if cut > 0 else []
        rows.append([(_STYLES.get(line[:1], "bold"), visible(line[:_LINE_CHARACTERS])), *note])
    return rows + [[("bold", f"… and {len(lines) - MAX_LINES:,} lines")]] * (len(lines) > MAX_LINES)


def diff_blocks(diff: str) -> list[Block]:
    """In pieces, so that keys are read while a long one is printed."""

    def block(lines: list[Line]) -> Block:
        return Drawn(lambda look: indent(row for line in lines for row in wrap(line, look.width - 2)))

    lines = [[], *diff_lines(diff)]
    return [block(lines[start : start + _BLOCK_LINES]) for start in range(0, len(lines), _BLOCK_LINES)]
