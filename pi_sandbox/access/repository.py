"""Which folders a git repository uses, and which files in it git obeys. Git itself is never run: it would obey them."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pi_core.errors import UserError
from pi_core.files import read_bytes
from pi_sandbox.kernel.paths import entries, within

CONTROL_FILES = ("hooks", "config", "config.worktree", "commondir")
# The search for nested repositories stops after this many entries, so that it stays quick in any tree.
MAX_SEARCHED = 2000
_MAX_INCLUDES = 32
_GITLINK_MODE = (0o160000).to_bytes(4)
_NOT_SEARCHED = frozenset({"node_modules", "__pycache__", "site-packages"})


def text_of(path: str) -> str:
    try:
        return os.fsdecode(read_bytes(Path(path), limit=1 << 20)) if os.path.exists(path) else ""
    except UserError:
        return ""


def _resolve(base: str, path: str) -> str:
    return os.path.realpath(os.path.join(base, path.rstrip("\r\n").replace("\0", "")))


def top_of(project: str) -> str | None:
    """The nearest folder at or above the project that has a .git entry."""
    while not os.path.lexists(f"{project}/.git"):
        if project == "/":
            return None
        project = os.path.dirname(project)
    return project


def git_dirs(top: str) -> list[str]:
    """The git directory that `top`'s .git entry names, then its common directory if it has one. Unchecked."""
    git_dir = os.path.realpath(f"{top}/.git")
    if not os.path.isdir(git_dir):
        pointer = text_of(git_dir)
        if not pointer.startswith("gitdir: "):
            return []
        git_dir = _resolve(top, pointer.removeprefix("gitdir: "))
    common = text_of(f"{git_dir}/commondir")
    return [git_dir, _resolve(git_dir, common)] if common else [git_dir]


def points_back(top: str, folders: list[str]) -> bool:
    """Whether these git directories agree that they are `top`'s. A stranger's .git file can name any folder."""
    entry = os.path.join(top, ".git")
    if len(folders) == 2:
        git_dir, common = folders
        is_worktree = os.path.dirname(git_dir) == f"{common}/worktrees" and os.path.isfile(f"{common}/HEAD")
        # What lies in the project is the stranger's word too.
        return is_worktree and not within(git_dir, top) and _resolve(git_dir, text_of(f"{git_dir}/gitdir")) == entry
    (git_dir,) = folders
    return git_dir == entry or any(_resolve(git_dir, path) == top for path in _values(f"{git_dir}/config", "worktree"))


def control_files(git_dir: str) -> list[str]:
    """What git obeys in a git directory and in those of its submodules and worktrees, existing or not."""
    found: list[str] = []
    pending = [(git_dir, True)]
    while pending:
        folder, is_git_dir = pending.pop()
        if is_git_dir:
            found += [f"{folder}/{name}" for name in CONTROL_FILES]
            inner = [path for name in ("modules", "worktrees") if os.access(path := f"{folder}/{name}", os.F_OK)]
        else:
            inner = [entry.path for entry in entries(folder) if entry.is_dir()]
        for path in inner:
            if os.path.islink(path):
                found.append(path)
            else:
                pending.append((path, not is_git_dir and os.path.lexists(f"{path}/HEAD")))
    return found


def _values(config: str, key: str) -> list[str]:
    """Every value of a key, in whatever section: protecting one path too many does no harm."""
    text = text_of(config)
    if key not in text.lower():
        return []
    found = re.findall(rf'(?im)(?:^|\])[ \t]*{key}[ \t]*=((?:"(?:\\.|[^"\\\n])*"|\\.|[^"\\#;\n])*)', text)
    return [re.sub(r'\\(.)|"', r"\1", value.strip()) for value in found if value.strip()]


def named_by_config(top: str, configs: list[str], home: str) -> list[str]:
    """The files that these configuration files include, and the hook folders that any of them names."""

    def place(base: str, value: str) -> str:
        return os.path.normpath(os.path.join(base, home + value[1:] if value.startswith("~/") else value))

    configs, named = list(configs), []
    for config in configs:
        for value in _values(config, "path"):
            included = place(os.path.dirname(config), value)
            if included not in configs and len(configs) < _MAX_INCLUDES:
                configs.append(included)
                named.append(included)
        for value in _values(config, "hookspath"):
            # husky's folder "_" only passes each hook on to the script of that name above it.
            named.append(place(top, value).removesuffix("/_"))
    return [path for path in named if "\0" not in path]


def nested(project: str) -> Iterator[str]:
    """The .git and .pi entries beneath a project: its submodules', and those that a short search finds."""
    for path in _values(f"{project}/.gitmodules", "path"):
        yield f"{_resolve(project, path)}/.git"
    pending, left = deque([project]), MAX_SEARCHED
    while pending and left > 0:
        with suppress(OSError), os.scandir(pending.popleft()) as found:
            left -= 10
            for entry in found:
                if (left := left - 1) < -MAX_SEARCHED:
                    break
                if entry.name in (".git", ".pi"):
                    yield entry.path
                elif entry.name[0] != "." and entry.name not in _NOT_SEARCHED and entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)


def gitlinks(index: str) -> list[str]:
    """The nested repositories that an index file lists. See gitformat-index(5)."""
    try:
        data = read_bytes(Path(index), limit=256 << 20)
    except UserError:
        return []
    if _GITLINK_MODE not in data:
        return []
    is_packed, count = data[7] == 4, int.from_bytes(data[8:12])
    fixed = 74 if "sha256" in _values(f"{os.path.dirname(index)}/config", "objectformat") else 62
    found, position, name = [], 12, b""
    with suppress(IndexError, ValueError):
        for _ in range(count):
            start = position + fixed + (2 if data[position + fixed - 2] & 0x40 else 0)
            dropped = -1 if is_packed else len(name)
            while is_packed:
                dropped, start = ((dropped + 1) << 7 | data[start] & 0x7F) & 0xFFFFFF, start + 1
                if data[start - 1] < 0x80:
                    break
            end = data.index(0, start)
            name = (name[: len(name) - dropped] + data[start:end])[:4096]
            if data[position + 24 : position + 28] == _GITLINK_MODE:
                found.append(os.fsdecode(name))
            position = end + 1 if is_packed else position + (end - position + 8) // 8 * 8
    return found
