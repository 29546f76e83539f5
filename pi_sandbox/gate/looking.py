"""Looks at files that a hostile job can arrange.

A job can close its own folders and open them again later. So what they hide is an error here, and never "absent".
"""

import errno
import os
import stat

from pi_sandbox.kernel.paths import entries

MAX_BYTES = 1 << 20
# As many as the kernel follows in one path.
MAX_LINKS = 40


def exists(path: str) -> bool:
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:
        # Another user's folder stays closed, to the user's git too.
        folder = os.path.dirname(path)
        while not os.path.lexists(folder):
            folder = os.path.dirname(folder)
        if os.path.islink(folder) or os.stat(folder).st_uid == os.geteuid():
            raise
        return False
    return True


def read(path: str) -> bytes:
    """Empty unless a regular file is there. One byte past MAX_BYTES says that it is longer."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            return file.read(MAX_BYTES + 1) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except PermissionError:
        # It may also be another user's, or outside our own jail.
        if exists(real := follow(path)[0]) and os.stat(real).st_uid == os.geteuid() and not os.access(real, os.R_OK):
            raise
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENXIO):
            raise
    return b""


def follow(path: str) -> tuple[str, list[str]]:
    """Where an absolute path really leads, and each link on the way. It need not exist."""
    real, links, names = "", list[str](), path.split("/")[::-1]
    while names:
        name = names.pop()
        if name == "..":
            real = real.rpartition("/")[0]
        elif name in ("", "."):
            continue
        elif exists(step := f"{real}/{name}") and os.path.islink(step):
            links.append(step)
            if len(links) > MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            text = os.readlink(step)
            real = "" if text.startswith("/") else real
            names += text.split("/")[::-1]
        else:
            real = step
    return real or "/", links


def has_lost_name(path: str, status: os.stat_result) -> bool:
    """`path` is the kernel's for an open file, which says so. A real name can end in the same words."""
    try:
        return path.endswith(" (deleted)") and not os.path.samestat(os.lstat(path), status)
    except OSError:
        return True


def has_other_names(path: str, status: os.stat_result) -> bool:
    return status.st_nlink > (0 if has_lost_name(path, status) else 1)


def names_of(status: os.stat_result, roots: list[str]) -> list[str]:
    """The names that a file has beneath these folders. It searches them, so it is slow."""
    found, folders = list[str](), list(roots)
    while folders and len(found) < status.st_nlink:
        for entry in entries(folders.pop()):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif entry.inode() == status.st_ino and os.path.samestat(status, os.lstat(entry.path)):
                found.append(entry.path)
    return found
