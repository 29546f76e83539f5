"""The audit log: one JSON object a line, only ever appended to.

A flood must neither fill the disk nor push out the record of what came before it. So files rotate only
when a run opens the log (and daily), and what a run writes in a day is far less than the log holds:
repeats, and records past a budget, are counted instead of written.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from pi_core.errors import UserError
from pi_sandbox.places import Places

KINDS = (
    *("load", "grant", "refusal", "block", "rewrite", "exec", "http", "model"),
    *("timeout", "kill", "death", "quarantine", "disable", "exception"),
    "tamper",  # Only in the records of release 0.1.0.
)
# These reach outside a jail. Each is recorded first, and is refused if it cannot be.
_REQUIRED = ("exec", "http", "model", "exception")
FILE_BYTES = 8 << 20
FILES = 4
# A day's budgets in one run: for one kind of record about one extension, and for all extensions together.
KIND_BYTES = 512 << 10
RUN_BYTES = 4 << 20
FULL_REPEATS = 100
TEXT_LENGTH = 1000
_DAY = 24 * 3600
_OVER_BUDGET = "over the log's budget: counted, not listed"


def log_files(places: Places) -> list[Path]:
    """Newest first. Some may not exist."""
    return [places.state / "audit" / (f"audit.{age}.jsonl" if age else "audit.jsonl") for age in range(FILES)]


class Audit:
    def __init__(self, places: Places, secrets: Callable[[], list[str]] = list) -> None:
        self._places = places
        self._secrets = secrets
        self._file: int | None = None
        self._day_ends = time.monotonic() + _DAY
        self._failed = False
        self._total = 0
        self._spent: dict[tuple[str, str | None], int] = {}
        self._seen: dict[tuple[str, str | None, bytes], int] = {}
        self._unwritten: dict[tuple[str, str | None, bytes], tuple[dict[str, Any], int]] = {}

    def record(self, kind: str, extension: str | None, detail: str = "", **fields: Any) -> None:
        """Raises UserError when it cannot record an act that must be audited."""
        if time.monotonic() >= self._day_ends:
            self.close()
            self._day_ends = time.monotonic() + _DAY
        if kind in _REQUIRED:
            self.require()
        spent = self._spent.get((kind, extension), 0)
        # The first record of each kind is always written, so one extension cannot silence another.
        over = spent > KIND_BYTES or (spent > 0 and self._total > RUN_BYTES and extension is not None)
        body = {"detail": _OVER_BUDGET} if over else _clean({"detail": detail, **fields}, self._secrets())
        key = (kind, extension, msgspec.json.encode(body))
        seen = self._seen.get(key, 0) + 1
        if seen > (1 if over else FULL_REPEATS):
            self._seen[key] = seen
            self._unwritten[key] = (body, self._unwritten.get(key, (body, 0))[1] + 1)
            if str(seen).rstrip("0") == "1":  # Each power of ten, in case the run never ends in good order.
                self._write_count(key)
            return
        size = self._write(kind, extension, body)
        if self._file is None and kind in _REQUIRED:
            raise self._unwritable("the disk may be full")
        self._seen[key], self._spent[kind, extension] = seen, spent + size
        self._total += size

    def require(self) -> None:
        """Raises UserError unless the log can be opened."""
        try:
            if self._file is None:
                self._file = self._open()
        except OSError as error:
            raise self._unwritable(error) from None

    def _unwritable(self, cause: object) -> UserError:
        path = log_files(self._places)[0]
        return UserError(f"this must be audited, and {path} cannot be written ({cause}). Put that right.")

    def close(self) -> None:
        for key in list(self._unwritten):
            self._write_count(key)
        if self._file is not None:
            os.close(self._file)
        self._file, self._total, self._spent, self._seen = None, 0, {}, {}

    def _write_count(self, key: tuple[str, str | None, bytes]) -> None:
        body, count = self._unwritten.pop(key)
        self._write(key[0], key[1], {**body, "count": count})

    def _write(self, kind: str, extension: str | None, body: dict[str, Any]) -> int:
        now = time.time()
        stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z"
        head = {"time": stamp, "kind": kind, "extension": extension, "pid": os.getpid()}
        line = msgspec.json.encode({**head, "project": _clean(self._places.project, []), **body, **head}) + b"\n"
        try:
            if self._file is None:
                self._file = self._open()
            if os.write(self._file, line) < len(line):
                raise OSError("the disk is full")
        except OSError as error:
            if self._file is not None:
                os.close(self._file)  # Opening it again ends a torn line.
                self._file = None
            if not self._failed:
                print(f"The audit log {log_files(self._places)[0]} cannot be written: {error}", file=sys.stderr)
            self._failed = True
        return len(line)

    def _open(self) -> int:
        files = log_files(self._places)
        # Not the folder itself: tools may list that, and so could hold its lock and stop the host.
        with self._places.locked(files[0].with_name("lock")):
            if files[0].exists() and files[0].stat().st_size >= FILE_BYTES:
                for age in reversed(range(1, FILES)):
                    if files[age - 1].exists():
                        files[age - 1].replace(files[age])
            file = os.open(files[0], os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            size = os.fstat(file).st_size
            if size and os.pread(file, 1, size - 1) != b"\n":
                os.write(file, b"\n")
        except OSError:
            os.close(file)
            raise
        return file


def _clean(value: Any, secrets: list[str], depth: int = 0) -> Any:
    """The value as small, valid JSON with no known secret in it."""
    if value is None or isinstance(value, bool | float) or (isinstance(value, int) and abs(value) < 1 << 63):
        return value
    if isinstance(value, dict) and depth == 0:
        return {key: _clean(item, secrets, 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth == 1:
        share = max(100, TEXT_LENGTH // (len(value) or 1))
        return [str(_clean(item, secrets, 2))[:share] for item in value[:128]]
    text = str(value)
    for secret in secrets:
        if secret:
            text = text.replace(secret, "[secret]")
    if len(text) > TEXT_LENGTH:
        text = text[:TEXT_LENGTH] + "…"
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
