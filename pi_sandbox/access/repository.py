"""The project's repository, and what the user's own git settings name."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from pi_sandbox.gate import git
from pi_sandbox.gate.looking import read
from pi_sandbox.kernel.paths import entries, links_in, within
from pi_sandbox.packages import programs
from pi_sandbox.places import Places

# Where there is no gate, the search for nested repositories stops after this many entries.
MAX_SEARCHED = 2000


class UserGit(NamedTuple):
    # Empty if there is none outside the project.
    program: str
    files: list[str]
    named: git.Named

    @classmethod
    def find(cls, places: Places, environ: Mapping[str, str]) -> "UserGit":
        home, program = str(places.home), programs.find("git", programs.environment(places)) or ""
        # The user's other shells may not have these variables, so the usual files count as well.
        files = ["/etc/gitconfig", environ.get("GIT_CONFIG_SYSTEM", "")]
        files += [f"{environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git/config", f"{home}/.gitconfig"]
        files += [environ.get("GIT_CONFIG_GLOBAL", "")]
        files = [os.path.join(places.project, file) for file in files if file]
        named = git.Named()
        for file in files:
            # No jail writes these files, so none can make them unreadable.
            with suppress(OSError):
                named |= git.named_by(program, [file], home)
        for name, key in environ.items():
            if name.startswith("GIT_CONFIG_KEY_"):
                named |= git.named_in(key.lower(), environ.get(name.replace("_KEY_", "_VALUE_"), ""), home)
        if templates := environ.get("GIT_TEMPLATE_DIR"):
            named[templates] = False
        return cls(program, files, named)

    @property
    def obeyed(self) -> list[str]:
        """What is named by a whole path. The gate sees to the rest, in each work tree."""
        named = [
            path for path, if_file in self.named.items() if path[0] == "/" and (not if_file or os.path.isfile(path))
        ]
        return [*self.files, *named, *links_in(named)]


class Repository(NamedTuple):
    # The nearest folder at or above the project that has a .git entry.
    top: str
    git_dirs: list[str]
    # Whether those agree that they are this work tree's. A stranger's .git file can name any folder.
    is_confirmed: bool


def find(project: str, program: str) -> Repository | None:
    top = project
    while not os.path.lexists(f"{top}/.git"):
        if top == "/":
            return None
        top = os.path.dirname(top)
    # As git, which takes no repository of another user's for the project's.
    if top != project and os.lstat(f"{top}/.git").st_uid != os.stat(project).st_uid:
        return None
    try:
        folders = git.git_dirs(top)
        return Repository(top, folders, bool(folders) and _points_back(top, folders, program))
    except OSError:
        return Repository(top, [], False)


def identity(places: Places, environ: Mapping[str, str]) -> dict[str, str]:
    """The name and address that the user commits under here, as variables for a git that cannot read the settings."""
    user = UserGit.find(places, environ)
    own = find(str(places.project), user.program)
    files = [*user.files, *(f"{folder}/config" for folder in (own.git_dirs if own and own.is_confirmed else ()))]
    settings: dict[str, str] = {}
    for file in files:
        with suppress(OSError):
            settings.update(git.settings(user.program, read(file)))
    return {
        f"GIT_{role}_{part.upper()}": settings[f"user.{part}"]
        for role in ("AUTHOR", "COMMITTER")
        for part in ("name", "email")
        if f"user.{part}" in settings
    }


def _points_back(top: str, folders: list[str], program: str) -> bool:
    entry = os.path.join(top, ".git")
    if len(folders) == 2:
        git_dir, common = folders
        is_worktree = os.path.dirname(git_dir) == f"{common}/worktrees" and os.path.isfile(f"{common}/HEAD")
        # What lies in the project is the stranger's word too.
        return is_worktree and not within(git_dir, top) and git.resolve(git_dir, read(f"{git_dir}/gitdir")) == entry
    (git_dir,) = folders
    if git_dir == entry:
        return True
    settings = git.settings(program, read(f"{git_dir}/config"))
    return any(key == "core.worktree" and git.resolve(git_dir, os.fsencode(value)) == top for key, value in settings)


def work_trees_in(root: str) -> Iterator[str]:
    """Those that a short search finds."""
    pending, left = deque([root]), MAX_SEARCHED
    while pending and left > 0:
        found = entries(folder := pending.popleft())
        left -= 10 + len(found)
        if any(entry.name == ".git" for entry in found):
            yield folder
        pending += [e.path for e in found if e.name not in (".git", "node_modules") and e.is_dir(follow_symlinks=False)]
