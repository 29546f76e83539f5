"""Takes a run's changes back. It follows no link, and is itself recorded as a run."""

import errno
import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pi_core.errors import UserError
from pi_sandbox.kernel.paths import within
from pi_sandbox.undo.history import Change, Recorded
from pi_sandbox.undo.journal import Journal, copy_file, walk
from pi_sandbox.undo.records import State, Survey, is_same, open_folder, state_of
from pi_sandbox.wire.gate import Run

_GIT_DIR = re.compile(r".*?/\.git(?=/|$)")
# Git rewrites these whenever someone so much as looks.
_GIT_CACHES = ("/index", "/FETCH_HEAD")
_CHANGED = "it has been changed since"


class Plan(NamedTuple):
    changes: dict[str, Change]
    # What is left alone, each with the reason.
    left: dict[str, str]


def plan(recorded: Recorded, only: Collection[str] | None = None) -> Plan:
    changes, left, moved = {}, {}, recorded.moved()
    with Survey() as survey:
        for path, change in recorded.changes.items():
            before, after = change
            if only is not None and path not in only:
                continue
            if not is_same(now := survey.state(path), after):
                if not is_same(now, before):
                    left[path] = _CHANGED
            elif before and stat.S_ISREG(before.mode) and before.size and not recorded.kept(before):
                # The content may live on under another name.
                other = moved.get(before.key)
                if other and is_same(survey.state(other), recorded.changes[other].after):
                    changes[path] = change
                else:
                    left[path] = (
                        f"it was moved to {other}, which has changed" if other else "it did not fit the journal"
                    )
            else:
                changes[path] = change
    _keep_repositories_whole(recorded, changes, left)
    return Plan(changes, left)


def _keep_repositories_whole(recorded: Recorded, changes: dict[str, Change], left: dict[str, str]) -> None:
    """A later commit or branch may rest on the run's, so half an undo could break the repository."""
    by_git_dir: dict[str, list[str]] = {}
    for path in (*changes, *left):
        if found := _GIT_DIR.match(path):
            by_git_dir.setdefault(found[0], []).append(path)
    for git_dir, paths in by_git_dir.items():
        files = ((git_dir + rest, status) for rest, status in walk(git_dir) if not stat.S_ISDIR(status.st_mode))
        newer = {path for path, status in files if status.st_mtime_ns > recorded.ended and path not in changes}
        newer.update(path for path in paths if left.get(path) == _CHANGED)
        is_new = git_dir in changes and not changes[git_dir].before
        if any(is_new or not path.endswith(_GIT_CACHES) for path in newer):
            for path in paths:
                changes.pop(path, None)
                left.pop(path, None)
            left[git_dir] = "the repository has been used since"
        elif newer:
            for path in paths:
                if "/objects/" in path and path in changes and not changes[path].before:
                    del changes[path]  # The index may name it, and a spare object does no harm.


def restore(recorded: Recorded, planned: Plan, *, whole: bool = True) -> Plan:
    """Gives what was restored, and what was left alone. Raises UserError if it cannot be recorded."""
    title = recorded.run.title
    is_redo = recorded.run.is_undo
    run = Run.new(title.removeprefix("Undo: ") if is_redo else f"Undo: {title}", is_undo=not is_redo)

    def fail(why: str) -> None:
        raise UserError(f"The undo stopped, as it could not be recorded: {why}. Free some space and run it again.")

    journal = Journal(os.path.dirname(recorded.folder), fail, max_bytes=1 << 62)
    journal.begin(run)
    restoring = _Restoring(recorded, Plan(dict(planned.changes), dict(planned.left)), journal, run)
    try:
        restoring.run()
    finally:
        journal.seal(recorded.reviewed)
        journal.begin(None)
    if whole:
        Path(recorded.folder, "undone").touch()
    return restoring.plan


class _Restoring:
    def __init__(self, recorded: Recorded, planned: Plan, journal: Journal, run: Run) -> None:
        self.plan, self._recorded, self._journal = planned, recorded, journal
        self._files = f"{recorded.folder}/files"
        self._new_files = f"{os.path.dirname(recorded.folder)}/{run.id}/files"
        # Files that are rewritten in place, so that their other names are restored with them.
        self._shared: set[str] = set()

    def run(self) -> None:
        changes, moved = self.plan.changes, self._recorded.moved()
        # Parents come before what is in them.
        paths = sorted(changes, key=lambda path: path.split("/"))
        wanted = {path: change.before for path, change in changes.items() if change.before and _needs_content(change)}
        for path, before in wanted.items():
            if before.size and not self._recorded.kept(before):
                self._attempt(path, partial(self._set_aside, moved[before.key], before))
        self._each([path for path in paths[::-1] if path in changes and changes[path].after], self._clear)
        restored = [path for path in paths if path in changes and changes[path].before]
        self._each(restored, self._put_back)
        self._each(restored[::-1], self._close_folder)
        # A file that is back in its place is its own copy, and a link left in the journal would change along with it.
        with Survey() as survey:
            for state in filter(None, (survey.state(path) for path in restored if path in changes)):
                for folder in (self._files, self._new_files):
                    with suppress(FileNotFoundError):
                        os.unlink(f"{folder}/{state.key}")

    def _each(self, paths: list[str], step: Callable[[str, int, str, Change], None]) -> None:
        def in_folder(path: str) -> None:
            with _writable_folder(os.path.dirname(path)) as folder:
                step(path, folder, os.path.basename(path), self.plan.changes[path])

        for path in paths:
            if path in self.plan.changes:
                self._attempt(path, partial(in_folder, path))

    def _attempt(self, path: str, act: Callable[[], None]) -> None:
        try:
            act()
        except OSError as error:
            del self.plan.changes[path]
            # A folder stays for the sake of what is left in it.
            if error.errno != errno.ENOTEMPTY or not any(within(other, path) for other in self.plan.left):
                self.plan.left[path] = (error.strerror or str(error)).lower()

    def _set_aside(self, path: str, state: State) -> None:
        """Content that the run only moved, before its present name goes."""
        with _writable_folder(os.path.dirname(path)) as folder:
            _link_or_copy(f"/proc/self/fd/{folder}/{os.path.basename(path)}", f"{self._files}/{state.key}")

    def _clear(self, path: str, folder: int, name: str, change: Change) -> None:
        """Keeps what the run left, for undoing this in turn, and removes it unless its like is to take its place."""
        before, after = change
        if not after:
            return
        status, handle = os.stat(name, dir_fd=folder, follow_symlinks=False), f"/proc/self/fd/{folder}/{name}"
        if not is_same(state_of(status, name, folder), after):
            raise OSError(_CHANGED)
        self._journal.before(path, status)
        if stat.S_ISREG(after.mode) and not (before and before.key == after.key):
            if before and stat.S_ISREG(before.mode) and status.st_ino == before.inode and status.st_nlink > 1:
                self._shared.add(path)
            self._journal.keep_now(status, handle, in_place=path in self._shared)
        if not before or stat.S_IFMT(before.mode) != stat.S_IFMT(after.mode) or stat.S_ISLNK(after.mode):
            (os.rmdir if stat.S_ISDIR(after.mode) else os.unlink)(name, dir_fd=folder)

    def _put_back(self, path: str, folder: int, name: str, change: Change) -> None:
        before, after = change
        if not before:
            return None
        if not after:
            if os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False):
                raise OSError(_CHANGED)
            self._journal.before(path, None)
        is_there = after and stat.S_IFMT(after.mode) == stat.S_IFMT(before.mode)
        if stat.S_ISLNK(before.mode):
            return os.symlink(before.link, os.fsencode(name), dir_fd=folder)
        if stat.S_ISREG(before.mode):
            if _needs_content(change):
                self._write(folder, name, before, in_place=path in self._shared)
        elif stat.S_ISDIR(before.mode):
            return None if is_there else os.mkdir(name, 0o700, dir_fd=folder)
        elif not is_there:
            os.mknod(name, before.mode, dir_fd=folder)
        _set_mode(folder, name, before)

    def _write(self, folder: int, name: str, state: State, *, in_place: bool) -> None:
        kept = f"{self._files}/{state.key}"
        if not state.size and not os.path.exists(kept):
            Path(kept).touch()
            os.utime(kept, ns=(state.modified, state.modified))
        if in_place:
            fd = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            with open(kept, "rb") as source, open(fd, "wb", buffering=0) as target:
                shutil.copyfileobj(source, target)
                target.truncate()
                os.utime(fd, ns=(state.modified, state.modified))
        else:
            _link_or_copy(kept, f"/proc/self/fd/{folder}/{name}")

    def _close_folder(self, path: str, folder: int, name: str, change: Change) -> None:
        if change.before and stat.S_ISDIR(change.before.mode):
            _set_mode(folder, name, change.before)


def _needs_content(change: Change) -> bool:
    before, after = change
    is_file = bool(before and stat.S_ISREG(before.mode))
    return is_file and not (before and after and stat.S_ISREG(after.mode) and after.key == before.key)


def _link_or_copy(source: str, target: str) -> None:
    draft = os.path.join(os.path.dirname(target), f".pi-{os.urandom(6).hex()}.tmp")
    try:
        os.link(source, draft, follow_symlinks=False)
    except OSError:
        with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return copy_file(file.fileno(), target)
    try:
        os.rename(draft, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _set_mode(folder: int, name: str, state: State) -> None:
    fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        if stat.S_IFMT(os.fstat(fd).st_mode) == stat.S_IFMT(state.mode):
            os.chmod(f"/proc/self/fd/{fd}", stat.S_IMODE(state.mode))
    finally:
        os.close(fd)


@contextmanager
def _writable_folder(path: str) -> Iterator[int]:
    """Even if a command has locked it."""
    with ExitStack() as stack:
        stack.callback(os.close, folder := open_folder(path))
        if not os.access(handle := f"/proc/self/fd/{folder}", os.W_OK | os.X_OK):
            mode = stat.S_IMODE(os.fstat(folder).st_mode)
            os.chmod(handle, mode | stat.S_IRWXU)
            stack.callback(os.chmod, handle, mode)
        yield folder
