"""Reads the journal: which runs there are, and what each changed."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pi_core.errors import UserError
from pi_sandbox.kernel.paths import entries
from pi_sandbox.removal import remove_tree
from pi_sandbox.undo import records
from pi_sandbox.undo.records import UNKNOWN, Before, Header, Seal, State, Survey, is_same
from pi_sandbox.wire.gate import Run

# For each project. The newest run is always kept.
MAX_BYTES, MAX_RUNS, MAX_DAYS = 4 << 30, 200, 14
# File times come from a coarser clock than ours, and a file is written after it is opened.
_SLACK_NS = 100_000_000


class Change(NamedTuple):
    before: State | None
    after: State | None


class Recorded(NamedTuple):
    run: Run
    folder: str
    changes: dict[str, Change]
    # Tracked files and folders that git obeys.
    reviewed: set[str]
    ended: int

    @property
    def is_undone(self) -> bool:
        return os.path.exists(f"{self.folder}/undone")

    def kept(self, state: State) -> str | None:
        """The file that holds this content. A link to a file that had other names may have changed since."""
        with suppress(OSError):
            found = os.lstat(path := f"{self.folder}/files/{state.key}")
            if (found.st_size, found.st_mtime_ns) == (state.size, state.modified):
                return path
        return None

    def moved(self) -> dict[str, str]:
        """By key, where the run left each file."""
        return {after.key: path for path, (_, after) in self.changes.items() if after and stat.S_ISREG(after.mode)}


def recorded_runs(journal: str) -> Iterator[Recorded]:
    """Those that changed something, newest first."""
    for folder in _run_folders(journal):
        if (recorded := load(folder)) and recorded.changes:
            yield recorded


def choose(journal: str, wanted: str | None) -> Recorded:
    """The run with that id. Else the newest that has not been undone, or failing that the last undo."""
    fallback = None
    for recorded in recorded_runs(journal):
        if recorded.run.id.endswith(wanted) if wanted else not (recorded.is_undone or recorded.run.is_undo):
            return recorded
        if not (wanted or fallback or recorded.is_undone):
            fallback = recorded
    if fallback:
        return fallback
    raise UserError(f"No run here has the id {wanted!r}. Add --list." if wanted else "No run has changed files here.")


def load(folder: str) -> Recorded | None:
    run, reviewed, ended = None, set[str](), 0
    steps: list[tuple[int, str, Change]] = []
    for log in (entry for entry in entries(folder) if entry.name.endswith(".log")):
        with open(log, "rb") as file:
            data, written = file.read(), os.fstat(file.fileno()).st_mtime_ns
        pending: list[Before] = []
        for record in records.unpack(data):
            if isinstance(record, Before):
                pending.append(record)
            elif isinstance(record, Seal):
                steps += [(b.time, os.fsdecode(b.path), Change(b.state, record.states.get(b.path))) for b in pending]
                pending, ended = [], max(ended, record.time)
                reviewed.update(map(os.fsdecode, record.reviewed))
            elif isinstance(record, Header) and record.version == records.VERSION:
                run = record.run
            else:
                raise UserError(f"{folder} was written by a newer pi-sandbox. Upgrade this one to read it.")
        if pending:
            steps += _unsealed(pending, written + _SLACK_NS)
            ended = max(ended, written + _SLACK_NS)
    return Recorded(run, folder, _net_changes(steps), reviewed, ended) if run else None


def _unsealed(pending: list[Before], until: int) -> Iterator[tuple[int, str, Change]]:
    """The gate was killed. What has changed since its log was last touched may be anyone's work."""
    with Survey() as survey:
        for record in pending:
            after = survey.state(path := os.fsdecode(record.path))
            if after and not stat.S_ISDIR(after.mode) and not is_same(after, record.state):
                with suppress(OSError):
                    after = UNKNOWN if os.lstat(path).st_ctime_ns > until else after
            yield record.time, path, Change(record.state, after)


def _net_changes(steps: list[tuple[int, str, Change]]) -> dict[str, Change]:
    changes: dict[str, Change] = {}
    for _, path, step in sorted(steps, key=lambda step: step[0]):
        # If someone else changed it between two commands, their version is the one to go back to.
        earlier = changes.get(path)
        changes[path] = Change(earlier.before, step.after) if earlier and is_same(earlier.after, step.before) else step
    return {path: change for path, change in sorted(changes.items()) if not _is_unchanged(change)}


def _is_unchanged(change: Change) -> bool:
    before, after = change
    # Two files written in one tick of the clock can be alike in all but their inodes.
    return is_same(before, after) and not (before and after and stat.S_ISREG(before.mode) and before != after)


def mark_ended(journal: str, run: Run) -> None:
    """For a gate that has just died with its commands: all that is on disk now is their work."""
    for entry in entries(f"{journal}/{run.id}"):
        with suppress(OSError):
            os.utime(entry.path)


def prune(journal: str) -> None:
    total, oldest = 0, time.time() - MAX_DAYS * 86400
    for age, folder in enumerate(_run_folders(journal)):
        with suppress(OSError):
            for log in (entry for entry in entries(folder) if entry.name.endswith(".log")):
                with open(log, "rb") as file:
                    total += int.from_bytes(file.read(records.USED_BYTES))
            if age and (total > MAX_BYTES or age >= MAX_RUNS or os.stat(folder).st_mtime < oldest):
                # Renamed first, so that half a run is never read.
                os.rename(folder, f"{folder}.old")
    for entry in entries(journal):
        if entry.name.endswith(".old"):
            remove_tree(entry.path)


def _run_folders(journal: str) -> list[str]:
    return sorted((entry.path for entry in entries(journal) if entry.is_dir() and "." not in entry.name), reverse=True)
