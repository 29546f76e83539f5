"""The find tool."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice

from pi_core.tool import ToolResult
from pi_core.tools.globs import glob_matcher
from pi_core.tools.inputs import FindInput
from pi_core.tools.ripgrep import Ripgrep
from pi_core.tools.truncation import limit_note, listing

DEFAULT_LIMIT = 1000


def find(arguments: FindInput) -> ToolResult:
    root, pattern = arguments.get("path", "."), arguments["pattern"]
    limit = max(arguments.get("limit", DEFAULT_LIMIT), 1)
    if (base := os.path.abspath(root).rstrip("/")) and pattern.startswith(f"{base}/"):
        pattern = pattern.removeprefix(base)
    matches = glob_matcher(pattern, ignore_case=pattern == pattern.lower())
    ripgrep = Ripgrep(root)
    with closing(ripgrep.paths("--files")) as files:
        rows = list(islice((path for path in _entries(root, files) if matches(path.rstrip("/"))), limit + 1))
    notes = {"resultLimitReached": limit_note(limit, "results")} if len(rows) > limit else {}
    return listing(sorted(rows[:limit]), "No files found matching pattern", notes | ripgrep.notes())


def _entries(root: str, files: Iterable[str]) -> Iterator[str]:
    """ripgrep lists only files. This adds their folders, and the links and empty folders in those."""
    folders = {""}
    for path in files:
        yield path
        while (path := path.rpartition("/")[0]) not in folders:
            folders.add(path)
            yield f"{path}/"
    for folder in folders:
        with suppress(OSError), os.scandir(os.path.join(root, folder)) as entries:
            for entry in entries:
                if entry.is_symlink():
                    yield os.path.join(folder, entry.name)
                elif entry.is_dir() and (path := os.path.join(folder, entry.name)) not in folders:
                    with suppress(OSError):
                        if not os.listdir(entry):
                            yield f"{path}/"
