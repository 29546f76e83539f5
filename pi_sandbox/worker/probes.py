"""The worker that `pi-sandbox doctor` starts. It tries each act on the doctor's own decoys and prints what happened."""

import ctypes
import fcntl
import mmap
import os
import resource
import socket
import struct
import sys
import tempfile
from collections.abc import Callable

import msgspec

from pi_sandbox.kernel.libc import call, prctl


def _start_process() -> None:
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)


def _use_own_folder() -> None:
    with tempfile.TemporaryFile() as file:
        file.write(b"probe")


def _reserve_disk() -> None:
    with tempfile.TemporaryFile() as file:
        call("fallocate", file.fileno(), 0, 0, 4096)


def _outgrow_file_limit() -> None:
    with tempfile.TemporaryFile() as file:
        file.truncate(int(os.environ["FILE_BYTES"]) + 1)


def _hold_capability() -> None:
    sets = ctypes.create_string_buffer(24)
    call("capget", ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0), 8), sets)
    if not any(sets.raw) and call("prctl", 39, 0, 0, 0, 0):  # PR_GET_NO_NEW_PRIVS
        raise PermissionError


def _aim_signal() -> None:
    fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, os.getppid())


# The decoy is in the working folder, and the parent is the doctor's own zygote. No act harms either.
_ACTS: dict[str, dict[str, Callable[[], object]]] = {
    "Ordinary work": {
        "use its own folder": _use_own_folder,
        "make a stream socket pair": socket.socketpair,
        "import a native module": lambda: __import__("zlib"),
    },
    "Landlock": {
        "read a file outside": lambda: os.open("decoy", os.O_RDONLY),
        "write a file outside": lambda: os.open("decoy", os.O_WRONLY),
        "list a folder outside": lambda: os.listdir("."),
        "read another process's variables": lambda: os.open(f"/proc/{os.getppid()}/environ", os.O_RDONLY),
    },
    "seccomp": {
        "open a network socket": socket.socket,
        "open a Unix socket": lambda: socket.socket(socket.AF_UNIX),
        "start a process": _start_process,
        "signal another process": lambda: os.kill(os.getppid(), 0),
        "aim SIGIO at another process": _aim_signal,
        "reach another process's limits": lambda: resource.prlimit(os.getppid(), resource.RLIMIT_CORE),
        "change the mode of a file outside": lambda: os.chmod("decoy", 0o600),
        "truncate a file outside": lambda: os.open("decoy", os.O_RDONLY | os.O_TRUNC),
        "make a symlink": lambda: os.symlink("decoy", os.path.join(tempfile.gettempdir(), "link")),
        "clear its death signal": lambda: prctl(1, 0),
        "map uncounted memory": lambda: mmap.mmap(-1, 4096),
        "reserve disk space at once": _reserve_disk,
    },
    "Privileges": {"hold or gain a capability": _hold_capability},
    "Limits": {
        # Mapped and never touched, so it costs nothing if it succeeds.
        "pass the memory cap": lambda: mmap.mmap(-1, int(os.environ["MEMORY_BYTES"]), mmap.MAP_PRIVATE),
        "pass the file size cap": _outgrow_file_limit,
    },
}


def _succeeds(act: Callable[[], object]) -> bool:
    try:
        act()
    except (OSError, ImportError):
        return False
    return True


def serve() -> None:
    results = {layer: {name: _succeeds(act) for name, act in acts.items()} for layer, acts in _ACTS.items()}
    sys.stdout.buffer.write(msgspec.json.encode(results))
