"""Finds the files that a gate's commands can still change without a call to the gate."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from pi_core.tools.processes import children
from pi_sandbox.kernel.paths import entries

_SHARED_MAPPING = re.compile(rb"^\S+ .w.s \S+ \S+ (\d+)", re.MULTILINE)


def open_inodes() -> set[int] | None:
    """What this process's descendants have open or mapped for writing. None if the kernel does not list them."""
    if not os.path.exists("/proc/thread-self/children"):
        return None
    inodes, seen = set[int](), set[int]()
    # An orphan becomes our child, so ours are listed again at the end.
    for _ in range(2):
        waiting = children(os.getpid())
        while waiting:
            if (process := waiting.pop()) not in seen:
                seen.add(process)
                inodes |= _held_by(process)
                waiting += children(process)
    return inodes


def _held_by(process: int) -> set[int]:
    inodes = set()
    for link in entries(f"/proc/{process}/fd"):
        with suppress(OSError):
            if link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                inodes.add(link.stat().st_ino)
    with suppress(OSError):
        inodes.update(map(int, _SHARED_MAPPING.findall(Path(f"/proc/{process}/maps").read_bytes())))
    return inodes
