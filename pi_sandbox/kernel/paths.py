"""Which rights a jail has on which paths. Landlock only adds rights, so an exception is made by granting around it."""

import os
from collections.abc import Iterable

# Landlock's file system rights, from linux/landlock.h.
EXECUTE, WRITE_FILE, READ_FILE, LIST, REMOVE_DIR, REMOVE_FILE, MAKE_CHAR, MAKE_DIR = (1 << n for n in range(8))
MAKE_FILE, MAKE_SOCKET, MAKE_FIFO, MAKE_BLOCK, MAKE_SYMLINK, REFER, TRUNCATE, IOCTL_DEVICE = (
    1 << n for n in range(8, 16)
)
RESOLVE_UNIX = 1 << 16

READ = READ_FILE | LIST
# Plain files and folders only: a symlink or a FIFO would be a trap for whoever opens it next.
WRITE = WRITE_FILE | TRUNCATE | MAKE_FILE | MAKE_DIR | REMOVE_FILE | REMOVE_DIR | REFER
RUN = READ | EXECUTE
# All that a build does in a folder.
WORK = RUN | WRITE | MAKE_SYMLINK | MAKE_FIFO | MAKE_SOCKET

AnyPath = str | os.PathLike[str]
# A path with no symlink in it, and the rights on it and on all beneath it.
Rule = tuple[bytes, int]


def within(path: AnyPath, folder: AnyPath) -> bool:
    """Whether `path` is `folder` or lies beneath it, going by the names alone."""
    return f"{os.fspath(path)}/".startswith(os.fspath(folder).rstrip("/") + "/")


def within_any(path: AnyPath, folders: Iterable[AnyPath]) -> bool:
    return any(within(path, folder) for folder in folders)


def overlap(one: AnyPath, other: AnyPath) -> bool:
    return within(one, other) or within(other, one)


def absolute(path: str, base: AnyPath) -> str:
    """A path as a person wrote it, from `base`. Links stay unresolved."""
    return os.path.normpath(os.path.join(base, os.path.expanduser(path)))


def resolve_folder(path: str) -> str:
    """Where the entry itself lies, even if it is a link."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return list(found)
    except OSError:
        return []


def links_in(folders: Iterable[str]) -> list[str]:
    return [entry.path for folder in folders for entry in entries(folder) if entry.is_symlink()]


def grant(path: AnyPath, rights: int, without: Iterable[AnyPath] = ()) -> list[Rule]:
    """Rules for `path`, with its symlinks resolved, less the resolved paths in `without`."""
    return grant_resolved(os.path.realpath(path), rights, without)


def grant_resolved(path: AnyPath, rights: int, without: Iterable[AnyPath] = ()) -> list[Rule]:
    """The same for a path already resolved and checked: if it has become a symlink since, the rules give nothing.

    The folders above an excluded path can at most be listed, and their other entries, as of now, get the rights.
    The excluded path need not exist.
    """
    excluded = [os.fspath(other) for other in without]
    if within_any(path, excluded):
        return []
    return _around(os.fspath(path), rights, {other for other in excluded if within(other, path)})


def _around(path: str, rights: int, excluded: set[str]) -> list[Rule]:
    if not excluded:
        return [(os.fsencode(path), rights)]
    rules = [(os.fsencode(path), LIST)] if rights & LIST else []
    try:
        inside = [entry.path for entry in os.scandir(path) if not entry.is_symlink()]
    except NotADirectoryError:
        return [(os.fsencode(path), rights)]
    except (FileNotFoundError, PermissionError):
        return rules
    for entry in inside:
        if entry not in excluded:
            prefix = entry + "/"
            rules += _around(entry, rights, {other for other in excluded if other.startswith(prefix)})
    return rules
