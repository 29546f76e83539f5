"""Reads the journal: which runs there are, and what each changed."""

import fcntl
import math
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pi_core.errors import UserError
from pi_sandbox.kernel.paths import entries
from pi_sandbox.undo import records
from pi_sandbox.undo.records import UNKNOWN, Before, Header, Seal, State, Survey, is_same
from pi_sandbox.wire.gate import SINCE_UNDO, Run

# File times come from a coarser clock than ours, and a file is written after it is opened.
_SLACK_NS = 100_000_000
_HEADER_BYTES = 4096


class Change(NamedTuple):
    before: State | None
    after: State | None

    @property
    def old_content(self) -> State | None:
        """The file that was here, unless it still is and only its mode has changed."""
        before, after = self
        if not before or not before.is_file or (after and after.is_file and after.key == before.key):
            return None
        return before


# When a gate first changed a path and when it sealed it, the path, and what it held at those times.
_Step = tuple[int, float, bytes, State | None, State | None]


@dataclass
class Recorded:
    run: Run
    folder: str
    # Sorted by path.
    changes: dict[str, Change] = field(default_factory=dict)
    # When the run first changed each path.
    times: dict[str, int] = field(default_factory=dict)
    # What someone else changed between two of the run's changes.
    shared: set[str] = field(default_factory=set)
    # Tracked files and folders that git obeys.
    reviewed: set[str] = field(default_factory=set)

    def is_marked(self, mark: str) -> bool:
        """With "undoing" or "undone". A mark lapses if a background command has changed more since."""
        with suppress(OSError), open(f"{self.folder}/{mark}", "rb") as file:
            return file.read() in (b"", b"%d" % len(self.times))
        return False

    def mark(self, mark: str) -> None:
        with suppress(OSError), open(f"{self.folder}/{mark}", "wb") as file:
            file.write(b"%d" % len(self.times))

    @property
    def is_undone(self) -> bool:
        return self.is_marked("undone")

    def kept(self, state: State) -> str | None:
        """The file that holds this content. A link to a file that had other names may have changed since."""
        with suppress(OSError):
            found = os.lstat(path := f"{self.folder}/files/{state.key}")
            if stat.S_ISREG(found.st_mode) and (found.st_size, found.st_mtime_ns) == (state.size, state.modified):
                return path
        return None

    @cached_property
    def moved(self) -> dict[str, str]:
        """By key, where the run left each file."""
        return {after.key: path for path, (_, after) in self.changes.items() if after and after.is_file}

    def count_not_kept(self) -> int:
        kept = {entry.name for entry in entries(f"{self.folder}/files")}
        lost = (change.old_content for change in self.changes.values() if change.before)
        return sum(1 for old in lost if old and old.size and old.key not in kept and old.key not in self.moved)


def recorded_runs(journal: str) -> Iterator[Recorded]:
    """Those that changed something, newest first."""
    return _loaded(run_folders(journal))


def by_id(journal: str, wanted: str) -> Recorded:
    for recorded in _loaded([folder for folder in run_folders(journal) if folder.endswith(wanted)]):
        return recorded
    raise UserError(f"No run here has the id {wanted!r}. Add --list.")


def latest(journal: str, session: str = "", *, undos: bool = False) -> Recorded | None:
    """The newest run, or the newest undo, that has not been undone.

    A session that has runs of its own passes over what other agents have done since it started.
    """
    runs = {folder: run for folder in run_folders(journal) if (run := _run_in(folder))}
    if session and any(run.session == session for run in runs.values()):
        runs = {folder: run for folder, run in runs.items() if run.session == session or run.id < session}
    folders = [folder for folder, run in runs.items() if run.is_undo == undos]
    # Or a server that keeps a log would stand between each undo and the run before.
    found = _loaded(sorted(folders, key=lambda folder: runs[folder].title == SINCE_UNDO))
    return next((recorded for recorded in found if not recorded.is_undone), None)


def load(folder: str) -> Recorded | None:
    if not (run := _run_in(folder)):
        return None
    recorded = Recorded(run, folder)
    steps = [step for log in logs(folder) for step in _steps(log, recorded)]
    steps.sort(key=lambda step: step[0])
    changes: dict[str, Change] = {}
    sealed: dict[str, float] = {}
    for start, end, name, found, after in steps:
        before = found
        if (earlier := changes.get(path := os.fsdecode(name))) is None:
            recorded.times[path] = start
        elif start < sealed[path]:  # Two gates had it at once, such as the tools' and an extension's.
            before = earlier.before
            if end < sealed[path] and not _takes_away(earlier.after, found, after):
                continue
        elif is_same(earlier.after, before):
            before = earlier.before
        else:
            recorded.shared.add(path)  # Their version is the one to go back to.
        changes[path], sealed[path] = Change(before, after), end
    recorded.changes = {path: changes[path] for path in sorted(changes) if _differs(*changes[path])}
    return recorded


def _takes_away(held: State | None, before: State | None, after: State | None) -> bool:
    """Whether a step has removed or replaced the file that another gate's command had open, and last saw there."""
    return bool(held and before and held.inode == before.inode and not (after and after.inode == held.inode))


def _loaded(folders: list[str]) -> Iterator[Recorded]:
    return (recorded for folder in folders if (recorded := load(folder)) and recorded.changes)


def _run_in(folder: str) -> Run | None:
    for log in logs(folder):
        with suppress(FileNotFoundError), open(log, "rb") as file:
            header, _ = next(records.unpack(file.read(_HEADER_BYTES)), (None, 0))
            if isinstance(header, Header):
                if header.version != records.VERSION:
                    raise UserError(f"{folder} was written by a newer pi-sandbox. Upgrade this one to read it.")
                return header.run
    return None


def _steps(log: str, recorded: Recorded) -> Iterator[_Step]:
    with open(log, "rb") as file:
        data, written = file.read(), os.fstat(file.fileno()).st_mtime_ns
    pending: dict[bytes, Before] = {}
    for record, _ in records.unpack(data):
        if isinstance(record, Before):
            pending[record.path] = record
        elif isinstance(record, Seal):
            for path, after in record.states.items():
                if first := pending.pop(path, None):
                    yield first.time, record.time, path, first.state, after
            recorded.reviewed.update(map(os.fsdecode, record.reviewed))
    # The gate was killed, or is still at work. What has changed since its log was last touched may be anyone's.
    with Survey() as survey:
        for path, first in pending.items():
            after = survey.state(os.fsdecode(path))
            if after and not stat.S_ISDIR(after.mode) and not is_same(after, first.state):
                with suppress(OSError):
                    after = UNKNOWN if os.lstat(path).st_ctime_ns > written + _SLACK_NS else after
            yield first.time, math.inf, path, first.state, after


def _differs(before: State | None, after: State | None) -> bool:
    # Two files written in one tick of the clock can be alike in all but their inodes.
    return not is_same(before, after) or bool(before and before.is_file and before != after)


def seal_ended(journal: str, run: Run) -> None:
    """For a gate that has just died with its commands: all that is on disk now is their work."""
    for log in logs(f"{journal}/{run.id}"):
        with suppress(OSError), open(log, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # A gate that lives holds its own.
            pending, whole = set[bytes](), records.USED_BYTES
            for record, whole in records.unpack(file.read()):  # noqa: B007
                if isinstance(record, Before):
                    pending.add(record.path)
                elif isinstance(record, Seal):
                    pending.difference_update(record.states)
            if pending:
                os.utime(log)  # For `_steps` to go by, should the disk be full.
                with Survey() as survey:
                    states = {path: survey.state(os.fsdecode(path)) for path in sorted(pending)}
                file.truncate(file.seek(whole))
                file.write(records.pack(Seal(time.time_ns(), states, [])))


def run_folders(journal: str) -> list[str]:
    """Newest first."""
    return sorted((entry.path for entry in entries(journal) if entry.is_dir() and "." not in entry.name), reverse=True)


def logs(folder: str) -> list[str]:
    return [entry.path for entry in entries(folder) if entry.name.endswith(".log")]
