"""Landlock: which files a process may open. See landlock(7)."""

import errno
import os
import stat
import struct
from collections.abc import Iterable

from pi_sandbox.kernel import paths
from pi_sandbox.kernel.libc import JailError, call

# The same numbers on every architecture.
_OPENAT2, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 437, 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_AT_FDCWD, _RESOLVE_NO_SYMLINKS = -100, 4

# The first version of Landlock to have each feature.
REFER_ABI, TRUNCATE_ABI, TCP_ABI, IOCTL_ABI, SCOPE_ABI, UNIX_ABI = 2, 3, 4, 5, 6, 9
_LATER_RIGHTS = {
    paths.REFER: REFER_ABI,
    paths.TRUNCATE: TRUNCATE_ABI,
    paths.IOCTL_DEVICE: IOCTL_ABI,
    paths.RESOLVE_UNIX: UNIX_ABI,
}
_FIRST_RIGHTS = paths.REFER - 1
_FILE_RIGHTS = (
    paths.EXECUTE | paths.WRITE_FILE | paths.READ_FILE | paths.TRUNCATE | paths.IOCTL_DEVICE | paths.RESOLVE_UNIX
)
_BIND_AND_CONNECT_TCP = _ABSTRACT_SOCKETS_AND_SIGNALS = 0b11


def kernel_abi() -> int:
    """The kernel's version of Landlock, or 0 when it has none or a container hides it."""
    try:
        return call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def restrict(rules: Iterable[paths.Rule], abi: int, *, allow_tcp: bool = False) -> None:
    """Deny this thread and its children all that version `abi` can deny, but for `rules`.

    The caller makes up for what that version lacks, and has called `drop_privileges`.
    """
    if abi < 1:
        raise JailError("this kernel has no Landlock")
    handled = _FIRST_RIGHTS | sum(right for right, since in _LATER_RIGHTS.items() if abi >= since)
    network = _BIND_AND_CONNECT_TCP if abi >= TCP_ABI and not allow_tcp else 0
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= SCOPE_ABI else 0
    attributes = struct.pack("QQQ", handled, network, scopes)
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for path, rights in rules:
            _add(ruleset, path, rights & handled)
        call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _open_without_links(path: bytes) -> int:
    how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    try:
        return call("syscall", _OPENAT2, _AT_FDCWD, path, how, len(how))
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
    # The tools' jail has no openat2, and `pi-sandbox check` starts a worker inside it.
    target = os.open("/" if path.startswith(b"/") else ".", os.O_PATH)
    for part in filter(None, path.split(b"/")):
        try:
            inner = os.open(part, os.O_PATH | os.O_NOFOLLOW, dir_fd=target)
        finally:
            os.close(target)
        target = inner
        if stat.S_ISLNK(os.fstat(target).st_mode):
            os.close(target)
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    return target


def _add(ruleset: int, path: bytes, rights: int) -> None:
    try:
        target = _open_without_links(path)
    except OSError as error:
        # Gone, out of reach, or swapped for a symlink since it was checked: it stays denied.
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP):
            return
        raise
    try:
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= _FILE_RIGHTS
        if rights:
            call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, target), 0)
    finally:
        os.close(target)
