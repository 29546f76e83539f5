"""A jail's private view: its own processes, terminals, shared memory and loopback. See namespaces(7)."""

import errno
import fcntl
import os
import socket
import struct

from pi_sandbox.kernel.libc import call
from pi_sandbox.kernel.spec import Spec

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
    call("unshare", _USER | _MOUNT | _PID | _IPC)
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)


def mount_all(spec: Spec) -> None:
    """In that first process. Raises OSError."""
    if spec.writable_mounts:
        _mount_read_only(spec)
    call("mount", b"devpts", b"/dev/pts", b"devpts", _NOSUID | _NOEXEC, b"newinstance,ptmxmode=0666")
    if _has_private_memory(spec):
        call("mount", b"tmpfs", SHARED_MEMORY, b"tmpfs", _NOSUID | _NODEV, b"mode=1777")
    try:
        call("mount", b"proc", b"/proc", b"proc", _NOSUID | _NODEV | _NOEXEC, None)
    except OSError as error:
        # Refused where a container masks part of /proc. A gate could then not find its callers there.
        if error.errno != errno.EPERM or spec.gated:
            raise


def leave_network() -> None:
    """From here on this process has a loopback of its own and nothing else. Its gate keeps the real network."""
    call("unshare", _NET)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))


def _has_private_memory(spec: Spec) -> bool:
    """Only where the jail is granted the whole folder, since the mount hides what is in the real one."""
    granted = [path for path, _ in spec.rules if (path + b"/").startswith(SHARED_MEMORY + b"/")]
    return set(granted) == {SHARED_MEMORY} and os.path.isdir(SHARED_MEMORY) and not os.path.islink(SHARED_MEMORY)


def _mount_read_only(spec: Spec) -> None:
    trees = [(path, _copy(path)) for path in sorted(spec.writable_mounts) if os.path.exists(path)]
    _make_read_only(_AT_FDCWD, b"/")
    for path, tree in trees:
        _attach(tree, path)
    for path in sorted(spec.read_only_mounts):
        if os.path.exists(path) and not os.path.islink(path):
            tree = _copy(path)
            _make_read_only(tree, b"")
            _attach(tree, path)


def _copy(path: bytes) -> int:
    return call("syscall", _OPEN_TREE, _AT_FDCWD, path, _CLONE_TREE | _AT_RECURSIVE | _AT_NOFOLLOW | os.O_CLOEXEC)


def _make_read_only(fd: int, path: bytes) -> None:
    attributes = struct.pack("QQQQ", _READ_ONLY, 0, 0, 0)
    call("syscall", _MOUNT_SETATTR, fd, path, _AT_RECURSIVE | _AT_EMPTY_PATH, attributes, len(attributes))


def _attach(tree: int, path: bytes) -> None:
    call("syscall", _MOVE_MOUNT, tree, b"", _AT_FDCWD, path, _MOVE_FROM_FD)
    os.close(tree)
