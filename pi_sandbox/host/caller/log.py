"""What an extension prints: always drained, so that it never blocks, and only the end is kept."""

import asyncio
import os

from pi_core.text import plain


class Log:
    def __init__(self, kilobytes: int) -> None:
        self._limit = kilobytes << 10
        self._kept = bytearray()
        self._fd: int | None = None

    def open(self) -> int:
        """A new descriptor to write to. The caller closes it."""
        self.close()
        self._fd, writing = os.pipe()
        os.set_blocking(self._fd, False)
        asyncio.get_running_loop().add_reader(self._fd, self._drain)
        return writing

    def add(self, data: bytes) -> None:
        self._kept += data
        del self._kept[: max(0, len(self._kept) - self._limit)]

    def text(self) -> str:
        self._drain()
        return plain(self._kept.decode(errors="replace"))

    def close(self) -> None:
        if self._fd is not None:
            asyncio.get_running_loop().remove_reader(self._fd)
            os.close(self._fd)
            self._fd = None

    def _drain(self) -> None:
        if self._fd is None:
            return
        try:
            data = os.read(self._fd, 1 << 16)
        except BlockingIOError:
            return
        if data:
            self.add(data)
        else:
            self.close()
