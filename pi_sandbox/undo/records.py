"""The journal's format, version 1.

A run is a folder. It holds `files/`, the content that the run destroyed, and a log for each gate that took part.
An undo adds the marks `undoing` and `undone`, which hold the number of paths that the run had touched by then.
A log starts with eight bytes that count the space used. Then come records, each a four-byte length and msgpack.
"""

import errno
import os
import stat
from collections.abc import Iterator

from msgspec import DecodeError, Struct, msgpack

from pi_sandbox.wire.gate import Run

VERSION = 1
USED_BYTES = 8


class State(Struct, array_like=True, frozen=True, gc=False):
    """What is at a path. None stands for nothing."""

    mode: int
    inode: int
    size: int
    modified: int
    link: bytes = b""

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def key(self) -> str:
        """Names a file's content, wherever the file has been moved."""
        return f"{self.inode}-{self.size}-{self.modified}"


# For a path that could not be looked at. It matches nothing.
UNKNOWN = State(0, 0, 0, 0)


class Header(Struct, array_like=True, tag=0):
    version: int
    run: Run


class Before(Struct, array_like=True, tag=1, gc=False):
    """Written before the first change of a path since it was last sealed."""

    time: int
    path: bytes
    state: State | None


class Seal(Struct, array_like=True, tag=2):
    """Written once the run is done with some paths, for now: what they have become."""

    time: int
    states: dict[bytes, State | None]
    # Tracked files and folders that git obeys.
    reviewed: list[bytes]


Record = Header | Before | Seal
_DECODER = msgpack.Decoder(Record)


def pack(record: Record) -> bytes:
    data = msgpack.encode(record)
    return len(data).to_bytes(4) + data


def unpack(log: bytes, position: int = USED_BYTES) -> Iterator[tuple[Record, int]]:
    """Each record, and where it ends. One that a crash or a full disk has torn ends the log."""
    view = memoryview(log)
    while (end := position + 4 + int.from_bytes(log[position : position + 4])) <= len(log):
        try:
            yield _DECODER.decode(view[position + 4 : end]), end
        except DecodeError:
            return
        position = end


def state_of(status: os.stat_result, path: str | bytes, folder: int | None = None) -> State:
    link = os.readlink(os.fsencode(path), dir_fd=folder) if stat.S_ISLNK(status.st_mode) else b""
    return State(status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, link)


def is_same(one: State | None, other: State | None) -> bool:
    """Whether nobody has changed it. The inode is left out, since undoing a later run may have replaced it."""
    if not one or not other:
        return one is other
    if stat.S_ISREG(one.mode):
        return (one.mode, one.size, one.modified) == (other.mode, other.size, other.modified)
    return one.mode == other.mode != 0 and one.link == other.link


def open_folder(path: str) -> int:
    """The folder at this real path. Raises OSError if a link has taken a place on it."""
    fd = os.open(path or "/", os.O_PATH | os.O_DIRECTORY)
    if os.readlink(f"/proc/self/fd/{fd}") != (path or "/"):
        os.close(fd)
        raise OSError(errno.ENOTDIR, "a folder on the way has become a link", path)
    return fd


class Survey:
    """Looks at many paths, following no link. Those of one folder should come together."""

    def __init__(self) -> None:
        self._folder: str | None = None
        self._fd: int | None = None
        self._if_closed: State | None = None

    def __enter__(self) -> "Survey":
        return self

    def __exit__(self, *_: object) -> None:
        if self._fd is not None:
            os.close(self._fd)
        self._fd = None

    def state(self, path: str) -> State | None:
        folder, _, name = path.rpartition("/")
        if folder != self._folder:
            self.__exit__()
            self._folder = folder
            try:
                self._fd = open_folder(folder)
            except OSError as error:
                self._if_closed = None if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP) else UNKNOWN
        if self._fd is None:
            return self._if_closed
        try:
            return state_of(os.stat(name, dir_fd=self._fd, follow_symlinks=False), name, self._fd)
        except FileNotFoundError:
            return None
        except OSError:
            return UNKNOWN
