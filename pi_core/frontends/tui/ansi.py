"""Rows from text that is styled with escape sequences."""

from pi_core.frontends.tui.lines import Line
from pi_core.text import styled

MAX_STYLED_CHARACTERS = 8000


def from_ansi(line: str) -> Line:
    """An extension's line, with its colours and emphasis."""
    line = styled(line[:MAX_STYLED_CHARACTERS])
    if "\x1b" not in line:
        return [("", line)]
    from pi_core.frontends.tui.rich_text import decode_ansi

    return decode_ansi(line)
