"""A run's changes in words, and as a diff."""

import os
import re
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from difflib import unified_diff
from pathlib import Path

from pi_core.errors import UserError
from pi_core.files import read_bytes
from pi_core.text import one_line
from pi_sandbox.kernel.paths import within_any
from pi_sandbox.undo.history import Change, Recorded
from pi_sandbox.undo.records import State, Survey, is_same
from pi_sandbox.undo.restore import Plan

MAX_FILE_BYTES, MAX_DIFF_LINES, MAX_NAMED = 1 << 20, 10_000, 20
# Past this many changed lines in one file, working out the smallest diff could take minutes.
_MAX_COMPARED_LINES = 4000

# Project files that editors, shells, git and agents run or obey without being asked to.
_RUN_UNASKED = re.compile(
    r"""(?ix) / (
        \.pi / (?! .* \.(jsonl|log) $ ) .+  |  \.agents / skills / .+
      | \.(husky|githooks|claude|cursor|codex|gemini|windsurf|opencode|continue|zed|devcontainer) / .+
      | \.vscode / (tasks|settings|launch|mcp) \.json  |  [^/]+ \.code-workspace
      | \.idea / (workspace\.xml | runConfigurations/.+ | watcherTasks\.xml | startup\.xml)
      | \.envrc | \.?mise(\.local)?\.toml | \.mcp\.json | opencode\.jsonc? | \.aider\.conf\.yml
      | \.pre-commit-config\.ya?ml | \.?lefthook(-local)?\.(ya?ml|toml|json)
      | \.exrc | \.nvimrc | \.nvim\.lua | \.lazy\.lua | \.dir-locals\.el
    ) $"""
)
_INSTALLED = re.compile(r"/(node_modules|site-packages)/")


def is_git_data(path: str) -> bool:
    return "/.git/" in f"{path}/"


def run_unasked(recorded: Recorded, project: str) -> list[str]:
    """The changed files that some program will run by itself."""
    return [
        path
        for path, (_, after) in _files(recorded.changes).items()
        if after
        and not _INSTALLED.search(inside := path.removeprefix(project))
        and (_RUN_UNASKED.search(inside) or within_any(path, recorded.reviewed))
    ]


def summary(changes: Mapping[str, Change], project: str) -> str:
    """Such as "2 files (1 modified, 1 added: a.py, b.py) and git's data"."""
    files = _files(changes)
    counts = Counter("added" if not before else "modified" if after else "deleted" for before, after in files.values())
    parts = [f"{counts[kind]:,} {kind}" for kind in ("modified", "added", "deleted") if counts[kind]]
    named = f": {', '.join(name(path, project) for path in files)}" if len(files) <= 3 else ""
    words = [f"{_count(len(files), 'file')} ({', '.join(parts)}{named})"] if files else []
    if not files and (folders := sum(not is_git_data(path) for path in changes)):
        words.append(_count(folders, "folder"))
    return " and ".join(words + ["git's data"] * any(map(is_git_data, changes))) or "nothing"


def heading(recorded: Recorded) -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(int(recorded.run.id[:16], 16) / 1e9))
    return f"{recorded.run.id[-6:]}  {when}  {one_line(recorded.run.title, 60)}{' (undone)' * recorded.is_undone}"


def left_alone(planned: Plan, project: str) -> list[str]:
    lines = [f"Left alone: {name(path, project)}, since {why}." for path, why in sorted(planned.left.items())]
    return lines[:MAX_NAMED] + [f"And {len(lines) - MAX_NAMED:,} more."] * (len(lines) > MAX_NAMED)


def name(path: str, project: str) -> str:
    relative = os.path.relpath(path, project)
    return one_line(_shown(path if relative.startswith("../../") else relative), 500)


def diff(recorded: Recorded, project: str, only: Iterable[str] | None = None) -> str:
    files, moved, lines = _files(recorded.changes), recorded.moved(), list[str]()
    # What a person wrote or will read comes before what an installer brought.
    paths = sorted(files if only is None else only, key=lambda path: bool(_INSTALLED.search(path)))
    with Survey() as survey:
        for done, path in enumerate(paths):
            if len(lines) > MAX_DIFF_LINES:
                lines.append(f"And {_count(len(paths) - done, 'more file')}.")
                break
            before = files[path].before
            old = (recorded.kept(before) or _living(recorded, survey, moved.get(before.key))) if before else None
            lines += _file_diff(name(path, project), files[path], old, _living(recorded, survey, path))
    if only is None and (count := sum(map(is_git_data, recorded.changes))):
        lines.append(f"Git's data: {_count(count, 'path')} changed.")
    return "\n".join(lines)


def _living(recorded: Recorded, survey: Survey, path: str | None) -> str | None:
    return path if path and is_same(survey.state(path), recorded.changes[path].after) else None


def _file_diff(shown: str, change: Change, old_file: str | None, new_file: str | None) -> Iterator[str]:
    before, after = change
    yield f"--- {f'a/{shown}' if before else os.devnull}"
    yield f"+++ {f'b/{shown}' if after else os.devnull}"
    if before and after and before.mode != after.mode:
        yield f"Mode {stat.filemode(before.mode)} became {stat.filemode(after.mode)}."
    old, new = _lines(before, old_file), _lines(after, new_file)
    if isinstance(old, str) or isinstance(new, str):
        yield old if isinstance(old, str) else str(new)
    elif (count := len(set(old).symmetric_difference(new))) > _MAX_COMPARED_LINES and old and new:
        yield f"About {count:,} lines differ."
    else:
        body = list(unified_diff(old, new, lineterm=""))[2:]
        yield from body[:MAX_DIFF_LINES]
        yield from [f"And {len(body) - MAX_DIFF_LINES:,} more lines."] * (len(body) > MAX_DIFF_LINES)


def _lines(state: State | None, file: str | None) -> list[str] | str:
    """The text, or why it is not shown."""
    if not state or stat.S_ISDIR(state.mode) or (state.mode and not state.size):
        return []
    if stat.S_ISLNK(state.mode):
        return [f"(a link to {_shown(os.fsdecode(state.link))})"]
    if state.size > MAX_FILE_BYTES:
        return f"Not shown: it has {state.size:,} bytes."
    try:
        data = read_bytes(Path(file), root=Path("/"), limit=MAX_FILE_BYTES) if file else None
    except UserError:
        data = None
    if data is None:
        return "Not shown: it has been changed since, or did not fit the journal."
    return "Not shown: it is binary." if b"\0" in data else data.decode(errors="replace").removesuffix("\n").split("\n")


def _files(changes: Mapping[str, Change]) -> dict[str, Change]:
    return {
        path: change
        for path, change in changes.items()
        if not is_git_data(path) and any(state and not stat.S_ISDIR(state.mode) for state in change)
    }


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _shown(path: str) -> str:
    return path.encode(errors="backslashreplace").decode()
