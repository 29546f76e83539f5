"""A run's changes in words."""

import os
import re
import stat
import time
from collections.abc import Collection, Iterable, Mapping

from pi_core.text import one_line, visible
from pi_sandbox.access import repository
from pi_sandbox.kernel.paths import within, within_any
from pi_sandbox.undo.history import Change, Recorded
from pi_sandbox.undo.plan import Plan

MAX_NAMED = 20
_MAX_NAME = 500

# Project files that editors, shells, git and agents run or obey without being asked to, and links in their
# folders' places.
_RUN_UNASKED = re.compile(
    r"""(?isx) / (
        \.pi ( / (?! .* \.(jsonl|log) $ ) .+ )?  |  \.agents ( / skills (/.+)? )?
      | \.(husky|githooks|claude|cursor|codex|gemini|windsurf|opencode|continue|zed|devcontainer) (/.+)?
      | \.vscode ( / (tasks|settings|launch|mcp) \.json )?  |  [^/]+ \.code-workspace
      | \.idea ( / (workspace\.xml | runConfigurations (/.+)? | watcherTasks\.xml | startup\.xml) )?
      | \.envrc | \.?mise(\.local)?\.toml | \.mcp\.json | opencode\.jsonc? | \.aider\.conf\.yml
      | \.pre-commit-config\.ya?ml | \.?lefthook(-local)?\.(ya?ml|toml|json)
      | \.exrc | \.nvimrc | \.nvim\.lua | \.lazy\.lua | \.dir-locals\.el
    ) $"""
)
INSTALLED = re.compile(r"/(node_modules|site-packages)/")


def git_data(paths: Iterable[str], project: str) -> set[str]:
    """A worktree's data may be in a bare repository of any name. Nothing in the work tree counts as that."""
    own = repository.find(project, "")
    top, git_dirs = (own.top, own.git_dirs) if own and own.is_confirmed else ("/", [])
    return {path for path in paths if "/.git/" in f"{path}/" or (not within(path, top) and within_any(path, git_dirs))}


def is_run_unasked(path: str, project: str, reviewed: Collection[str]) -> bool:
    inside = path.removeprefix(project)
    is_obeyed = _RUN_UNASKED.search(inside) or (reviewed and within_any(path, reviewed))
    return bool(is_obeyed) and not INSTALLED.search(inside)


def run_unasked(recorded: Recorded, project: str) -> list[str]:
    """The changed files that some program will run by itself."""
    found = {
        path: change
        for path, change in recorded.changes.items()
        if change.after and is_run_unasked(path, project, recorded.reviewed)
    }
    return list(files_in(found, git_data(found, project)))


def summary(changes: Mapping[str, Change], project: str) -> str:
    """Such as "2 files (1 modified: a.py; 1 added: b.py) and git's data"."""
    gits = git_data(changes, project)
    files = files_in(changes, gits)
    kinds: dict[str, list[str]] = {"modified": [], "added": [], "deleted": []}
    for path, (before, after) in files.items():
        kinds["added" if not before else "modified" if after else "deleted"].append(path)
    if len(files) <= 3:
        parts = "; ".join(f"{len(paths)} {kind}: {names(paths, project)}" for kind, paths in kinds.items() if paths)
    else:
        parts = ", ".join(f"{len(paths):,} {kind}" for kind, paths in kinds.items() if paths)
    words = [f"{count(len(files), 'file')} ({parts})"] if files else []
    if not files and (folders := len(changes) - len(gits)):
        words.append(count(folders, "folder"))
    return " and ".join(words + ["git's data"] * bool(gits)) or "nothing"


def heading(recorded: Recorded) -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(int(recorded.run.id[:16], 16) / 1e9))
    return f"{recorded.run.id[-6:]}  {when}  {one_line(recorded.run.title, 60)}{' (undone)' * recorded.is_undone}"


def left_alone(planned: Plan, project: str) -> list[str]:
    lines = [
        f"Left alone: {name(path, project)}, since {why.replace('{}', name(other or path, project))}."
        for path, (why, other) in sorted(planned.left.items())[:MAX_NAMED]
    ]
    more = len(planned.left) - len(lines)
    return [*lines, f"And {more:,} more."] if more else lines


def names(paths: list[str], project: str) -> str:
    more = f" and {len(paths) - MAX_NAMED:,} more" if len(paths) > MAX_NAMED else ""
    return ", ".join(name(path, project) for path in paths[:MAX_NAMED]) + more


def name(path: str, project: str) -> str:
    relative = os.path.relpath(path, project)
    shown = spelt(path if relative.startswith("../../") else relative)
    return shown if len(shown) <= _MAX_NAME else f"…{shown[-_MAX_NAME:]}"


def files_in(changes: Mapping[str, Change], gits: Collection[str]) -> dict[str, Change]:
    """Without folders and git's data."""
    return {
        path: change
        for path, change in changes.items()
        if ((state := change.after) and not stat.S_ISDIR(state.mode))
        or ((state := change.before) and not stat.S_ISDIR(state.mode))
        if path not in gits
    }


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def spelt(text: str) -> str:
    """On one line, with escapes for what a terminal would obey or hide, and for bytes that are not UTF-8."""
    return visible(os.fsencode(text).decode(errors="backslashreplace")).replace("\n", r"\n").replace("\t", r"\t")
