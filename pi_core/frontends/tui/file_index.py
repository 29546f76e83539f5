"""The project's paths, for `@`, and fuzzy search among names.

The tree is listed here and not by ripgrep, which outside a jail would follow a project's .gitignore to any device.
"""

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, compress, islice, repeat
from operator import contains
from pathlib import Path
from typing import NamedTuple

from pi_core.errors import UserError
from pi_core.resources.ignore import IGNORE_FILES, Rule, is_ignored, quick_test, read_rules
from pi_core.resources.source import Source

MAX_PATHS = 200_000
MAX_SUGGESTIONS = 100
# After this much CPU time ignore rules are passed over, since someone is waiting.
_LISTING_SECONDS, _SEARCH_SECONDS = 1, 0.5
_SKIPPED_FOLDERS = frozenset(("node_modules", "__pycache__", "venv", "target", "dist", "build", "vendor"))


class Names:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = sorted(names, key=len)
        self._lower = [name.lower() for name in self._names]
        self._ends = [name.rstrip("/").rpartition("/")[2] for name in self._lower]

    def search(self, query: str) -> Iterator[str]:
        """The names that hold the query's characters in order: first by how they start, then by unbroken runs."""
        query = query.lower()
        in_order = re.compile("".join(f"[^{re.escape(c)}]*+{re.escape(c)}" for c in query)).match
        # Each pass is lazy and runs in C, so a common query looks at few names and a rare one is still quick.
        passes: tuple[Iterable[object], ...] = (
            map(str.startswith, self._ends, repeat(query)),
            map(contains, self._ends, repeat(query)),
            map(contains, self._lower, repeat(query)),
            map(in_order, self._lower),
        )
        seen = set()
        for name in chain.from_iterable(compress(self._names, matches) for matches in passes):
            if name not in seen:
                seen.add(name)
                yield name


def best(query: str, names: list[str]) -> list[str]:
    return list(islice(Names(names).search(query) if query else names, MAX_SUGGESTIONS))


class _Ignores(NamedTuple):
    rules: list[Rule]
    suspect: Callable[[str], object]

    def hide(self, path: str) -> bool:
        bare = path.rstrip("/")
        return bool(self.rules and self.suspect(bare) and is_ignored(self.rules, Path(bare), path != bare))


class FileIndex:
    """Only folders meet the ignore rules while the tree is listed. A file meets them when a search finds it."""

    def __init__(self, root: Path) -> None:
        """Blocks. The shallowest paths come first."""
        self._root = os.path.join(root, "")
        self._ignores: dict[str, _Ignores] = {}
        paths: list[str] = []
        source, deadline = Source("project", root), time.thread_time() + _LISTING_SECONDS
        folders = deque([("", _Ignores([], quick_test([])))])
        while folders and len(paths) < MAX_PATHS:
            folder, ignores = folders.popleft()
            names = list_folder(self._root + folder, follow_links=False)
            if any(name in names for name in IGNORE_FILES) and time.thread_time() < deadline:
                with suppress(UserError):  # An ignore file that cannot be read hides nothing.
                    if (rules := read_rules(root / folder, source, ignores.rules)) != ignores.rules:
                        ignores = _Ignores(rules, quick_test(rules))
            self._ignores[folder] = ignores
            paths += [folder + name for name in names]
            for name in [name for name in names if name[-1] == "/" and name[0] != "."]:
                in_time = time.thread_time() < deadline
                if name[:-1] not in _SKIPPED_FOLDERS and not (in_time and ignores.hide(self._root + folder + name)):
                    folders.append((folder + name, ignores))
        self._names = Names(paths[:MAX_PATHS])

    def search(self, query: str) -> list[str]:
        """Blocks."""
        deadline = time.thread_time() + _SEARCH_SECONDS

        def shown(path: str) -> bool:
            folder = path[: path.rfind("/", 0, -1) + 1]
            return time.thread_time() > deadline or not self._ignores[folder].hide(self._root + path)

        return list(islice(filter(shown, self._names.search(query)), MAX_SUGGESTIONS))


def list_folder(folder: str, *, follow_links: bool = True) -> list[str]:
    """Sorted. A folder's name ends in a slash. A name that cannot be typed is left out."""
    names = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            try:
                names.append(entry.name + "/" if entry.is_dir(follow_symlinks=follow_links) else entry.name)
            except OSError:
                continue
    return sorted(filter(str.isprintable, names))
