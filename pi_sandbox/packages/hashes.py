"""Remembers the hashes of a large package's files, so that a start need not read them all again.

A wrong entry cannot make changed code run. What runs is the private copy, whose bytes are checked as it is made.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

# Below this, reading the files is as quick.
_FEWEST = 100
# A file changed twice within one tick of the file system's clock would look unchanged.
_SETTLED_NS = 2_000_000_000
# Inode, size, time of last change, hash. No program can set the time of last change.
_Entry = tuple[int, int, int, str]


class KnownHashes:
    def __init__(self, folder: Path, root: str) -> None:
        self._file = folder / hashlib.sha256(os.fsencode(root)).hexdigest()[:16]
        self._settled = time.time_ns() - _SETTLED_NS
        self._now: dict[bytes, _Entry] = {}
        try:
            self._saved = msgspec.msgpack.decode(self._file.read_bytes(), type=dict[bytes, _Entry])
        except (OSError, msgspec.DecodeError):
            self._saved = {}

    def get(self, name: str, status: os.stat_result) -> str | None:
        entry = self._saved.get(os.fsencode(name))
        return entry[3] if entry and entry[:3] == (status.st_ino, status.st_size, status.st_ctime_ns) else None

    def put(self, name: str, status: os.stat_result, digest: str) -> None:
        if status.st_ctime_ns < self._settled:
            self._now[os.fsencode(name)] = (status.st_ino, status.st_size, status.st_ctime_ns, digest)

    def save(self) -> None:
        if len(self._now) >= _FEWEST and self._now != self._saved:
            with suppress(OSError):
                self._file.parent.mkdir(0o700, exist_ok=True)
                new = self._file.with_suffix(f".{os.getpid()}")
                new.write_bytes(msgspec.msgpack.encode(self._now))
                new.replace(self._file)
