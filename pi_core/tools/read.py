"""The read tool. Memory stays flat whatever the size of the file or of a line."""

import shlex
from io import BufferedReader

from pi_core.tool import ToolError, ToolResult, text_result
from pi_core.tools.disk import open_file
from pi_core.tools.encoding import SNIFF_BYTES, require_legible, require_text
from pi_core.tools.inputs import ReadInput
from pi_core.tools.truncation import MAX_BYTES, format_size, head

_CHUNK = 64 * 1024


def read(arguments: ReadInput) -> ToolResult:
    path = arguments["path"]
    with open_file(path) as file:
        start = file.peek(SNIFF_BYTES)
        if mime_type := image_type(start[:16]):
            from pi_core.tools.images import read_image

            return read_image(file, path, mime_type)
        require_text(path, start)
        return _read_text(file, path, max(arguments.get("offset", 1), 1), arguments.get("limit"))


def image_type(start: bytes) -> str | None:
    """The media type that a file's first 16 bytes show, if it is an image."""
    if start.startswith(b"\x89PNG\r\n\x1a\n"):
        return "image/png"
    if start.startswith(b"\xff\xd8\xff"):
        return "image/jpeg"
    if start.startswith((b"GIF87a", b"GIF89a")):
        return "image/gif"
    if start.startswith(b"RIFF") and start[8:12] == b"WEBP":
        return "image/webp"
    return "image/bmp" if start.startswith(b"BM") and start[6:10] == bytes(4) else None


def _skip(file: BufferedReader, lines: int | None) -> int:
    """Moves past that many line ends, or to the end of the file, and says how many there were."""
    passed = 0
    while passed != lines and (chunk := file.read(_CHUNK)):
        count = chunk.count(b"\n")
        if lines is not None and passed + count >= lines:
            file.seek(-len(chunk.split(b"\n", lines - passed)[-1]), 1)
            return lines
        passed += count
    return passed


def _read_text(file: BufferedReader, path: str, first: int, limit: int | None) -> ToolResult:
    before = _skip(file, first - 1)
    if before < first - 1:
        raise ToolError(f"Offset {first} is beyond end of file ({before + 1} lines total)")
    start = file.tell()
    line_ends = _skip(file, limit)
    limited = line_ends == limit
    size = max(file.tell() - start - limited, 0)
    after = _skip(file, None) + 1 if limited else 0
    # As in Pi, the empty text after a last line end counts as a line of the file.
    total = before + line_ends + (after or 1)
    file.seek(start + max(size - 1, 0))
    lines = line_ends - limited + (file.read(1) != b"\n") if size else 0
    file.seek(start)
    shown = head(file.read(min(size, MAX_BYTES + 1)), lines, size)
    require_legible(path, shown.content)

    if shown.first_line_exceeds_limit:
        file.seek(start)
        length = -_skip(file, 1) + file.tell() - start
        note = f"Line {first} is {format_size(length)}, exceeds {format_size(MAX_BYTES)} limit"
        command = f"sed -n '{first}p' {shlex.quote(path)} | head -c {MAX_BYTES}"
        return text_result(f"[{note}. Use bash: {command}]", details=shown.details())
    if shown.truncated:
        following = first + shown.output_lines
        cause = f" ({format_size(MAX_BYTES)} limit)" if shown.truncated_by == "bytes" else ""
        note = f"Showing lines {first}-{following - 1} of {total}{cause}. Use offset={following} to continue."
        return text_result(f"{shown.content}\n\n[{note}]", details=shown.details())
    if after:
        note = f"{after} more lines in file. Use offset={first + line_ends} to continue."
        return text_result(f"{shown.content}\n\n[{note}]")
    return text_result(shown.content)
