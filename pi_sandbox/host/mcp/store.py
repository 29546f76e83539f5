"""What is kept about each MCP server, in files of our state that no jail can read."""

import fcntl
import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Generic, TypeVar

import anyio
import msgspec

from pi_core.errors import UserError
from pi_core.files import MEGABYTE, read_json
from pi_sandbox.places import Places

T = TypeVar("T")


class Stored(Generic[T]):
    def __init__(self, places: Places, kind: str, identity: str, shape: type[T]) -> None:
        name = hashlib.sha256(os.fsencode(identity)).hexdigest()[:32]
        self.path: Path = places.state / "mcp" / kind / f"{name}.json"
        self._folders, self._shape = (places.state, places.state / "mcp", self.path.parent), shape

    def load(self) -> T | None:
        """Raises UserError."""
        return read_json(self.path, self._shape, limit=64 * MEGABYTE) if self.path.exists() else None

    def save(self, value: T) -> None:
        """Raises UserError."""
        new = self.path.with_suffix(f".{os.getpid()}")
        try:
            with open(self._create(new), "wb") as file:
                file.write(msgspec.json.encode(value))
                file.flush()
                os.fsync(file.fileno())
            new.replace(self.path)
        except OSError as error:
            raise UserError(f"Cannot save {self.path}: {error.strerror}. Put that right and try again.") from None

    async def delete(self) -> None:
        async with self.locked():
            self.path.unlink(missing_ok=True)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Other processes wait their turn."""
        with open(self._create(self.path.with_suffix(".lock")), "wb") as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    await anyio.sleep(0.05)
            yield

    def _create(self, path: Path) -> int:
        for folder in self._folders:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
