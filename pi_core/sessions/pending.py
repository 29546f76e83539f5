"""Results of tool calls that have finished while others of the same reply still run.

The session stores a reply's results together, in the order of the calls. Until then they wait in `SESSION.pending`,
so that a kill does not lose them. That file holds the session's header, then a message entry for each result,
whose parent is the reply.
"""

import os
from contextlib import suppress
from pathlib import Path

from pi_core.errors import UserError
from pi_core.messages import ToolResultMessage
from pi_core.sessions.entries import Header, MessageEntry
from pi_core.sessions.file import SessionFile, read_lines
from pi_core.sessions.lines import decode_entry, encode_entry, encode_header


class PendingResults:
    def __init__(self, session_path: Path) -> None:
        self._path = _beside(session_path)
        self._file: SessionFile | None = None

    def add(self, header: Header, reply_id: str, result: ToolResultMessage) -> None:
        _, line = encode_entry(MessageEntry(result, parent_id=reply_id))
        if not self._file:
            self.remove()
            self._file = SessionFile(self._path)
        # The session itself reports a full disk, when it comes to store the result.
        with suppress(UserError):
            self._file.append(encode_header(header) + line if self._file.empty else line)

    def remove(self) -> None:
        self.close()
        with suppress(OSError):
            self._path.unlink()

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None


def read_pending(session_path: Path) -> list[MessageEntry]:
    """What a killed process has left, without any torn line."""
    path = _beside(session_path)
    try:
        lines = read_lines(path)[1:] if os.path.exists(path) else []
    except UserError:
        return []
    return [entry for entry in map(decode_entry, lines) if entry and entry.type == "message"]


def _beside(session_path: Path) -> Path:
    return session_path.with_name(f"{session_path.name}.pending")
