"""What the user has decided, kept in one private file: trusted projects, grants, and what is disabled."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from pi_core.errors import UserError
from pi_core.files import read_text
from pi_sandbox.packages.discovery import Found
from pi_sandbox.packages.documents import Document
from pi_sandbox.places import Places
from pi_sandbox.trust import grants


class Decision(Struct, forbid_unknown_fields=True):
    """About one extension. `digest` is the hash it holds for, or "" for one of the user's own."""

    digest: str = ""
    load: bool = True
    asked: list[str] = []
    granted: list[str] = []
    # What the user refused for good when it was asked for at first need.
    refused: list[str] = []

    def answer(self, about: list[str], allowed: bool) -> None:
        self.granted = [grant for grant in self.granted if grant not in about] + about * allowed
        self.refused = [grant for grant in self.refused if grant not in about] + about * (not allowed)


class Decisions(Struct, forbid_unknown_fields=True):
    """Projects go by their folder, and extensions by their path: never by a name, which can be taken."""

    version: Literal[1]
    projects: dict[str, bool] = {}
    extensions: dict[str, Decision] = {}
    disabled: list[str] = []
    # The name of each installed extension, and where it came from.
    installed: dict[str, str] = {}

    def enabled_part(self, found: Found) -> list[Found]:
        """The extension without its disabled entries, or nothing."""
        if found.key in self.disabled:
            return []
        return found.keeping(lambda entry: found.entry_key(entry) not in self.disabled) if found.package else [found]


def grants_file(places: Places) -> Path:
    return places.state / "grants.json"


def load(places: Places) -> Decisions:
    path = grants_file(places)
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return Decisions(version=1)
    except OSError:
        pass  # A closed folder is not an empty one: it may hide an installed guard. Reading says what is wrong.
    document = Document(path, read_text(path))
    try:
        decisions = msgspec.json.decode(document.text, type=Decisions)
    except (msgspec.DecodeError, RecursionError):
        decisions = document.json(Decisions)  # Slower, but it finds the line, and reads paths that are not UTF-8.
    for decision in decisions.extensions.values():
        decision.granted = document.each(decision.granted, grants.normalize, "granted")
        decision.refused = document.each(decision.refused, grants.normalize, "refused")
    return decisions


@contextmanager
def editing(places: Places) -> Iterator[Decisions]:
    """The decisions as they are now, saved when the block ends well. Other processes wait their turn."""
    import json

    path = grants_file(places)
    try:
        with places.locked(path.with_suffix(".lock")):
            decisions = load(places)
            yield decisions
            with open(path.with_suffix(".new"), "w", opener=_private) as file:
                print(json.dumps(msgspec.to_builtins(decisions), indent=2), file=file, flush=True)
                os.fsync(file.fileno())
            path.with_suffix(".new").replace(path)
    except OSError as error:
        raise UserError(f"Cannot save {path}: {error}. It is unchanged; put that right and try again.") from None


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
