"""Repositories that appear inside the project while tools run.

Making one is ordinary work. But git obeys its hooks and configuration as soon as the user steps into it, and, once it
is in the project's index, at every `git status` there.
"""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from pi_sandbox.access import repository
from pi_sandbox.access.workspace import Workspace
from pi_sandbox.kernel.paths import entries, within, within_any

# Searching takes at most one part in this many of the time.
_RESTS = 50
# File times come from a coarser clock than ours.
_SLACK_NS = 20_000_000
# What `git init` and `git clone` write, and a name to commit under.
_PLAIN_LINE = r"""(?ix) [ \t]* (?:
    \[ (?: core | user | init | extensions | (?: remote | branch ) \ "[\w./-]+" ) \]
  | (?: repositoryformatversion | filemode | bare | logallrefupdates | ignorecase | symlinks | objectformat
      | defaultbranch | name | email | url | fetch | remote | merge ) \ =\ (?! .* :: ) [^\\\r]*
)? """


class NewRepositories:
    def __init__(self, project: str) -> None:
        self._project = project
        # When tools were running, as starts and ends.
        self._busy: list[list[int]] = []
        self._is_due = False
        self._rest_ends = 0.0
        self._warned: set[str] = set()
        self._indexes: dict[str, tuple[int, list[str]]] = {}

    def tools_begin(self) -> None:
        now = time.time_ns()
        if not self._busy or now - self._busy[-1][1] > _SLACK_NS:
            self._busy.append([now - _SLACK_NS, now])

    def tools_ran(self) -> None:
        self._busy[-1][1] = time.time_ns()
        self._is_due = True

    def check(self, workspace: Workspace, take_away: Callable[[str], str], *, last: bool = False) -> list[str]:
        """Takes away what a tool wrote for git to obey, and says what was done."""
        began = time.monotonic()
        if not self._is_due or self._project not in workspace.writable or (began < self._rest_ends and not last):
            return []
        reports = []
        for marker in {*repository.nested(self._project), *self._linked()}:
            if not marker.endswith("/.git") or marker in workspace.git_dirs or marker in workspace.protected:
                continue
            for path in _obeyed(marker, workspace):
                if self._changed_by_tools(path):
                    reports.append(f"{path} {take_away(path)}")
                elif marker not in self._warned and self._may_have_moved(marker):
                    self._warned.add(marker)
                    reports.append(f"{marker} may be new, and git obeys {path}. Look at it before you run git.")
        self._is_due, self._rest_ends = False, began + (time.monotonic() - began) * _RESTS
        return reports

    def _changed_by_tools(self, path: str) -> bool:
        try:
            changed = os.lstat(path).st_ctime_ns
        except OSError:
            return False
        return any(start <= changed <= end for start, end in self._busy)

    def _may_have_moved(self, path: str) -> bool:
        """Moving a folder into place changes its own time, but not the times of what it holds."""
        while path != self._project and within(path, self._project):
            if self._changed_by_tools(path):
                return True
            path = os.path.dirname(path)
        return False

    def _linked(self) -> Iterator[str]:
        """The .git entries that the project's index leads git to, however deep they lie."""
        top = repository.top_of(self._project)
        for git_dir in repository.git_dirs(top)[:1] if top else []:
            for entry in entries(git_dir):
                with suppress(OSError):
                    if entry.name == "index" or entry.name.startswith("sharedindex."):
                        changed = entry.stat().st_ctime_ns
                        if self._indexes.get(entry.path, (0,))[0] != changed:
                            self._indexes[entry.path] = changed, repository.gitlinks(entry.path)
                        yield from (f"{top}/{path}/.git" for path in self._indexes[entry.path][1])


def _obeyed(marker: str, workspace: Workspace) -> Iterator[str]:
    """The hooks and the unusual configuration of a repository, where a tool could have written them."""
    for git_dir in repository.git_dirs(os.path.dirname(marker)):
        if git_dir in workspace.git_dirs or not within_any(git_dir, workspace.writable):
            continue
        for path in repository.control_files(git_dir):
            if not os.path.lexists(path) or within_any(path, workspace.protected):
                continue
            if os.path.islink(path):
                yield path
            elif path.endswith("/hooks"):
                yield from (entry.path for entry in entries(path) if not entry.name.endswith(".sample"))
            elif not path.endswith("/commondir") and not _is_plain(repository.text_of(path)):
                yield path


def _is_plain(config: str) -> bool:
    return bool(config) and all(re.fullmatch(_PLAIN_LINE, line) for line in config.split("\n"))
