"""Looks at a command's processes, through /proc. Where there is none, it finds nothing."""

import os
import stat
from contextlib import suppress


def children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            # One thread may end while the others still have children.
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as file:
                found += map(int, file.read().split())
    return found


def with_descendants(pids: list[int]) -> list[int]:
    found = list(pids)
    for pid in found:
        found += children(pid)
    return list(dict.fromkeys(found))


def waits_for_keys(pid: int) -> bool:
    """At the end of its input, vi reads from its error output instead. That is a pipe's writing end: nothing comes."""
    with suppress(OSError):
        link = f"/proc/{pid}/fd/0"
        if not os.lstat(link).st_mode & stat.S_IRUSR and stat.S_ISFIFO(os.stat(link).st_mode) and not children(pid):
            with open(f"/proc/{pid}/stat", "rb") as file:
                return file.read().rpartition(b") ")[2].startswith(b"S")
    return False
