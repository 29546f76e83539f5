"""A run's changes as a unified diff, at a bounded cost whatever the files hold."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import Match, SequenceMatcher

from pi_sandbox.undo import report
from pi_sandbox.undo.history import Change, Recorded
from pi_sandbox.undo.records import State, Survey, is_same, open_folder

MAX_FILE_BYTES, MAX_LINES, MAX_CHARACTERS = 1 << 20, 10_000, 2 << 20
_MAX_READ_BYTES = 64 << 20
# Pairs of lines to compare in one diff. Past it, the rest of a file shows as removed and added.
_MAX_STEPS = 10_000_000


class _Budget:
    def __init__(self) -> None:
        self.lines, self.characters, self.read, self.steps = MAX_LINES, MAX_CHARACTERS, _MAX_READ_BYTES, _MAX_STEPS

    @property
    def is_spent(self) -> bool:
        return min(self.lines, self.characters, self.read) <= 0


class _Matcher(SequenceMatcher[str]):
    """Gives up on the smallest diff where that would take minutes."""

    def __init__(self, old: list[str], new: list[str], budget: _Budget) -> None:
        super().__init__(None, old, new)
        counts = Counter(new)
        # difflib passes over the lines that make up more than a hundredth of a long file.
        most = len(new) // 100 + 1 if len(new) >= 200 else len(new)
        self._costs = [1 + (counts[line] if counts[line] <= most else 0) for line in old]
        self._budget = budget

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        if (cost := sum(self._costs[alo:ahi])) > max(self._budget.steps, 1000):
            return Match(alo, blo, 0)
        self._budget.steps -= cost
        return super().find_longest_match(alo, ahi, blo, bhi)


def diff(recorded: Recorded, project: str, only: Iterable[str] | None = None) -> str:
    gits = report.git_data(recorded.changes, project)
    files, lines, budget = report.files_in(recorded.changes, gits), list[str](), _Budget()
    # What a person wrote or will read comes before what an installer brought.
    paths = sorted(files if only is None else only, key=lambda path: bool(report.INSTALLED.search(path)))
    with Survey() as survey:

        def if_unchanged(path: str | None) -> str | None:
            return path if path and is_same(survey.state(path), recorded.changes[path].after) else None

        for done, path in enumerate(paths):
            if budget.is_spent:
                lines.append(f"And {report.count(len(paths) - done, 'more file')}.")
                break
            before = files[path].before
            old = (recorded.kept(before) or if_unchanged(recorded.moved.get(before.key))) if before else None
            lines += _within(
                budget, _file_diff(report.name(path, project), files[path], old, if_unchanged(path), budget)
            )
    if only is None and gits:
        lines.append(f"Git's data: {report.count(len(gits), 'path')} changed.")
    return "\n".join(lines)


def is_rewritten_alike(recorded: Recorded, path: str) -> bool:
    """Whether a file has the bytes and mode that it had, as after a rebase, or a switch of branch and back."""
    before, after = recorded.changes[path]
    if not (before and after and before.is_file and (before.mode, before.size) == (after.mode, after.size)):
        return False
    old = _read(kept) if before.size <= MAX_FILE_BYTES and (kept := recorded.kept(before)) else None
    with Survey() as survey:
        return old is not None and old == _read(path) and is_same(survey.state(path), after)


def _within(budget: _Budget, lines: Iterator[str]) -> Iterator[str]:
    for line in lines:
        if budget.lines <= 0 or budget.characters <= 0:
            yield f"And {report.count(1 + sum(1 for _ in lines), 'more line')}."
            return
        budget.lines -= 1
        budget.characters -= len(line)
        yield line


def _file_diff(name: str, change: Change, old_file: str | None, new_file: str | None, budget: _Budget) -> Iterator[str]:
    before, after = change
    yield f"--- {f'a/{name}' if before else os.devnull}"
    yield f"+++ {f'b/{name}' if after else os.devnull}"
    if before and after and before.mode != after.mode:
        yield f"Mode {stat.filemode(before.mode)} became {stat.filemode(after.mode)}."
        if before.key == after.key:
            return
    old, new = _lines(before, old_file, budget), _lines(after, new_file, budget)
    if isinstance(old, str) or isinstance(new, str):
        yield f"Not shown: {old if isinstance(old, str) else new}."
    elif before and after and old == new:
        yield "Its content is the same."
    else:
        yield from _hunks(old, new, budget)


def _hunks(old: list[str], new: list[str], budget: _Budget) -> Iterator[str]:
    for group in _Matcher(old, new, budget).get_grouped_opcodes():
        yield f"@@ -{_range(group[0][1], group[-1][2])} +{_range(group[0][3], group[-1][4])} @@"
        for kind, old_start, old_end, new_start, new_end in group:
            rows = [(" " if kind == "equal" else "-") + line for line in old[old_start:old_end]]
            for row in rows if kind == "equal" else rows + [f"+{line}" for line in new[new_start:new_end]]:
                yield row.removesuffix("\n")
                if not row.endswith("\n"):
                    yield r"\ No newline at end of file"


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _lines(state: State | None, file: str | None, budget: _Budget) -> list[str] | str:
    """The text, or why it is not shown."""
    if not state or stat.S_ISDIR(state.mode) or (state.mode and not state.size):
        return []
    if stat.S_ISLNK(state.mode):
        return [f"(a link to {report.spelt(os.fsdecode(state.link))})\n"]
    if state.size > MAX_FILE_BYTES:
        return f"it has {state.size:,} bytes"
    if not file or (data := _read(file)) is None:
        return "it has been changed since, or did not fit the journal"
    budget.read -= len(data)
    if b"\0" in data:
        return "it is binary"
    *whole, last = data.decode(errors="backslashreplace").split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])


def _read(path: str) -> bytes | None:
    """Follows no link, which a command may have put on the way to lead to a secret."""
    try:
        folder = open_folder(os.path.dirname(path))
        try:
            fd = os.open(os.path.basename(path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        finally:
            os.close(folder)
        with open(fd, "rb") as file:
            return file.read(MAX_FILE_BYTES)
    except OSError:
        return None
