"""A conversation as a tree of entries, with one branch in use.

Each entry keeps the line it came from, so a copy holds all that we did not understand.
"""

import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import msgspec

from pi_core.errors import UserError
from pi_core.jsontext import portable
from pi_core.messages import Message, ToolResultMessage, now_ms
from pi_core.sessions.context import Context, changes_history
from pi_core.sessions.entries import CustomMessageEntry, Entry, Header, LabelEntry, MessageEntry
from pi_core.sessions.file import SessionFile, read_lines
from pi_core.sessions.lines import VERSION, E, decode_entry, decode_header, encode_entry, encode_header
from pi_core.sessions.pending import PendingResults, read_pending


class Session:
    leaf_id: str | None
    _recovered: list[MessageEntry]

    def __init__(self, header: Header, file: SessionFile | None) -> None:
        self._file = file
        self._pending = PendingResults(file.path) if file else None
        self._closed = False
        self._reset(header)

    @classmethod
    def create(
        cls, cwd: Path, folder: Path | None, parent: str | None = None, *, session_id: str | None = None
    ) -> Self:
        """Its file appears with the first message. With no folder it stays in memory."""
        header = _new_header(cwd, parent, session_id)
        name = f"{header.timestamp.replace(':', '-').replace('.', '-')}_{header.id}.jsonl"
        return cls(header, SessionFile(folder.absolute() / name) if folder else None)

    @classmethod
    def open(cls, path: Path, *, start_in: Path | None = None) -> Self:
        """Lock and read a file. With `start_in`, a missing or empty one becomes a new session for that project."""
        file = SessionFile(path.absolute())
        session = cls(_new_header(start_in or Path()), file)
        try:
            lines = [] if start_in and not os.path.lexists(path) else file.read()
            if lines or not start_in:
                session._load(lines, path)
        except BaseException:
            file.close()
            raise
        return session

    @classmethod
    def read(cls, path: Path) -> Self:
        """A snapshot in memory. The file is neither locked nor changed."""
        session = cls(_new_header(Path()), None)
        session._load(read_lines(path), path)
        return session

    @property
    def id(self) -> str:
        return self.header.id

    @property
    def path(self) -> Path | None:
        return self._file.path if self._file else None

    @property
    def messages(self) -> list[Message]:
        """Grows in place, and is a new list after a compaction, a context edit or a move. Do not change it."""
        return self.context.messages

    @property
    def model(self) -> tuple[str, str] | None:
        return self.context.model

    @property
    def thinking_level(self) -> str | None:
        return self.context.thinking_level

    def get(self, entry_id: str) -> Entry | None:
        return self._by_id.get(entry_id)

    def require(self, entry_id: str) -> Entry:
        if entry_id not in self._by_id:
            raise UserError(f"This session has no entry {entry_id[:80]!r}. /tree shows the ones it has.")
        return self._by_id[entry_id]

    def raw(self, entry: Entry) -> msgspec.Raw:
        """The entry as it is stored, for a JSON encoder."""
        return msgspec.Raw(self._lines[entry.id].strip())

    def branch(self) -> list[Entry]:
        return self.path_to(self.leaf_id)

    def path_to(self, entry_id: str | None) -> list[Entry]:
        """From the root to that entry."""
        path = []
        while entry_id is not None:
            path.append(entry := self._by_id[entry_id])
            entry_id = entry.parent_id
        path.reverse()
        return path

    def move_to(self, entry_id: str | None) -> None:
        """Continue after that entry, or from nothing. The file records the move with the next entry."""
        self.context = Context(self.path_to(entry_id))
        self.leaf_id = entry_id

    def append(self, entry: E) -> E:
        """Store a new leaf. After a UserError the session and its file are as they were."""
        if self._closed:
            raise UserError("That session has been closed. Use the current one.")
        while (entry_id := os.urandom(4).hex()) in self._by_id:
            pass
        entry.id, entry.parent_id, entry.timestamp = entry_id, self.leaf_id, _now()
        entry, line = encode_entry(entry)
        if self._file and not self._file.empty:
            self._file.append(line)
        elif entry.type == "message":
            self._save(line)
        self._index(entry, line)
        if changes_history(entry):
            self.move_to(entry.id)
        else:
            self.context.add(entry)
        return entry

    def append_message(self, message: Message) -> MessageEntry | CustomMessageEntry:
        if message.role == "custom":
            return self.append(
                CustomMessageEntry(message.custom_type, message.content, message.display, message.details)
            )
        return self.append(MessageEntry(message))

    def keep_pending(self, reply_id: str, result: ToolResultMessage) -> None:
        """Save a result that must wait for its turn to be appended, until `drop_pending`."""
        if self._pending:
            self._pending.add(self.header, reply_id, result)

    def recovered_results(self) -> list[ToolResultMessage]:
        """The pending results that a killed process left for the reply that the branch ends with, in call order."""
        answered: set[str] = set()
        for reply, source in zip(reversed(self.messages), reversed(self.context.sources), strict=True):
            if reply.role == "assistant":
                left = (entry.message for entry in self._recovered if entry.parent_id == source.id)
                results = {result.tool_call_id: result for result in left if result.role == "toolResult"}
                return [results[call.id] for call in reply.tool_calls if call.id in results.keys() - answered]
            if reply.role == "toolResult":
                answered.add(reply.tool_call_id)
            elif reply.role != "custom":
                break
        return []

    def drop_pending(self) -> None:
        self._recovered = []
        if self._pending:
            self._pending.remove()

    def copy_into(self, copy: "Session", entries: Iterable[Entry]) -> None:
        """Fill a new session with a branch of this one, or all of it, and the labels on those entries."""
        for entry in entries:
            copy._index(entry, self._lines[entry.id].rstrip() + b"\n")
        copy.move_to(copy.leaf_id)
        copy._recovered = self._recovered
        for target in {**copy.labels, **self.labels}:
            if copy.get(target) and copy.labels.get(target) != self.labels.get(target):
                copy.append(LabelEntry(target, self.labels.get(target)))
        if any(entry.type == "message" for entry in copy.entries):
            copy._save()

    def refresh(self) -> None:
        """Read the file again, keeping the lock."""
        if self._file and not self._file.empty:
            try:
                self._load(self._file.read(), self._file.path)
            except UserError:
                self._file.disown()
                raise

    def close(self) -> None:
        self._closed = True
        if self._pending:
            self._pending.close()
        if self._file:
            self._file.close()

    def _reset(self, header: Header) -> None:
        self.header = header
        self.name: str | None = None
        self.leaf_id = None
        self.labels: dict[str, str] = {}
        self.entries: list[Entry] = []
        # Numbers of the lines that are not entries. They stay in the file.
        self.damaged: list[int] = []
        self.context = Context(())
        self._by_id: dict[str, Entry] = {}
        self._lines: dict[str, bytes] = {}
        self._recovered = []

    def _save(self, last: bytes = b"") -> None:
        if self._file:
            self._file.append(b"".join((encode_header(self.header), *self._lines.values(), last)))

    def _load(self, lines: list[bytes], path: Path) -> None:
        first = next((number for number, line in enumerate(lines) if not line.isspace()), 0)
        header = decode_header(lines[first]) if lines else None
        if header is None:
            raise UserError(
                f"{path} is not a session file: it does not start with a session header in UTF-8. "
                "It was left as it is. Name another file."
            )
        if header.version > VERSION:
            raise UserError(f"{path} is a version {header.version} session. Update pi-sandbox to open it.")
        if header.version < VERSION:
            from pi_core.sessions.migration import migrate

            lines, header.version = migrate(lines, header.version), VERSION
            if self._file:
                self._file.replace(lines)
        self._reset(header)
        self._recovered = read_pending(path)
        for number, line in enumerate(lines[first + 1 :], first + 2):
            if line.isspace():
                continue
            entry = decode_entry(line)
            if entry is None or not entry.id or entry.id in self._by_id:
                self.damaged.append(number)
                continue
            # A parent is always an earlier line. That rules out cycles, and bridges a damaged line.
            if entry.parent_id is not None and entry.parent_id not in self._by_id:
                entry.parent_id = self.leaf_id
            self._index(entry, line)
        self.move_to(self.leaf_id)

    def _index(self, entry: Entry, line: bytes) -> None:
        self.entries.append(entry)
        self._by_id[entry.id] = entry
        self._lines[entry.id] = line
        self.leaf_id = entry.id
        if entry.type == "session_info":
            self.name = (entry.name or "").strip() or None
        elif entry.type == "label":
            if entry.label:
                self.labels[entry.target_id] = entry.label
            else:
                self.labels.pop(entry.target_id, None)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _new_header(cwd: Path, parent: str | None = None, session_id: str | None = None) -> Header:
    return Header(
        version=VERSION,
        id=session_id or _uuid7(),
        timestamp=_now(),
        cwd=portable(str(cwd)),
        parent_session=portable(parent),
    )


def _uuid7() -> str:
    """RFC 9562: the time, the version, the variant and random bits. `uuid` has it only from Python 3.14."""
    time, random = f"{now_ms():012x}", os.urandom(10).hex()
    return f"{time[:8]}-{time[8:]}-7{random[:3]}-{'89ab'[int(random[3], 16) % 4]}{random[4:7]}-{random[7:19]}"
