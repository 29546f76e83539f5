"""What one planned jail reaches, so that a refusal is known as a fact and names its allowance."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pi_sandbox.access.allowances import Allowance, why_never
from pi_sandbox.kernel.paths import READ_FILE, Rule, within, within_any
from pi_sandbox.places import Places

# Reads are not trapped. These words only choose the lines in which to look for a path that is closed.
_COMPLAINTS = (
    "denied",
    "eacces",
    "no such file",
    "not found",
    "enoent",
    "not exist",
    "cannot",
    "can't",
    "could",
    "fatal",
)
_SCANNED = 8000
_MAX_WORDS = 200


class Reach:
    def __init__(
        self,
        places: Places,
        rules: Sequence[Rule],
        writable: Sequence[str],
        stores: Sequence[str],
        own_home: str,
        withheld: Sequence[str],
    ) -> None:
        self._places, self._writable, self._stores = places, writable, stores
        self._readable = {os.fsdecode(path) for path, rights in rules if rights & READ_FILE}
        self.own_home, self.withheld = own_home, withheld

    def needed(self, tool: str, path: str) -> Allowance | None:
        """What a file tool lacks for this path: its folder, or the file alone where the folder is too much."""
        path = os.path.normpath(os.path.join(self._places.project, path))
        try:
            path = path if within(path, self.own_home) else os.path.realpath(path)
        except ValueError:
            return None
        if within_any(path, (*self._writable, "/dev", "/proc")):
            return None
        if tool in ("write", "edit"):
            return self.smallest("write", path) if tool == "write" or os.path.exists(path) else None
        return self.smallest("read", path) if self._is_closed(path) else None

    def smallest(self, kind: str, path: str) -> Allowance:
        folder = Allowance(kind, os.path.dirname(path))
        is_alone = os.path.isdir(path) or self.is_store(path) or within(self._places.project, folder.value)
        return Allowance(kind, path) if is_alone or why_never(folder, self._places) else folder

    def is_store(self, path: str) -> bool:
        return within_any(path, self._stores)

    def closed_in(self, output: str) -> Iterator[str]:
        """The user's paths that a command's complaints name, and that the jail in fact cannot read or lacks in `~`."""
        end = output[-_SCANNED:]
        said = [word for word in _COMPLAINTS if word in end.lower()]
        lines = [line for line in end.split("\n") if any(word in line.lower() for word in said)] if said else []
        words = [word for line in lines for word in _paths_in(line)]
        for word in list(dict.fromkeys(words))[:_MAX_WORDS]:
            with suppress(ValueError):
                yield from filter(None, [self.closed(re.sub("^~(?=/)", self.own_home, word))])

    def closed(self, name: str) -> str | None:
        """The user's path that this name stands for in the jail, if it is out of reach. Raises ValueError."""
        places = self._places
        path = os.path.normpath(os.path.join(places.project, name))
        if within(path, self.own_home):
            path = users_path(path, self.own_home, str(places.home))
        if within(path, self.own_home) or not self._is_closed(path := os.path.realpath(path)):
            return None
        return None if within(places.project, path) or within(places.home, path) else path

    def _is_closed(self, path: str) -> bool:
        """To the jail, but not to the user."""
        above = path
        while above not in self._readable:
            if above == "/":
                if within_any(path, ("/proc", "/dev")):
                    return False
                # Such as /etc, where only a store is left out.
                is_partly_open = any(os.path.dirname(readable) == path for readable in self._readable)
                return os.access(path, os.R_OK) and not (is_partly_open and not within(path, self._places.home))
            above = os.path.dirname(above)
        return False


def users_path(path: str, own_home: str, home: str) -> str:
    """For a path in the tools' home: the same path in the user's, if more of it exists there. Follows no link."""
    parts = path.removeprefix(own_home).split("/")[1:]
    own = 0
    with suppress(OSError, ValueError):
        folder = os.open(own_home, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            for part in parts:
                inner = os.open(part, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
                os.close(folder)
                folder = inner
                if stat.S_ISLNK(os.fstat(folder).st_mode):
                    break
                own += 1
        finally:
            os.close(folder)
    is_users = own < len(parts) and os.path.lexists(os.path.join(home, *parts[: own + 1]))
    return os.path.join(home, *parts) if is_users else path


def _paths_in(line: str) -> list[str]:
    quoted = re.findall(r"""['"‘`]([^'"’`]+)['"’`]""", line)
    return [*quoted, *line.split(": "), *(word.rstrip(".") for word in re.findall(r"""[^\s'"‘’`:,;()\[\]]+""", line))]
