"""Keeps other people's text from acting on a terminal."""

import re

_SEQUENCE = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"
# C0 and C1 controls but tab and newline, and the marks that reorder text.
_CHARACTER = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
_CONTROL = f"{_SEQUENCE}|{_CHARACTER}"
_CONTROL_BUT_STYLE = rf"(\x1b\[[0-9;:]{{0,64}}m)|{_CONTROL}|\n"


def plain(text: str) -> str:
    """The text without control sequences. Newlines and tabs stay."""
    return text if text.isprintable() else re.sub(_CONTROL, "", text)


def one_line(text: str, limit: int = 200) -> str:
    """The text as one plain line of at most `limit` characters."""
    line = " ".join(plain(text[: limit * 8]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def styled(line: str) -> str:
    """One line with its colours and emphasis, and no other control sequence."""
    return line if line.isprintable() else re.sub(_CONTROL_BUT_STYLE, r"\1", line)


def visible(text: str) -> str:
    """For text that someone must judge: what `plain` would drop, and what has no look, is spelled out."""
    if text.isprintable():
        return text
    return re.sub(r"[^\n\t -~]", lambda match: match[0] if match[0].isprintable() else ascii(match[0])[1:-1], text)
