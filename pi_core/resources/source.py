"""Finds and reads the files of one owner: the user, the project or an extension."""

import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Literal

from pi_core.errors import UserError
from pi_core.files import MEGABYTE, confine, decode_text, read_bytes
from pi_core.messages import Record

MAX_FILE_BYTES = MEGABYTE
MAX_TOTAL_CHARACTERS = 16 * MEGABYTE
MAX_ENTRIES = 5_000
MAX_FOLDER_DEPTH = 10

Scope = Literal["user", "project", "temporary"]
# Also the name of the usual folder, and of the list in settings.json.
Kind = Literal["skills", "prompts", "themes"]


class SourceInfo(Record):
    path: str
    source: str
    scope: Scope
    origin: str


class Package(Record):
    """The files that a Pi package offers."""

    name: str
    scope: Scope
    root: Path
    paths: dict[Kind, list[Path]]


class Exhausted(UserError):
    """An owner has used up its share, so the rest of its files are left out."""


class Source:
    """Nothing leads out of `root`. Each owner has its own limits, so that none can crowd out another."""

    def __init__(self, scope: Scope, root: Path | None = None, package: str | None = None) -> None:
        self.scope = scope
        self.root = root
        self._package = package
        self._entries = 0
        self._characters = 0

    def info(self, path: Path) -> SourceInfo:
        return SourceInfo(str(path), self._package or "local", self.scope, "package" if self._package else "top-level")

    def check(self, path: Path) -> Path:
        """Where the path really leads."""
        return confine(path, self.root) if self.root else Path(os.path.realpath(path))

    def read(self, path: Path, complain: Callable[[str], None] | None = None) -> str:
        """Bytes that are not UTF-8 are replaced, and `complain` is told. With NULs, as in UTF-16, nothing is usable."""
        data = read_bytes(path, root=self.root, limit=MAX_FILE_BYTES)
        try:
            text = decode_text(data, path)
        except UserError as error:
            if b"\0" in data:
                raise
            if complain:
                complain(f"{error} Until then the bytes that do not fit are read as \ufffd.")
            text = decode_text(data.decode(errors="replace").encode(), path)
        self._characters += len(text)
        if self._characters > MAX_TOTAL_CHARACTERS:
            raise Exhausted(f"Stopped at {path}: these files hold over 16 MB together. Remove some.")
        return text

    def count(self, entries: int, place: Path) -> None:
        self._entries += entries
        if self._entries > MAX_ENTRIES:
            raise Exhausted(f"Stopped at {place}: there are over {MAX_ENTRIES} files and folders. Remove some.")

    def children(self, folder: Path) -> list[Path]:
        try:
            with os.scandir(folder) as entries:
                names = [entry.name for entry in islice(entries, MAX_ENTRIES + 1)]
        except OSError as error:
            raise UserError(f"Cannot list {folder}: {error.strerror}. Check its permissions.") from None
        self.count(len(names), folder)
        return [folder / name for name in sorted(names) if not name.startswith(".") and name != "node_modules"]


class Listing:
    """A list of paths in settings.json, with Pi's `!glob`, `-path` and `+path` entries."""

    def __init__(self, entries: list[str], base: Path) -> None:
        self._base = base
        self._globs = [entry[1:] for entry in entries if entry.startswith("!")]
        self._without = {locate(entry[1:], base) for entry in entries if entry.startswith("-")}
        self._despite = {locate(entry[1:], base) for entry in entries if entry.startswith("+")}
        self.paths = [locate(entry, base) for entry in entries if not entry.startswith(("!", "-", "+"))]

    def excludes(self, file: Path) -> bool:
        # A skill also goes by its folder.
        paths = {file, file.parent} if file.name == "SKILL.md" else {file}
        if paths & self._without:
            return True
        if paths & self._despite:
            return False
        return any(fnmatchcase(name, glob) for glob in self._globs for name in self._names(paths))

    def _names(self, paths: set[Path]) -> Iterator[str]:
        for path in paths:
            yield from (path.name, str(path), str(path).removeprefix(f"{self._base}/"))


def locate(entry: str, base: Path) -> Path:
    if entry == "~" or entry.startswith("~/"):
        entry = os.path.expanduser(entry)
    return Path(os.path.normpath(base / entry))
