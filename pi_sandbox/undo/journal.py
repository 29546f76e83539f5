"""Keeps what a path held before a run changed it.

Content is kept only when it is about to be lost: by a hard link if its name is going, by a clone or a copy if it is
changed in place. A file that is merely moved is its own copy. Nothing here raises: a change that cannot be recorded
still goes ahead, or a full disk could not even be cleared.
"""

import errno
import fcntl
import os
import stat
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress

from pi_sandbox.kernel.paths import entries
from pi_sandbox.undo import records
from pi_sandbox.undo.records import Before, Header, Seal, State, Survey, is_same, open_folder, state_of
from pi_sandbox.undo.writers import Held, held_files
from pi_sandbox.wire.gate import Run

MAX_RUN_BYTES = 2 << 30
# The journal leaves this much of its disk free, or a twentieth of a small one.
_RESERVE_BYTES = 1 << 30
# What people write is small. Such files have some room past both limits, so that build products cannot crowd them out.
SMALL_BYTES, _EXTRA_BYTES = 1 << 20, 256 << 20
# A larger copy is made in a thread of its own.
_QUICK_BYTES = 2 << 20
_MAX_NAMES = 16
_FICLONE = 0x40049409
# The coarsest step of any file system's clock.
_TICK_NS = 2_000_000_000


class Journal:
    def __init__(self, folder: str, on_failure: Callable[[str], None], max_bytes: int | None = MAX_RUN_BYTES) -> None:
        """With no `max_bytes`, content is kept for as long as the disk takes it."""
        self._folder, self._on_failure, self._max_bytes = folder, on_failure, max_bytes
        self._log: _Log | None = None
        self._run: Run | None = None
        # The paths that are not sealed, each with the last checkpoint before its latest change.
        self._touched: dict[str, int] = {}
        self._checkpoints = 0
        # Those of them that were last found open for writing, as they were then.
        self._held: dict[str, State] = {}
        # What the seals have found.
        self._sealed: dict[str, State | None] = {}
        # By inode: the known names of files that have several.
        self._names: dict[int, set[str]] = {}
        # By key: content that the run found here and has not harmed yet, or that is kept by a link, or by a copy.
        self._wanted: set[str] = set()
        self._linked: set[str] = set()
        self._copying: dict[str, Future[None]] = {}
        # By key: such content that may have been changed in place, and its change time if any write would move that.
        self._opened: dict[str, int | None] = {}

    def begin(self, run: Run | None) -> None:
        """After `seal`. With None nothing is recorded."""
        if self._log:
            os.close(self._log.fd)
        self._run, self._log, self._opened, self._touched, self._held = run, None, {}, {}, {}
        self._sealed, self._names, self._wanted, self._linked, self._copying = {}, {}, set(), set(), {}

    def before(self, path: str, status: os.stat_result | None) -> None:
        if status and status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
            # Its other names change with it.
            for alias in self._names.get(status.st_ino, ()):
                with suppress(OSError):
                    os.close(open_folder(os.path.dirname(alias)))  # A link may have taken its folder's place.
                    self._record(alias, os.lstat(alias))
            self.note_name(path, status)
        self._record(path, status)

    def note_name(self, path: str, status: os.stat_result) -> None:
        """`path` is, or is about to be, one of several names of this file."""
        if len(names := self._names.setdefault(status.st_ino, set())) < _MAX_NAMES:
            names.add(path)

    def _record(self, path: str, status: os.stat_result | None) -> None:
        if not self._run:
            return
        if (held := self._held.get(path)) and not (status and status.st_ino == held.inode):
            self._write_seal({path: held}, ())  # As in `_seal`.
        self._held.pop(path, None)
        is_recorded = path in self._touched
        self._touched[path] = self._checkpoints
        if is_recorded or not self._run:
            return
        try:
            state = status and state_of(status, path)
            if state and state.is_file and not is_same(state, self._sealed.get(path)):
                self._wanted.add(state.key)
            self._log = self._log or _Log(self._folder, self._run)
            self._log.write(Before(time.time_ns(), os.fsencode(path), state))
        except OSError as error:
            self._give_up(error)

    def before_move(self, old: str, new: str) -> None:
        """For all that is in two folders, which are about to take each other's place. One may not exist."""
        found = [(root, rest, status) for root in (old, new) if self._run for rest, status in walk(root)]
        for root, rest, status in found:
            self.before(root + rest, status)
        for root, rest, status in found:
            self.before(path := (new if root == old else old) + rest, None)
            if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
                self.note_name(path, status)

    def keep(self, status: os.stat_result, source: str, *, in_place: bool) -> Future[None] | None:
        """Follows `before`. If it gives a future, the change has to wait for that."""
        log = self._log
        if not log or not (self._wanted or self._linked or self._copying):
            return None
        key = State(0, status.st_ino, status.st_size, status.st_mtime_ns).key
        if copy := self._copying.get(key):
            return None if copy.done() else copy
        if in_place and (key in self._wanted or key in self._linked):
            self._opened[key] = status.st_ctime_ns if status.st_ctime_ns < time.time_ns() - _TICK_NS else None
        if key in self._wanted:
            self._wanted.remove(key)
            if not log.reserve(status.st_size, self._max_bytes):
                return None
            if not in_place:
                with suppress(OSError):
                    os.link(source, f"{log.folder}/files/{key}", follow_symlinks=False)
                    self._linked.add(key)
                    return None
        elif in_place and key in self._linked:
            # The file has another name, by which our link would change too.
            self._linked.remove(key)
        else:
            return None
        return self._copy(key, source, f"{log.folder}/files/{key}", status)

    def keep_now(self, status: os.stat_result, source: str, *, in_place: bool) -> None:
        """As `keep`, for content that must not be lost. Raises OSError."""
        if copy := self.keep(status, source, in_place=in_place):
            copy.result()
        key = State(0, status.st_ino, status.st_size, status.st_mtime_ns).key
        if status.st_size and not (self._log and os.path.exists(f"{self._log.folder}/files/{key}")):
            raise OSError(errno.ENOSPC, "there is no room to keep what it holds now")

    def _copy(self, key: str, source: str, target: str, status: os.stat_result) -> Future[None] | None:
        def work(fd: int) -> None:
            with suppress(OSError):
                if os.path.samestat(os.fstat(fd), status):  # During an undo, a link may have taken its place.
                    copy_file(fd, target)
            os.close(fd)
            done.set_result(None)

        done: Future[None] = Future()
        try:
            fd = os.open(source, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return None
        if status.st_size <= _QUICK_BYTES:
            work(fd)
            return None
        self._copying[key] = done
        threading.Thread(target=work, args=[fd], daemon=True).start()
        return done

    def checkpoint(self) -> list[str]:
        """While a command runs: the paths that it has left alone since the last checkpoint, for `seal_quiet`."""
        self._checkpoints += 1
        return self._quiet(self._touched)

    def seal_quiet(self, paths: list[str], held: Held, reviewed: Collection[str]) -> None:
        """Seals those that it is done with. An edit by the user then does not pass for its work."""
        self._seal(self._quiet(paths), held, reviewed)

    def _quiet(self, paths: Iterable[str]) -> list[str]:
        """Those that are unsealed, and have not been changed since the checkpoint before the latest."""
        touched, recent = self._touched, self._checkpoints - 1
        return [path for path in paths if touched.get(path, recent) < recent]

    def settle(self, reviewed: Collection[str], *, is_running: bool) -> bool:
        """Once the commands have ended. Gives whether a background one has a file open that is left to seal later.

        After the run that is not for long, or what the user does through a server would pass for the run's work.
        """
        if not is_running:
            self._seal(self._quiet(self._touched), Held(), reviewed)
        if self._touched:
            self._seal(list(self._touched), held_files() or Held(), reviewed)
        return bool(self._touched)

    def seal(self, reviewed: Collection[str] = ()) -> None:
        self._seal(list(self._touched), Held(), reviewed)

    def _seal(self, paths: list[str], held: Held, reviewed: Collection[str]) -> None:
        if not self._log:
            return
        states = {}
        with Survey() as survey:
            for path in paths:
                state, was_held = survey.state(path), self._held.pop(path, None)
                if was_held and not (state and state.inode == was_held.inode):
                    state = was_held  # Not through this gate, so it may be the user who has replaced or removed it.
                elif state and state.is_file:
                    if held.has(path, state.inode):
                        self._held[path] = state
                        continue
                    if self._opened and state.key in self._opened:
                        _show_change(path, state, self._opened[state.key], f"{self._log.folder}/files/{state.key}")
                        state = survey.state(path)
                states[path] = state
        self._write_seal(states, reviewed)

    def _write_seal(self, states: dict[str, State | None], reviewed: Collection[str]) -> None:
        self._sealed |= states
        for path in states:
            del self._touched[path]
        try:
            if states and self._log:
                self._log.seal({os.fsencode(path): state for path, state in states.items()}, reviewed)
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self.begin(None)
        self._on_failure(error.strerror or str(error))


class _Log:
    def __init__(self, journal: str, run: Run) -> None:
        self.folder = f"{journal}/{run.id}"
        # The umask is that of the command.
        for folder in (self.folder, f"{self.folder}/files"):
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
                os.chmod(folder, 0o700)
        self.fd = os.open(f"{self.folder}/{os.urandom(4).hex()}.log", os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(self.fd, 0o600)
        with suppress(OSError):  # Tells the host that this log is still being written.
            fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.used = os.write(self.fd, bytes(records.USED_BYTES))
        self._extra = 0
        self._reviewed: set[str] = set()
        self.write(Header(records.VERSION, run))

    def write(self, record: records.Record) -> None:
        data = records.pack(record)
        if os.write(self.fd, data) < len(data):
            raise OSError("the disk is full")
        self.used += len(data)

    def seal(self, states: dict[bytes, State | None], reviewed: Collection[str]) -> None:
        """`reviewed` only grows, and readers add up what the seals name."""
        new = set(reviewed) - self._reviewed if len(reviewed) > len(self._reviewed) else set()
        self._reviewed |= new
        self.write(Seal(time.time_ns(), states, list(map(os.fsencode, new))))
        os.pwrite(self.fd, self.used.to_bytes(records.USED_BYTES), 0)

    def reserve(self, size: int, most: int | None) -> bool:
        size = max(size, 4096)
        if most is not None:
            disk = os.fstatvfs(self.fd)
            free, total = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
            if size > min(free - min(_RESERVE_BYTES, total // 20), most - self.used):
                if size > SMALL_BYTES or self._extra + size > min(_EXTRA_BYTES, most, free // 4):
                    return False
                self._extra += size
        self.used += size
        return True


def _show_change(path: str, state: State, changed: int | None, copy: str) -> None:
    """Content is known by its size and time. If a command has changed it and put those back, the time is moved on."""
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, folder := open_folder(os.path.dirname(path)))
        stack.callback(os.close, fd := os.open(os.path.basename(path), os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))
        status, handle = os.fstat(fd), f"/proc/self/fd/{fd}"
        if status.st_ino == state.inode and status.st_ctime_ns != changed and not _have_same_bytes(handle, copy):
            for step in (1, _TICK_NS):
                if os.fstat(fd).st_mtime_ns == state.modified:
                    os.utime(handle, ns=(status.st_atime_ns, state.modified + step))


def _have_same_bytes(path: str, other: str) -> bool:
    with suppress(OSError), open(path, "rb") as one, open(other, "rb") as two:
        while (piece := one.read(SMALL_BYTES)) == two.read(SMALL_BYTES):
            if not piece:
                return True
    return False


def copy_file(source: int, target: str, mode: int = 0o600) -> None:
    """With the source's times, and whole or not at all. Raises OSError."""
    draft = os.path.join(os.path.dirname(target), f".pi-{os.urandom(6).hex()}.tmp")
    fd, status = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), os.fstat(source)
    try:
        try:
            fcntl.ioctl(fd, _FICLONE, source)
        except OSError:
            copied = 0
            while copied < status.st_size and (sent := os.sendfile(fd, source, copied, status.st_size - copied)):
                copied += sent
        os.fchmod(fd, mode)
        os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.rename(draft, target)
    except OSError:
        os.unlink(draft)
        raise
    finally:
        os.close(fd)


def walk(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """Each path beneath `root`, with `root` cut off."""
    folders = [root] if os.path.isdir(root) and not os.path.islink(root) else []
    while folders:
        for entry in entries(folders.pop()):
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                folders += [entry.path] * stat.S_ISDIR(status.st_mode)
                yield entry.path[len(root) :], status
