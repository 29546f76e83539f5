"""The grep tool. ripgrep first lists the files that match, on every core, then shows their lines in order."""

import os
import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from pi_core.tool import ToolError, ToolResult
from pi_core.tools.disk import open_file
from pi_core.tools.encoding import UTF16_MARKS, require_text
from pi_core.tools.inputs import GrepInput
from pi_core.tools.ripgrep import Ripgrep
from pi_core.tools.truncation import MAX_BYTES, MAX_LINES, limit_note, listing

DEFAULT_LIMIT = 100
MAX_LINE_LENGTH = 500
_LINE_OPTIONS = (
    "--threads=1",
    "--text",
    "--with-filename",
    "--line-number",
    "--no-context-separator",
    # In bytes, of which a character has up to four.
    f"--max-columns={4 * (MAX_LINE_LENGTH + 1)}",
    "--max-columns-preview",
)
_ROW = re.compile(rb"([^\0]+)\0(\d+)([:-])(.*?)\r?\n", re.DOTALL)
# A glob for file names that every version of ripgrep reads as we do.
_PLAIN_NAME = re.compile(r"(?:[\w.-]|\*(?!\*)|\{[\w.]+(?:,[\w.]+)+\})+")


def grep(arguments: GrepInput) -> ToolResult:
    root, pattern = arguments.get("path", "."), arguments["pattern"]
    if "\n" in pattern:
        raise ToolError("A pattern is matched within one line, so it cannot hold a line break.")
    if "\0" in pattern + arguments.get("glob", ""):
        raise ToolError("A pattern or glob cannot hold NUL. Search binary files through bash.")
    search = ["--crlf", "--regexp", pattern]
    search += ["--ignore-case"] if arguments.get("ignoreCase") else []
    search += ["--fixed-strings"] if arguments.get("literal") else []
    limit = max(arguments.get("limit", DEFAULT_LIMIT), 1)
    context = min(arguments.get("context", 0), MAX_LINES * 10)
    is_folder = os.path.isdir(root)
    ripgrep = Ripgrep(root if is_folder else os.path.dirname(root) or ".")
    try:
        files = _matching_files(ripgrep, search, arguments.get("glob", ""), limit) if is_folder else [_one_file(root)]
        rows, notes = _rows(ripgrep, search, files, limit, context) if files else ([], {})
    except ToolError as error:
        if "regex parse error" in str(error):
            raise ToolError(f"{error}\nCorrect the pattern, or set literal to search for plain text.") from None
        raise
    return listing(rows, "No matches found", notes | ripgrep.notes())


def _one_file(path: str) -> str:
    with open_file(path) as file:
        # ripgrep decodes UTF-16 itself.
        if not (start := file.peek()).startswith(UTF16_MARKS):
            require_text(path, start)
    return os.path.basename(path)


def _matching_files(ripgrep: Ripgrep, search: list[str], glob: str, limit: int) -> list[str]:
    """Stops once there are more than can be shown."""
    options, wanted = ["--files-with-matches", *search], None
    if glob.startswith("!"):
        options.append(f"--glob=!{glob[1:].removeprefix('./')}")
    elif glob:
        from pi_core.tools.globs import glob_matcher

        wanted = glob_matcher(glob)
        if _PLAIN_NAME.fullmatch(name := glob.rpartition("/")[2]):
            options += f"--type-add=wanted:{name}", "--type=wanted"
    files, size = [], 0
    with closing(ripgrep.paths(*options)) as paths:
        for path in filter(wanted, paths):
            files.append(path)
            size += len(path)
            if len(files) > limit or size > MAX_BYTES:
                break
    return sorted(files)


def _rows(
    ripgrep: Ripgrep, search: list[str], files: list[str], limit: int, context: int
) -> tuple[list[str], dict[str, tuple[Any, str]]]:
    rows: list[str] = []
    notes: dict[str, tuple[Any, str]] = {}
    matches = size = 0
    last_name, last_number = "", 0
    # With "./", a file named "-" is not taken for standard input.
    with ripgrep.run(*search, *_LINE_OPTIONS, f"--context={context}", *(f"./{file}" for file in files)) as output:
        for name, number, mark, text in _parse(output):
            if matches == limit:
                if mark == ":":
                    notes["matchLimitReached"], mark = limit_note(limit, "matches"), "-"
                # Only the last match's context is still to be shown.
                if name != last_name or number > last_number + context:
                    if "matchLimitReached" in notes:
                        break
                    continue
            elif mark == ":":
                matches, last_name, last_number = matches + 1, name, number
            if len(text) > MAX_LINE_LENGTH:
                text = f"{text[:MAX_LINE_LENGTH]}... [truncated]"
                note = f"Some lines truncated to {MAX_LINE_LENGTH} chars. Use read to see them whole"
                notes["linesTruncated"] = True, note
            rows.append(f"{name}{mark}{number}{mark} {text}")
            if (size := size + len(rows[-1])) > MAX_BYTES:
                break
    return rows, notes


def _parse(lines: Iterator[bytes]) -> Iterator[tuple[str, int, str, str]]:
    """The file, line number, mark (":" for a match, "-" for context) and text of each row."""
    row = b""
    for line in lines:
        # A file's name can hold a line break.
        if match := _ROW.fullmatch(row := row + line):
            name, number, mark, text = (part.decode(errors="replace") for part in match.groups())
            yield name.removeprefix("./"), int(number), mark, text
            row = b""
