"""The write and edit tools. An edit changes no byte outside the passages it names."""

import os
import re
import unicodedata
from itertools import pairwise

from pi_core.tool import ToolError, ToolResult, text_result
from pi_core.tools import lookalikes
from pi_core.tools.diff import Change, describe
from pi_core.tools.disk import open_file, save
from pi_core.tools.encoding import require_same_encoding
from pi_core.tools.inputs import EditInput, WriteInput

MAX_EDIT_BYTES = 128 * 1024 * 1024
# How much of a file `write` looks at before replacing it.
_CHECKED_BYTES = 4 * 1024 * 1024
# The last are bytes that are not UTF-8, which read shows as the replacement character.
_LOOKALIKES = (*lookalikes.GROUPS, "\ufffd" + "".join(map(chr, range(0xDC80, 0xDD00))))
_LINE_END = r"(?:\r\n|(?<!\r)\n|\r(?!\n))"


def write(arguments: WriteInput) -> ToolResult:
    path, content = arguments["path"], arguments["content"]
    try:
        file = open_file(path)
    except FileNotFoundError:
        if twin := lookalikes.suggestion(path):
            raise ToolError(f"Nothing was written. {twin} Use that, or make the second name with bash.") from None
    else:
        with file:
            old = file.read(_CHECKED_BYTES)
        try:
            require_same_encoding(path, old, content, whole=len(old) < _CHECKED_BYTES)
        except ToolError as error:
            raise ToolError(f"{error} To replace it with UTF-8 text, remove it first.") from None
    save(path, content.encode())
    return text_result(f"Successfully wrote to {path}")


def edit(arguments: EditInput) -> ToolResult:
    path, edits = arguments["path"], arguments["edits"]
    with open_file(path) as file:
        if os.fstat(file.fileno()).st_size > MAX_EDIT_BYTES:
            raise ToolError(f"{path} is over {MAX_EDIT_BYTES >> 20}MB, too large for edit. Use sed through bash.")
        data = file.read()
    require_same_encoding(path, data, "".join(replacement["newText"] for replacement in edits))
    old = data.decode(errors="surrogateescape")
    found = []
    for index, replacement in enumerate(edits):
        start, end = _locate(old, _unix(replacement["oldText"]), f"edits[{index}].oldText", path)
        found.append((Change(start, end, _unix(replacement["newText"]).replace("\n", _line_end(old, start))), index))
    found.sort()
    for (one, first), (other, second) in pairwise(found):
        if one.end > other.start:
            raise ToolError(f"edits[{first}] and edits[{second}] overlap in {path}. Join them. Nothing was changed.")
    changes = [change for change, _ in found]
    pieces: list[str] = []
    position = 0
    for change in changes:
        pieces += old[position : change.start], change.text
        position = change.end
    new = "".join([*pieces, old[position:]])
    if new == old:
        raise ToolError(f"No changes made to {path}: the new text is the same as the old.")
    details = describe(path, old, new, changes)
    save(path, new.encode(errors="surrogateescape"))
    return text_result(f"Successfully replaced {len(edits)} block(s) in {path}.", details=details)


def _unix(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _line_end(text: str, position: int) -> str:
    """How the line at this position ends, or the one before it."""
    if (index := text.find("\n", position)) < 0 and (index := text.rfind("\n")) < 0:
        return "\r" if "\r" in text else "\n"
    return "\r\n" if text.endswith("\r", 0, index) else "\n"


def _locate(text: str, wanted: str, name: str, path: str) -> tuple[int, int]:
    """The one span that holds `wanted`: exactly but for line ends, or else loosely."""
    if not wanted:
        raise ToolError(f"{name} is empty. Quote the text to replace, or use write for a whole file.")
    if "\n" in wanted and "\r" in text:
        span, again = _search(text, _LINE_END.join(map(re.escape, wanted.split("\n"))))
    else:
        start = text.find(wanted)
        span, again = ((start, start + len(wanted)), text.find(wanted, start + 1) >= 0) if start >= 0 else (None, False)
    if span is None:
        span, again = _search(text, _loose_pattern(wanted))
        if span and any("\udc80" <= character <= "\udcff" for character in text[span[0] : span[1]]):
            raise ToolError(f"{name} covers bytes of {path} that are not UTF-8. Edit around them, or use bash.")
    if span is None:
        raise ToolError(f"Could not find {name} in {path}. Read the file and copy the text exactly, with its spacing.")
    if again:
        raise ToolError(f"{name} occurs more than once in {path}. Add nearby lines until it is unique.")
    return span


def _search(text: str, pattern: str) -> tuple[tuple[int, int] | None, bool]:
    """The first match, and whether there is another."""
    regex = re.compile(pattern)
    match = regex.search(text)
    return (match.span(), regex.search(text, match.start() + 1) is not None) if match else (None, False)


def _loose_pattern(wanted: str) -> str:
    """Forgives spaces at the ends of lines, lookalike punctuation, and the two ways to write an accent."""
    *whole, last = unicodedata.normalize("NFC", wanted).split("\n")
    forms = {character: _forms(character) for character in {*"".join(whole), *last}}
    lines = ["".join(map(forms.__getitem__, line)) for line in (*(line.rstrip(" \t") for line in whole), last)]
    pattern = rf"[ \t]*+{_LINE_END}".join(lines)
    return pattern.removeprefix(r"[ \t]*+")


def _forms(character: str) -> str:
    for group in _LOOKALIKES:
        if character in group:
            return f"[{group}]"
    decomposed = unicodedata.normalize("NFD", character)
    return re.escape(character) if decomposed == character else f"(?:{character}|{re.escape(decomposed)})"
