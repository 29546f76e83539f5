"""A command's output: its end in memory, and the whole in a temp file once the end is not all of it."""

import os
import time
from contextlib import suppress

from pi_core.tool import ToolResult, text_result
from pi_core.tools.truncation import MAX_BYTES, MAX_LINES, Truncation, format_size, tail

# Keeps an endless printer from filling the disk.
MAX_SAVED_BYTES = 256 * 1024 * 1024
_PREFIX = "pi-sandbox-output-"
_ABANDONED_SECONDS = 24 * 3600
# This process's finished files with their sizes, oldest first.
_kept: dict[str, int] = {}


def adopt_saved(details: object) -> None:
    """Lets `remove_saved` cover the file that a result from another process names, if it is named like ours."""
    path = details.get("fullOutputPath") if isinstance(details, dict) else None
    if isinstance(path, str) and "\0" not in path and os.path.basename(path).startswith(_PREFIX):
        _kept.setdefault(path, 0)


def remove_saved(room: int = 0) -> None:
    """Removes the oldest files until the rest fit in `room` bytes. By default, all of them."""
    total = sum(_kept.values())
    for path in list(_kept):
        if room and total <= room:
            return
        total -= _kept.pop(path)
        with suppress(OSError):
            os.unlink(path)


def save_output(data: bytes, suffix: str) -> str:
    """A temp file that is removed like a command's. Raises OSError."""
    import tempfile

    remove_saved(room=max(MAX_SAVED_BYTES - len(data), 1))
    with tempfile.NamedTemporaryFile(suffix=suffix, prefix=_PREFIX, delete=False) as file:
        _kept[file.name] = len(data)
        file.write(data)
    return file.name


def _remove_abandoned(folder: str) -> None:
    """What a killed agent left behind."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in (entry for entry in entries if entry.name.startswith(_PREFIX)):
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                if status.st_uid == os.getuid() and status.st_mtime < time.time() - _ABANDONED_SECONDS:
                    os.unlink(entry)


class Output:
    def __init__(self) -> None:
        self.path: str | None = None
        self._end = b""
        self._size = self._line_ends = 0
        self._fd: int | None = None
        self._saved = 0
        self._problem = ""

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._line_ends += chunk.count(b"\n")
        self._end += chunk
        if self._size > MAX_BYTES or self._lines() > MAX_LINES:
            self._save(chunk if self.path else self._end)
            self._end = self._end[-MAX_BYTES - 2 :]

    def close(self) -> None:
        if self._fd is not None and self.path:
            os.close(self._fd)
            self._fd = None
            remove_saved(room=max(MAX_SAVED_BYTES - self._saved, 1))
            _kept[self.path] = self._saved

    def shown(self) -> Truncation:
        return tail(self._end, self._lines(), self._size)

    def result(self, empty: str = "", failure: str = "") -> ToolResult:
        """What the model reads. `failure` says how the command failed."""
        shown = self.shown()
        paragraphs, details = [shown.content or empty], None
        if shown.truncated:
            details = shown.details() | ({"fullOutputPath": self.path} if self.path else {})
            first = shown.total_lines - shown.output_lines + 1
            if shown.last_line_partial:
                part = f"last {format_size(shown.output_bytes)} of line {first}"
            else:
                cause = f" ({format_size(MAX_BYTES)} limit)" if shown.truncated_by == "bytes" else ""
                part = f"lines {first}-{shown.total_lines} of {shown.total_lines}{cause}"
            paragraphs.append(f"[Showing {part}. {self._where()}]")
        return text_result("\n\n".join(filter(None, [*paragraphs, failure])), details=details, is_error=bool(failure))

    def _lines(self) -> int:
        return self._line_ends + (self._end[-1:] not in (b"", b"\n"))

    def _where(self) -> str:
        if not self._saved:
            return f"Could not save the full output: {self._problem}"
        part = "Full output" if self._saved == self._size else f"First {format_size(self._saved)} of output"
        return f"{part}: {self.path}"

    def _save(self, data: bytes) -> None:
        if self._problem or self._saved >= MAX_SAVED_BYTES:
            return
        try:
            if self._fd is None:
                import tempfile

                if not _kept:
                    _remove_abandoned(tempfile.gettempdir())
                self._fd, self.path = tempfile.mkstemp(".log", _PREFIX)
            self._saved += os.write(self._fd, data)
        except OSError as error:
            self._problem = error.strerror or str(error)
