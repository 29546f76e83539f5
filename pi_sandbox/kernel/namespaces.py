"""The tool jail's private view: read-only mounts, its own loopback, and its own processes. See namespaces(7)."""

import errno
import fcntl
import os
import socket
import struct
from contextlib import suppress

from pi_sandbox.kernel.libc import call
from pi_sandbox.wire.tools import ToolJail

_USER, _MOUNT, _NET, _PID, _IPC = 0x10000000, 0x20000, 0x40000000, 0x20000000, 0x8000000
# The same numbers on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_NOFOLLOW, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x100, 0x1000, 0x8000
_CLONE_TREE, _MOVE_FROM_FD = 1, 4
_READ_ONLY, _NOSUID, _NODEV, _NOEXEC, _RECURSIVE, _PRIVATE = 1, 2, 4, 8, 0x4000, 0x40000
_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 1
SHARED_MEMORY = b"/dev/shm"


def enter() -> None:
    """The next child is the first process of the new namespaces. Raises OSError where the system refuses them."""
    maps = {
        "setgroups": "deny",
        "uid_map": "{0} {0} 1".format(os.geteuid()),
        "gid_map": "{0} {0} 1".format(os.getegid()),
    }
    call("unshare", _USER | _MOUNT | _NET | _PID | _IPC)
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)
    # Some container runtimes let the old mount calls through, but not these.
    tree = _copy(b"/dev/null")
    _make_read_only(tree, b"")
    os.close(tree)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))


def mount_all(jail: ToolJail) -> None:
    """Everything becomes read-only but the writable folders. A mount point cannot be moved or removed."""
    trees = [(path, _copy(path)) for path in sorted(jail.writable) if os.path.exists(path)]
    _make_read_only(_AT_FDCWD, b"/")
    for path, tree in trees:
        _attach(tree, path)
    protected = set(jail.protected)
    for path in sorted(protected.union(jail.pinned).difference(jail.writable)):
        if is_mountable(path):
            tree = _copy(path)
            if path in protected:
                _make_read_only(tree, b"")
            _attach(tree, path)
    call("mount", b"devpts", b"/dev/pts", b"devpts", _NOSUID | _NOEXEC, b"newinstance,ptmxmode=0666")
    if has_private_memory(jail):
        call("mount", b"tmpfs", SHARED_MEMORY, b"tmpfs", _NOSUID | _NODEV, b"mode=1777")
    try:
        call("mount", b"proc", b"/proc", b"proc", _READ_ONLY | _NOSUID | _NODEV | _NOEXEC, None)
    except OSError as error:
        # Refused where a container masks part of /proc. Landlock still keeps others' memory and variables unread.
        if error.errno != errno.EPERM:
            raise


def is_mountable(path: str | bytes) -> bool:
    """The others are left to the host's watch."""
    return os.path.exists(path) and not os.path.islink(path)


def has_private_memory(jail: ToolJail) -> bool:
    """Whether the jail gets a /dev/shm of its own. That would hide anything it needs from the real one."""
    needed = (os.getcwdb(), *jail.writable, *jail.hidden)
    with suppress(OSError):
        if jail.namespaces and os.path.realpath(SHARED_MEMORY, strict=True) == SHARED_MEMORY:
            return not any(path.startswith(SHARED_MEMORY + b"/") for path in needed)
    return False


def _copy(path: bytes) -> int:
    return call("syscall", _OPEN_TREE, _AT_FDCWD, path, _CLONE_TREE | _AT_RECURSIVE | _AT_NOFOLLOW | os.O_CLOEXEC)


def _make_read_only(fd: int, path: bytes) -> None:
    attributes = struct.pack("QQQQ", _READ_ONLY, 0, 0, 0)
    call("syscall", _MOUNT_SETATTR, fd, path, _AT_RECURSIVE | _AT_EMPTY_PATH, attributes, len(attributes))


def _attach(tree: int, path: bytes) -> None:
    call("syscall", _MOVE_MOUNT, tree, b"", _AT_FDCWD, path, _MOVE_FROM_FD)
    os.close(tree)
