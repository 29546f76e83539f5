"""Changes one entry of auth.json, which Pi may be using at the same time."""

import json
import os
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio

from pi_core.errors import UserError
from pi_core.files import read_json

LOCK_WAIT_SECONDS = 5.0
# Pi's rule: a holder keeps its lock's time fresh, so an older lock was left by a crash.
_STALE_SECONDS = 30.0


async def set_key(path: Path, provider: str, key: str | None) -> None:
    """Store a key, or with None remove it. All else in the file stays, and so does a link to it."""
    real = Path(os.path.realpath(path))
    try:
        real.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        async with _locked(real):
            entries = read_json(real, dict[str, dict[str, Any]]) if real.exists() else {}
            old = entries.get(provider, {})
            is_key = old.get("type", "api_key") == "api_key"
            rest = {name: value for name, value in old.items() if is_key and name not in ("type", "key")}
            if key:
                entries[provider] = {"type": "api_key", "key": key, **rest}
            elif rest:
                entries[provider] = {"type": "api_key", **rest}
            elif is_key:
                entries.pop(provider, None)
            _replace(real, json.dumps(entries, indent=2) + "\n")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. It is as it was.") from None


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    """Pi's lock: a folder beside the file."""
    lock = Path(f"{path}.lock")
    with anyio.move_on_after(LOCK_WAIT_SECONDS) as wait:
        while not _take(lock):
            await anyio.sleep(0.05)
    if wait.cancelled_caught:
        raise UserError(f"Another program holds {lock}. Try again in half a minute.")
    try:
        yield
    finally:
        lock.rmdir()


def _take(lock: Path) -> bool:
    with suppress(FileNotFoundError):
        if time.time() - lock.stat().st_mtime > _STALE_SECONDS:
            lock.rmdir()
    try:
        lock.mkdir()
    except FileExistsError:
        return False
    return True


def _replace(path: Path, text: str) -> None:
    """In one step, so that a full disk loses no key. Only the owner can read the new file."""
    descriptor, draft = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "w") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
