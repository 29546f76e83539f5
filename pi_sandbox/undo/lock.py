"""A run is locked while it is under way or being undone, so that no other process undoes it meanwhile."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def locked(run_folder: str) -> Iterator[bool]:
    """Gives False if another holds the lock. A disk that is full, or has no locks, stops nobody."""
    path, fd, is_free = f"{run_folder}.lock", None, True
    try:
        fd = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        is_free = not isinstance(error, BlockingIOError)
    try:
        yield is_free
    finally:
        if is_free:
            with suppress(OSError):
                os.unlink(path)
        if fd is not None:
            os.close(fd)
