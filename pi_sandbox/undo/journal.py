"""Keeps what a path held before a run changed it.

Content is kept only when it is about to be lost: by a hard link if its name is going, by a clone or a copy if it is
changed in place. A file that is merely moved is its own copy. Nothing here raises: a change that cannot be recorded
still goes ahead, or a full disk could not even be cleared.
"""

import fcntl
import os
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress

from pi_sandbox.kernel.paths import entries
from pi_sandbox.undo import records
from pi_sandbox.undo.records import Before, Header, Seal, State, Survey, is_same, state_of
from pi_sandbox.wire.gate import Run

MAX_RUN_BYTES = 2 << 30
# The journal leaves this much of its disk free, or a twentieth of a small one.
_RESERVE_BYTES = 1 << 30
# A larger copy is made in a thread of its own.
_QUICK_BYTES = 2 << 20
_MAX_NAMES = 16
_FICLONE = 0x40049409


class Journal:
    def __init__(self, folder: str, on_failure: Callable[[str], None], max_bytes: int = MAX_RUN_BYTES) -> None:
        self._folder, self._on_failure, self._max_bytes = folder, on_failure, max_bytes
        self._log: _Log | None = None
        self._run: Run | None = None
        # The paths changed since the last seal, and what the seals have found.
        self._touched: dict[str, None] = {}
        self._sealed: dict[str, State | None] = {}
        self._names: dict[int, set[str]] = {}
        # By key: content that the run found here, and how it is being kept.
        self._wanted: set[str] = set()
        self._linked: set[str] = set()
        self._copying: dict[str, Future[None]] = {}

    def begin(self, run: Run | None) -> None:
        """After `seal`. With None nothing is recorded."""
        if self._log:
            os.close(self._log.fd)
        self._run, self._log = run, None
        self._sealed, self._names, self._wanted, self._linked, self._copying = {}, {}, set(), set(), {}

    def before(self, path: str, status: os.stat_result | None) -> None:
        if status and status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
            # Its other names change with it.
            for alias in self._names.get(status.st_ino, ()):
                with suppress(OSError):
                    self._record(alias, os.lstat(alias))
            self.note_name(path, status)
        self._record(path, status)

    def note_name(self, path: str, status: os.stat_result) -> None:
        """`path` is, or is about to be, one of several names of this file."""
        if len(names := self._names.setdefault(status.st_ino, set())) < _MAX_NAMES:
            names.add(path)

    def _record(self, path: str, status: os.stat_result | None) -> None:
        if path in self._touched or not self._run:
            return
        self._touched[path] = None
        try:
            state = status and state_of(status, path)
            if state and stat.S_ISREG(state.mode) and not is_same(state, self._sealed.get(path)):
                self._wanted.add(state.key)
            self._log = self._log or _Log(self._folder, self._run)
            self._log.write(Before(time.time_ns(), path.encode(errors="surrogateescape"), state))
        except OSError as error:
            self._give_up(error)

    def before_move(self, old: str, new: str) -> None:
        """For all that is in two folders, which are about to take each other's place. One may not exist."""
        found = [(root, rest, status) for root in (old, new) if self._run for rest, status in walk(root)]
        for root, rest, status in found:
            self.before(root + rest, status)
        for root, rest, _ in found:
            self.before((new if root == old else old) + rest, None)

    def keep(self, status: os.stat_result, source: str, *, in_place: bool) -> Future[None] | None:
        """Follows `before`. If it gives a future, the change has to wait for that."""
        log = self._log
        if not log or not (self._wanted or self._linked or self._copying):
            return None
        key = State(0, status.st_ino, status.st_size, status.st_mtime_ns).key
        if copy := self._copying.get(key):
            return None if copy.done() else copy
        if key in self._wanted:
            self._wanted.remove(key)
            if not log.reserve(status.st_size, self._max_bytes):
                return None
            if not in_place:
                with suppress(OSError):
                    os.link(source, f"{log.folder}/files/{key}")
                    self._linked.add(key)
                    return None
        elif in_place and key in self._linked:
            # The file has another name, by which our link would change too.
            self._linked.remove(key)
        else:
            return None
        return self._copy(key, source, f"{log.folder}/files/{key}", status.st_size)

    def keep_now(self, status: os.stat_result, source: str, *, in_place: bool) -> None:
        """As `keep`, for content that must not be lost. Raises OSError."""
        if copy := self.keep(status, source, in_place=in_place):
            copy.result()
        key = State(0, status.st_ino, status.st_size, status.st_mtime_ns).key
        if status.st_size and not (self._log and os.path.exists(f"{self._log.folder}/files/{key}")):
            raise OSError("there is no room to keep what it holds now")

    def _copy(self, key: str, source: str, target: str, size: int) -> Future[None] | None:
        def work(fd: int) -> None:
            with suppress(OSError):
                copy_file(fd, target)
            os.close(fd)
            done.set_result(None)

        done: Future[None] = Future()
        try:
            fd = os.open(source, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return None
        if size <= _QUICK_BYTES:
            work(fd)
            return None
        self._copying[key] = done
        threading.Thread(target=work, args=[fd], daemon=True).start()
        return done

    def seal(self, reviewed: Iterable[str] = ()) -> None:
        touched, self._touched = self._touched, {}
        if touched and self._log:
            with Survey() as survey:
                states = {path: survey.state(path) for path in touched}
            self._sealed |= states
            found = {os.fsencode(path): state for path, state in states.items() if state}
            try:
                self._log.write(Seal(time.time_ns(), found, list(map(os.fsencode, reviewed))))
                os.pwrite(self._log.fd, self._log.used.to_bytes(records.USED_BYTES), 0)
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
        self.used = os.write(self.fd, bytes(records.USED_BYTES))
        self.write(Header(records.VERSION, run))

    def write(self, record: records.Record) -> None:
        data = records.pack(record)
        if os.write(self.fd, data) < len(data):
            raise OSError("the disk is full")
        self.used += len(data)

    def reserve(self, size: int, most: int) -> bool:
        disk = os.fstatvfs(self.fd)
        spare = disk.f_bavail * disk.f_frsize - min(_RESERVE_BYTES, disk.f_blocks * disk.f_frsize // 20)
        size = max(size, 4096)
        fits = size <= min(spare, most - self.used)
        self.used += size * fits
        return fits


def copy_file(source: int, target: str) -> None:
    """With the source's times, and whole or not at all. Raises OSError."""
    draft = os.path.join(os.path.dirname(target), f".pi-{os.urandom(6).hex()}.tmp")
    fd, status = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), os.fstat(source)
    try:
        os.fchmod(fd, 0o600)
        try:
            fcntl.ioctl(fd, _FICLONE, source)
        except OSError:
            copied = 0
            while copied < status.st_size and (sent := os.sendfile(fd, source, copied, status.st_size - copied)):
                copied += sent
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
