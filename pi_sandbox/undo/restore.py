"""Takes a run's changes back. It follows no link, and is itself recorded as a run."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from pathlib import Path

from pi_core.errors import UserError
from pi_sandbox.kernel.paths import entries
from pi_sandbox.undo.history import Change, Recorded
from pi_sandbox.undo.journal import Journal, copy_file
from pi_sandbox.undo.plan import CHANGED, Plan
from pi_sandbox.undo.records import State, Survey, is_same, open_folder, state_of
from pi_sandbox.wire.gate import Run

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_REASONS = {errno.ENOTEMPTY: "it holds files that the run did not make", errno.ENOENT: "its folder is gone"}


def restore(recorded: Recorded, planned: Plan, session: str = "", *, whole: bool = True) -> Plan:
    """Gives what was restored, and what was left alone. Raises UserError if it cannot be recorded."""
    is_redo, title = recorded.run.is_undo, recorded.run.title
    title = title.removeprefix("Undo: ") if is_redo else f"Undo: {title}"
    run = Run.new(title, session or recorded.run.session, is_undo=not is_redo)

    def fail(why: str) -> None:
        raise UserError(f"The undo stopped, as it could not be recorded: {why}. Free some space and run it again.")

    journal = Journal(os.path.dirname(recorded.folder), fail, max_bytes=None)
    journal.begin(run)
    restoring = _Restoring(recorded, Plan(dict(planned.changes), dict(planned.left)), journal, run)
    if whole:
        recorded.mark("undoing")
    try:
        restoring.run()
    finally:
        journal.seal(recorded.reviewed)
        journal.begin(None)
    # With more space, the next undo can do the rest.
    if whole and not restoring.lacked_space:
        recorded.mark("undone")
    return restoring.plan


class _Restoring:
    """Nothing is removed before it is kept, and an undo that was cut short can be run again."""

    def __init__(self, recorded: Recorded, planned: Plan, journal: Journal, run: Run) -> None:
        self.plan, self._recorded, self._journal = planned, recorded, journal
        self.lacked_space = False
        self._files = f"{recorded.folder}/files"
        self._new_files = f"{os.path.dirname(recorded.folder)}/{run.id}/files"
        # The files that are rewritten in place, so that their other names are restored with them.
        self._in_place: set[str] = set()
        self._rewritten_inodes: set[int] = set()
        # These stay for the sake of something that is left alone in them.
        self._needed_folders: set[str] = set()
        for path in planned.left:
            self._keep_folders_of(path)

    def run(self) -> None:
        changes = self.plan.changes
        # Parents come before what is in them.
        paths = sorted(changes, key=lambda path: path.replace("/", "\0"))
        for path in paths:
            self._set_aside(path)
        self._each([path for path in reversed(paths) if path in changes and changes[path].after], self._clear)
        restored = {path: before for path in paths if path in changes and (before := changes[path].before)}
        self._each(restored, self._put_back)
        self._each([path for path in reversed(restored) if _is_locked_folder(restored[path])], self._lock_folder)
        # A file that is back in its place is its own copy, and a link left in the journal would change along with it.
        with Survey() as survey:
            states = (survey.state(path) for path in restored if path in changes)
            keys = {state.key for state in states if state and state.is_file}
        # One that the journal had copied has a new inode, and so another key.
        copied = {old.key for path in restored if path in changes and (old := changes[path].old_content)}
        for folder in (self._files, self._new_files):
            for entry in entries(folder):
                if entry.name in keys or (entry.name in copied and entry.stat(follow_symlinks=False).st_nlink > 1):
                    os.unlink(entry)

    def _each(self, paths: Iterable[str], step: Callable[[str, int, str, Change], None]) -> None:
        for parent, group in groupby(paths, key=lambda path: path.rpartition("/")[0]):
            waiting = [path for path in group if path in self.plan.changes]
            try:
                with _writable_folder(parent) as folder:
                    for path in waiting:
                        try:
                            step(path, folder, path[len(parent) + 1 :], self.plan.changes[path])
                        except OSError as error:
                            self._fail(path, error)
            except OSError as error:
                for path in waiting:
                    self._fail(path, error)

    def _fail(self, path: str, error: OSError) -> None:
        self.lacked_space |= error.errno in _NO_SPACE
        if error.errno == errno.ENOTEMPTY and path in self._needed_folders:
            del self.plan.changes[path]
        else:
            self.plan.leave(path, _REASONS.get(error.errno or 0) or (error.strerror or str(error)).lower())
            self._keep_folders_of(path)

    def _keep_folders_of(self, path: str) -> None:
        while (path := path.rpartition("/")[0]) and path not in self._needed_folders:
            self._needed_folders.add(path)

    def _set_aside(self, path: str) -> None:
        """Puts content that the run only moved into the journal, before its present name goes."""
        change = self.plan.changes.get(path)
        if not change or not (old := change.old_content) or not old.size or self._recorded.kept(old):
            return
        place = self._recorded.moved.get(old.key, path)
        try:
            with _writable_folder(os.path.dirname(place)) as folder:
                _link_or_copy(f"/proc/self/fd/{folder}/{os.path.basename(place)}", f"{self._files}/{old.key}", 0o600)
            if not self._recorded.kept(old):  # A background command may have put anything there, a link too.
                os.unlink(f"{self._files}/{old.key}")
                raise OSError(CHANGED)
        except OSError as error:
            self._fail(path, error)
            self.plan.leave(place, "it was moved from {}, and cannot go back", path)

    def _clear(self, path: str, folder: int, name: str, change: Change) -> None:
        """Keeps what the run left, for undoing this in turn, and removes it unless its like is to take its place."""
        before, after = change
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if not after or not is_same(state_of(status, name, folder), after):
            raise OSError(CHANGED)
        self._journal.before(path, status)
        if after.is_file and not (before and before.key == after.key):
            if before and before.is_file and status.st_ino == before.inode and status.st_nlink > 1:
                self._in_place.add(path)
                self._rewritten_inodes.add(status.st_ino)
            self._journal.keep_now(status, f"/proc/self/fd/{folder}/{name}", in_place=path in self._in_place)
        if not _is_replaced_by_its_like(change):
            (os.rmdir if stat.S_ISDIR(after.mode) else os.unlink)(name, dir_fd=folder)

    def _put_back(self, path: str, folder: int, name: str, change: Change) -> None:
        before, after = change
        if not before:
            return None
        is_there = _is_replaced_by_its_like(change)
        self._check_untouched(folder, name, after if is_there else None)
        if not after:
            self._journal.before(path, None)
        if stat.S_ISLNK(before.mode):
            return os.symlink(before.link, os.fsencode(name), dir_fd=folder)
        if stat.S_ISDIR(before.mode):
            if not is_there:
                os.mkdir(name, before.mode | stat.S_IRWXU, dir_fd=folder)
            return _set_mode(folder, name, before.mode | stat.S_IRWXU)
        if change.old_content:
            self._write(folder, name, before, in_place=path in self._in_place)
        elif not is_there:
            os.mknod(name, before.mode, dir_fd=folder)
        _set_mode(folder, name, before.mode)

    def _check_untouched(self, folder: int, name: str, expected: State | None) -> None:
        """A large undo takes seconds, in which the user may save a file."""
        if not expected:
            if os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False):
                raise OSError(CHANGED)
        elif expected.is_file:
            now = os.stat(name, dir_fd=folder, follow_symlinks=False)
            is_alike = (now.st_size, now.st_mtime_ns) == (expected.size, expected.modified)
            if not is_alike and now.st_ino not in self._rewritten_inodes:
                raise OSError(CHANGED)

    def _write(self, folder: int, name: str, state: State, *, in_place: bool) -> None:
        kept = f"{self._files}/{state.key}"
        if not state.size and not self._recorded.kept(state):
            Path(kept).unlink(missing_ok=True)
            Path(kept).touch()
            os.utime(kept, ns=(state.modified, state.modified))
        if in_place:
            fd = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            with open(fd, "wb") as target, open(kept, "rb") as source:
                if os.fstat(fd).st_ino != state.inode:
                    raise OSError(CHANGED)
                shutil.copyfileobj(source, target)
                target.truncate()
                os.utime(fd, ns=(state.modified, state.modified))
        else:
            # So that it never appears with the journal's mode, even if the undo is cut short.
            if os.lstat(kept).st_nlink == 1:
                os.chmod(kept, stat.S_IMODE(state.mode) | stat.S_IRUSR)
            _link_or_copy(kept, f"/proc/self/fd/{folder}/{name}", stat.S_IMODE(state.mode))

    def _lock_folder(self, path: str, folder: int, name: str, change: Change) -> None:
        if change.before:
            _set_mode(folder, name, change.before.mode)


def _is_locked_folder(state: State) -> bool:
    return stat.S_ISDIR(state.mode) and state.mode & stat.S_IRWXU != stat.S_IRWXU


def _is_replaced_by_its_like(change: Change) -> bool:
    before, after = change
    return bool(before and after and stat.S_IFMT(before.mode) == stat.S_IFMT(after.mode) != stat.S_IFLNK)


def _link_or_copy(source: str, target: str, mode: int) -> None:
    """Replaces `target` in one step. `mode` is for a copy."""
    try:
        return os.link(source, target, follow_symlinks=False)
    except OSError:
        draft = os.path.join(os.path.dirname(target), f".pi-{os.urandom(6).hex()}.tmp")
    try:
        os.link(source, draft, follow_symlinks=False)
    except OSError:
        with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return copy_file(file.fileno(), target, mode)
    try:
        os.rename(draft, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _set_mode(folder: int, name: str, mode: int) -> None:
    fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        if (now := os.fstat(fd).st_mode) != mode and stat.S_IFMT(now) == stat.S_IFMT(mode):
            os.chmod(f"/proc/self/fd/{fd}", stat.S_IMODE(mode))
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
