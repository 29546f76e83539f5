"""Measures what jailed processes use, where the kernel offers no limit. These calls block: run them in a thread."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pi_core.tools.processes import children
from pi_sandbox.kernel.paths import within_any

# Each entry counts as at least this much, which also bounds how many there can be to look at.
_ENTRY_BYTES = 4096
# A deleted file that is only mapped has no size that we may ask for.
_MAX_UNMEASURED_FILES = 2


class LimitExceeded(Exception):
    """A limit was passed. The message completes "The extension ..."."""


def memory_and_cpu(pid: int) -> tuple[int, float]:
    """Bytes of memory that the process shares with no other, and its CPU seconds. Zeros if it has ended."""
    import psutil

    try:
        process = psutil.Process(pid)
        return process.memory_full_info().uss, sum(process.cpu_times()[:2])
    except psutil.Error:
        return 0, 0.0


def private_memory(pid: int) -> int:
    """Bytes in memory or swap that no file on disk backs. RLIMIT_DATA misses those made read-only after use."""
    if sys.platform != "linux":
        import psutil

        return psutil.Process(pid).memory_info().rss
    with open(f"/proc/{pid}/status", "rb") as status:
        fields = (b"RssAnon:", b"VmSwap:", b"VmPTE:")
        return sum(int(line.split()[1]) for line in status if line.startswith(fields)) << 10


def cpu_clock(pid: int) -> float | None:
    """The process's CPU seconds, for one system call. None when it has ended."""
    try:
        # The clock's number, as clock_getcpuclockid(3) makes it on Linux.
        return time.clock_gettime(~pid << 3 | 2)
    except OSError:
        return None


def group_members(group: int) -> Iterator[int]:
    import psutil

    for pid in psutil.pids():
        with suppress(OSError):
            if os.getpgid(pid) == group:
                yield pid


def under_gate(job: int) -> Iterator[int]:
    """The job and all its descendants, in whatever group. Orphans pass to the gate, which is the job's parent."""
    import psutil

    with suppress(psutil.Error):
        gate = psutil.Process(job).ppid()
        if not os.path.exists(f"/proc/{gate}/task/{gate}/children"):
            yield from (child.pid for child in psutil.Process(gate).children(recursive=True))
            return
        # One by one, so that the caller can stop at its limit.
        parents = [gate]
        while parents:
            parents += (found := children(parents.pop()))
            yield from found


def disk_use(folders: Sequence[Path], pids: Iterable[int], enough: int) -> int:
    """Bytes in the folders, and in files deleted from them that the processes still hold. Stops past `enough`."""
    roots = [os.path.realpath(folder) for folder in folders]
    seen: set[tuple[int, int]] = set()
    total = 0
    for found in (_files_in(roots), *(_deleted_files(pid, roots) for pid in pids)):
        for file in found:
            known = (file.st_dev, file.st_ino) in seen
            seen.add((file.st_dev, file.st_ino))
            total += max(0 if known else file.st_blocks * 512, _ENTRY_BYTES)
            if total > enough:
                return total
    return total


def _files_in(roots: list[str]) -> Iterator[os.stat_result]:
    folders = list(roots)
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    with suppress(FileNotFoundError):
                        yield entry.stat(follow_symlinks=False)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            raise LimitExceeded(
                f"made a folder whose size cannot be measured ({error.strerror}): {folder[:200]}"
            ) from None


def _deleted_files(pid: int, roots: list[str]) -> Iterator[os.stat_result]:
    def is_ours(name: str) -> bool:
        return name.endswith(" (deleted)") and within_any(name, roots)

    held: set[int] = set()
    # The process may end at any moment, and other systems have no /proc.
    with suppress(OSError):
        for link in (f"/proc/{pid}/fd/{number}" for number in os.listdir(f"/proc/{pid}/fd")):
            with suppress(FileNotFoundError):
                if is_ours(os.readlink(link)):
                    file = os.stat(link)
                    held.add(file.st_ino)
                    yield file
        with open(f"/proc/{pid}/maps", "rb") as maps:
            rows = [os.fsdecode(line[:-1]).split(maxsplit=5) for line in maps if line.endswith(b"(deleted)\n")]
        if len({int(row[4]) for row in rows if is_ours(row[5])} - held) > _MAX_UNMEASURED_FILES:
            raise LimitExceeded("keeps deleted files mapped, whose size cannot be measured")
