"""Rows of styled text, and fitting them to a width.

Text becomes a row only through `wrap` or `clip`, which take out every control character. Styles travel
beside the text, so nothing that others wrote is ever parsed as markup.
"""

from collections.abc import Iterable

from prompt_toolkit.utils import get_cwidth

from pi_core.text import plain

# A prompt_toolkit style, such as "class:accent bold", and its text.
Span = tuple[str, str]
Line = list[Span]

ACCENT, MUTED, DIM = "class:accent", "class:muted", "class:dim"
WARNING, ERROR = "class:warning", "class:error"
# Marks the spaces that carry a background to the end of a row.
FILL = "class:fill"


def cells(text: str) -> int:
    return len(text) if text.isascii() else sum(map(get_cwidth, text))


def width_of(line: Line) -> int:
    return sum(cells(text) for _, text in line)


def wrapped_height(rows: list[Line], width: int | None) -> int:
    """How many rows these take once the terminal has wrapped them at that width."""
    if width is None:
        return len(rows)
    widths = (sum(cells(text) for style, text in row if not style.endswith(FILL)) for row in rows)
    return sum(max(-(-used // width), 1) for used in widths)


def wrap(line: Line, width: int) -> list[Line]:
    """Break between words where possible. No character is dropped, not even a space."""
    line, width = _clean(line), max(width, 2)
    text = "".join(text for _, text in line)
    if cells(text) <= width:
        return [line]
    rows: list[Line] = [[]]
    start, end, offset = 0, _row_end(text, 0, width), 0
    for style, piece in line:
        stop = offset + len(piece)
        while stop > end:
            rows[-1].append((style, text[max(start, offset) : end]))
            rows.append([])
            start, end = end, _row_end(text, end, width)
        rows[-1].append((style, text[max(start, offset) : stop]))
        offset = stop
    return rows


def wrap_text(text: str, width: int, style: str = "") -> list[Line]:
    return [row for line in text.split("\n") for row in wrap([(style, line)], width)]


def clip(line: Line, width: int) -> Line:
    """One row, ending in an ellipsis when it had to be cut."""
    line = _clean(line)
    if width_of(line) <= width:
        return line
    row: Line = []
    room = width - 1
    for style, text in line:
        end = _fitting(text, 0, room)
        if end < len(text):
            return [*row, (style, text[:end] + "…")] if width > 0 else []
        row.append((style, text))
        room -= cells(text)
    return row


def indent(rows: Iterable[Line], first: Span = ("", " "), rest: Span | None = None) -> list[Line]:
    return [[rest if number and rest else first, *row] for number, row in enumerate(rows)]


def shade(rows: Iterable[Line], width: int, style: str) -> list[Line]:
    """The rows on a background that fills the width."""
    return [
        [*((f"{style} {own}", text) for own, text in row), (f"{style} {FILL}", " " * (width - width_of(row)))]
        for row in rows
    ]


def spread(left: Line, right: Line, width: int) -> list[Line]:
    """Both ends of one row, or two rows when they do not fit."""
    left, right = clip(left, width), clip(right, width)
    gap = width - width_of(left) - width_of(right)
    return [[*left, ("", " " * gap), *right]] if gap >= 2 or not right else [left, right]


def rule(width: int, style: str, label: Line | None = None, bar: str = "─", corner: str = "") -> Line:
    start = clip([(style, (corner or bar) + bar + " "), *label, (style, " ")], width) if label else [(style, corner)]
    return [*start, (style, bar * (width - width_of(start)))]


def _clean(line: Line) -> Line:
    return [
        (style, text if text.isprintable() else plain(text).replace("\t", "    ").replace("\n", " "))
        for style, text in line
    ]


def _fitting(text: str, start: int, width: int) -> int:
    """Where the longest run from `start` that fits in `width` cells ends."""
    if text[start : start + width + 1].isascii():
        return min(len(text), start + max(width, 0))
    for end in range(start, len(text)):
        width -= get_cwidth(text[end])
        if width < 0:
            return end
    return len(text)


def _row_end(text: str, start: int, width: int) -> int:
    end = _fitting(text, start, width)
    if end == len(text):
        return end
    space = text.rfind(" ", (start + end) // 2, end)
    return space + 1 if space >= 0 else end
