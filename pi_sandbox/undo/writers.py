"""Finds the files that a gate's commands can still change without a call to the gate."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from pi_core.tools.processes import children
from pi_sandbox.kernel.paths import entries

_SHARED_MAPPING = re.compile(rb"^\S+ .w.s \S+ \S+ (\d+) +(.*)", re.MULTILINE)


class Held:
    """Files that are open or mapped for writing."""

    def __init__(self) -> None:
        # By inode: their devices, and the names of those that are mapped. The device in `maps` may not be that of stat.
        self._marks: dict[int, set[int | str]] = {}

    def has(self, path: str, inode: int) -> bool:
        if not (marks := self._marks.get(inode)):
            return False
        try:
            status = os.lstat(path)
        except OSError:
            return True
        return status.st_dev in marks or path in marks

    def add_process(self, process: int) -> None:
        for link in entries(f"/proc/{process}/fd"):
            with suppress(OSError):
                if link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                    self._marks.setdefault(link.stat().st_ino, set()).add(link.stat().st_dev)
        with suppress(OSError):
            for inode, name in _SHARED_MAPPING.findall(Path(f"/proc/{process}/maps").read_bytes()):
                self._marks.setdefault(int(inode), set()).add(os.fsdecode(name).replace("\\012", "\n"))


def held_files() -> Held | None:
    """Those of this process's descendants. None if the kernel does not list them."""
    if not os.path.exists("/proc/thread-self/children"):
        return None
    held, seen = Held(), set[int]()
    # An orphan becomes our child, so ours are listed again at the end.
    for _ in range(2):
        waiting = children(os.getpid())
        while waiting:
            if (process := waiting.pop()) not in seen:
                seen.add(process)
                held.add_process(process)
                waiting += children(process)
    return held
