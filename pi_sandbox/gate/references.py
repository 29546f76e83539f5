"""The folders that git finds by a path that it has stored: a worktree's git directory, a remote on this machine.

A link that took a place on such a path would lead git to settings and hooks that nobody guards. The paths are kept in
a file, each ended by a zero byte, for the project's other gates and later ones.
"""

import errno
import os
from contextlib import suppress

_MAX_BYTES = 4 << 20


class References:
    def __init__(self, file: str | None) -> None:
        self._file, self._bytes_read, self._size = file, 0, 0
        # By each folder on the way, in small letters.
        self._through: dict[str, set[str]] = {}

    def through(self, path: str) -> set[str]:
        """Those that are `path` or lie beneath it."""
        self._read_new()
        return self._through.get(path.casefold(), set())

    def add(self, path: str) -> None:
        if path in self.through(path):
            return
        if self._size + len(path) * path.count("/") > _MAX_BYTES:
            raise OSError(errno.ENOSPC, "git refers to too many folders")
        self._index(path)
        if self._file:
            with open(self._file, "ab") as file:
                os.fchmod(file.fileno(), 0o600)  # The umask is that of the command.
                file.write(os.fsencode(path) + b"\0")

    def _read_new(self) -> None:
        with suppress(FileNotFoundError):
            if self._file and os.path.getsize(self._file) > self._bytes_read:
                with open(self._file, "rb") as file:
                    file.seek(self._bytes_read)
                    for path in file.read().split(b"\0")[:-1]:
                        self._bytes_read += len(path) + 1
                        self._index(os.fsdecode(path))

    def _index(self, path: str) -> None:
        folder = path.casefold()
        while folder and path not in self._through.get(folder, ()):
            self._through.setdefault(folder, set()).add(path)
            self._size += len(folder)
            folder = folder.rpartition("/")[0]
