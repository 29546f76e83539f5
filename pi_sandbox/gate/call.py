"""One trapped call: its arguments, copied once, and where its paths really lead.

A path is only ever used to open a descriptor. The kernel says where that is, and all that follows acts on it.
"""

import errno
import os
from collections.abc import Awaitable, Callable
from functools import cache

from msgspec import Struct

from pi_sandbox.kernel.notify import Listener

AT_FDCWD = -100
# As a handler's result: let the kernel make the call, under the caller's own Landlock rules.
PROCEED = None

# Names that mean the caller's own, and would mean the gate's if it opened them.
_OWN = {
    "/proc/self/": "",
    "/proc/thread-self/": "",
    "/dev/fd/": "fd/",
    "/dev/stdin": "fd/0",
    "/dev/stdout": "fd/1",
    "/dev/stderr": "fd/2",
}
_OWN_PREFIXES = tuple(_OWN)


class Unresolved(OSError):
    """An argument leads nowhere."""


class Wait(Exception):
    """The call cannot be decided yet. Other calls go on, and it is handled afresh once `until` has returned."""

    def __init__(self, until: Callable[[], Awaitable[object]]) -> None:
        self.until = until


class Handover(Struct, gc=False):
    """As a handler's result: the caller gets this descriptor, which the gate then closes."""

    fd: int
    flags: int
    number: int | None = None


Result = int | Handover | None


class Entry(Struct, gc=False):
    """A name in an open folder. It need not exist."""

    fd: int
    # The folder's real path, which is empty for the root.
    folder: str
    name: str
    # The name with any slashes after it, which the kernel checks.
    spelling: str

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def handle(self) -> str:
        return f"/proc/self/fd/{self.fd}/{self.name}"

    def status(self) -> os.stat_result | None:
        try:
            return os.stat(self.name, dir_fd=self.fd, follow_symlinks=False)
        except FileNotFoundError:
            return None


class Target(Struct, gc=False):
    """An open file, folder or link. `handle` reaches that very inode."""

    handle: str
    path: str
    status: os.stat_result

    def link_text(self) -> str:
        return os.readlink("", dir_fd=int(os.path.basename(self.handle)))


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def signed(word: int) -> int:
    """An `int` argument. The kernel ignores the register's upper half."""
    return (word & 0x7FFFFFFF) - (word & 0x80000000)


@cache
def _own_descriptors() -> int:
    return os.open("/proc/self/fd", os.O_PATH | os.O_DIRECTORY)


def _real_path(fd: int) -> str:
    return os.readlink(str(fd), dir_fd=_own_descriptors())


class Call:
    __slots__ = ("_folder", "_listener", "_opened", "id", "texts", "thread")

    def __init__(self, call_id: int, thread: int, listener: Listener) -> None:
        # Landlock lets the gate into no process outside the jail, so a reused thread id can do no harm.
        self.id, self.thread, self._listener = call_id, thread, listener
        self._opened: list[int] = []
        # The folder of the last entry: how it was named, its descriptor and its real path.
        self._folder: tuple[object, int, str] | None = None
        # The paths read, by address. Kept only where a signal can interrupt the call.
        self.texts: dict[int, str] = {}

    def close(self) -> None:
        for fd in self._opened:
            os.close(fd)

    def text(self, address: int) -> str:
        try:
            text = self._listener.memory.text(self.thread, address)
        except OSError as error:
            raise Unresolved(error.errno, error.strerror) from None
        if self._listener.is_interruptible:
            self._check_waiting()
            self.texts[address] = text
        return text

    def data(self, address: int, size: int) -> bytes:
        data = self._listener.memory.read(self.thread, address, size) if size else b""
        if self._listener.is_interruptible:
            self._check_waiting()
        return data

    def umask(self) -> int:
        with open(f"/proc/{self.thread}/status", "rb", buffering=0) as status:
            digits = status.read(200).partition(b"\nUmask:\t")[2][:4]
        if not digits:  # The caller has just been killed.
            raise failure(errno.ESRCH)
        return int(digits, 8)

    def entry(self, base: int, path: str) -> Entry:
        """The last name of `path`, which starts from the caller's descriptor `base`."""
        folder, slash, name = (bare := path.rstrip("/")).rpartition("/")
        if name in ("", ".", ".."):
            raise Unresolved(errno.ENOENT, "no name can be changed here")
        # Most renames stay in one folder.
        if not self._folder or self._folder[0] != (base, folder, slash):
            fd = self._open(base, folder + slash, os.O_DIRECTORY)
            self._folder = (base, folder, slash), fd, _real_path(fd).rstrip("/")
        return Entry(self._folder[1], self._folder[2], name, name + path[len(bare) :])

    def target(self, base: int, path: str | None, *, follow: bool = True) -> Target:
        """What `path` leads to, or with None the descriptor `base` itself."""
        if path == "":
            raise Unresolved(errno.ENOENT, "the path is empty")
        fd = self._open(base, path or "", 0 if follow or path is None else os.O_NOFOLLOW)
        return Target(f"/proc/self/fd/{fd}", _real_path(fd), os.fstat(fd))

    def _check_waiting(self) -> None:
        """A caller that a signal has let go on may have put something else in its memory."""
        if not self._listener.is_waiting(self.id):
            raise Unresolved(errno.EINTR, "the call was interrupted")

    def _open(self, base: int, path: str, flags: int) -> int:
        start = None
        if not path.startswith("/"):
            base = signed(base)
            start = f"/proc/{self.thread}/cwd" if base == AT_FDCWD else f"/proc/{self.thread}/fd/{base}"
            path = f"{start}/{path}" if path else start
        elif path.startswith(_OWN_PREFIXES):
            prefix = next(prefix for prefix in _OWN if path.startswith(prefix))
            path = f"/proc/{self.thread}/{_OWN[prefix]}{path[len(prefix) :]}"
        try:
            fd = os.open(path, os.O_PATH | flags)
        except OSError as error:
            raise Unresolved(errno.EBADF if start and not os.path.lexists(start) else error.errno, path) from None
        self._opened.append(fd)
        return fd
