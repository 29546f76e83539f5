"""What a real path is to the gate: who may write there, and whether git or the agent obeys it. Decides nothing."""

import errno
import os
import time
from collections.abc import Callable
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from pi_sandbox.gate import git
from pi_sandbox.gate.looking import exists, has_lost_name, has_other_names, names_of
from pi_sandbox.gate.references import References
from pi_sandbox.kernel.paths import entries, within, within_any
from pi_sandbox.wire.jobs import GateSpec


class Area(IntEnum):
    OUTSIDE = 0
    # The job writes there by its own rights.
    NATIVE = 1
    # The gate writes there for it.
    SERVED = 2
    JOURNALED = 3


class Kind(Enum):
    # Never changed.
    PROTECTED = auto()
    # Changed with a person's yes.
    NAMED = auto()
    HOOK = auto()
    # Free while it holds no hook.
    HOOKS_FOLDER = auto()
    # Judged by content.
    SETTINGS = auto()
    POINTER = auto()
    COMMONDIR = auto()
    REBASE_STEPS = auto()


class Guard(NamedTuple):
    kind: Kind
    # The guarded file or folder, which may lie above the path that was asked about.
    subject: str
    reason: str
    # Whether it belongs to the project's own repository. What belongs to a nested one can be deleted freely.
    is_own: bool = False


class Place(NamedTuple):
    area: Area
    guard: Guard | None = None
    in_git: bool = False
    # The folders that it is or lies in whose names are in HOOKS_FOLDERS.
    hooks: tuple[str, ...] = ()


# With both of these in it, git takes any folder for a repository's.
GIT_MARKS = ("objects", "refs")
# Git obeys the files in these folders of a git directory. The last two are an old way to set up a remote.
HOOKS_FOLDERS = {
    "hooks": "git runs the hooks in it",
    "remotes": "it tells git where to push",
    "branches": "it tells git where to push",
}
_GIT_NAMES = {".git", "commondir", "git-rebase-todo", *HOOKS_FOLDERS, *git.SETTINGS_FILES}
# How long what was learnt about a folder holds. Only the user can change it meanwhile.
_FRESH_SECONDS = 0.5
# Of each thing that is remembered.
_MAX_ENTRIES = 20_000


class Guards:
    """Names are compared in any letter case, as some file systems do."""

    def __init__(self, spec: GateSpec, on_learning: Callable[[], None]) -> None:
        self.git, self.top = os.fsdecode(spec.git), os.fsdecode(spec.top)
        self._home, self._journal = os.fsdecode(spec.home), os.fsdecode(spec.journal)
        # What git obeys and also tracks. It has to be writable, so a change is shown afterwards.
        self.reviewed: set[str] = set()
        self._on_learning = on_learning
        self._named = {os.fsdecode(path): if_file for path, if_file in spec.named.items()}
        areas = ((spec.native, Area.NATIVE), (spec.served, Area.SERVED), (spec.journaled, Area.JOURNALED))
        self._areas = {os.fsdecode(path): area for paths, area in areas for path in paths}
        self.on_request = {os.fsdecode(path): name for path, name in spec.on_request.items()}
        self.own_git_dirs = set(map(os.fsdecode, spec.git_dirs))
        self._git_dirs = set(self.own_git_dirs)
        # What is protected, or named by git's settings, by its path in small letters.
        self._fixed: dict[str, Guard] = {}
        # The folders that lead to something guarded. Another folder or a link in their place would change it.
        self._pins: dict[str, Guard] = {}
        self.references = References(f"{self._journal}/pins" if self._journal else None)
        # Files whose names are all known to be unguarded and in one root, by device and inode.
        self._contained: set[tuple[int, int]] = set()
        # The last names of all the paths above: any other name has the place of its folder.
        self._notable = _GIT_NAMES | {os.path.basename(path).casefold() for path in (*self._areas, *self._git_dirs)}
        self._folders: dict[str, Place] = {}
        self._expires = 0.0
        for path in map(os.fsdecode, (*spec.journaled, *spec.served)):
            self._pin(path, Guard(Kind.PROTECTED, path, "it is a folder that the sandbox was given", True))
        for name, reason in spec.protected.items():
            self._fix(Guard(Kind.PROTECTED, os.fsdecode(name), reason, True))

    def forget(self) -> None:
        """Between commands, when the user may have changed anything."""
        self._contained.clear()
        self.forget_folders()

    def forget_folders(self) -> None:
        self._folders.clear()

    def place(self, folder: str, name: str) -> Place:
        """Raises OSError if a closed folder on the way hides what it is."""
        if time.monotonic() > self._expires or len(self._folders) > _MAX_ENTRIES:
            self._folders.clear()
            self._expires = time.monotonic() + _FRESH_SECONDS
        place = self._folders.get(folder) or self._learn(folder)
        key = name.casefold()
        if key in self._notable:
            place = self._step(place, f"{folder}/{name}")
        elif not place.hooks:
            return place
        if place.guard or place.area < Area.SERVED:
            return place
        return place._replace(guard=self._git_guard(place, folder, name))

    def root_of(self, path: str) -> str:
        """The nearest of the job's own and given folders that holds the path."""
        return max((root for root in self._areas if within(path, root)), key=len, default="")

    def area_of(self, path: str) -> Area:
        return self._areas.get(self.root_of(path), Area.OUTSIDE)

    def pin_on(self, path: str) -> Guard | None:
        return self._pins.get(path.casefold())

    def is_git_dir(self, folder: str) -> bool:
        if os.path.basename(folder).casefold() == ".git" or folder in self._git_dirs:
            return True
        if all(exists(f"{folder}/{mark}") for mark in GIT_MARKS):
            return True
        return exists(f"{folder}/commondir") and not os.path.isdir(f"{folder}/commondir")

    def is_contained(self, path: str, status: os.stat_result) -> bool:
        """Whether writing to this file changes nothing that is guarded or outside, through a hard link."""
        if not has_other_names(path, status) or (status.st_dev, status.st_ino) in self._contained:
            return True
        if has_lost_name(path, status):
            return False  # The journal may keep this very file, for undo to put back.
        names = names_of(status, list(filter(None, (self._journal, self.root_of(path)))))
        if len(names) < status.st_nlink or any(self.place(*os.path.split(name)).guard for name in names):
            return False
        self.note_contained(status)
        return True

    def note_contained(self, status: os.stat_result) -> None:
        if len(self._contained) < _MAX_ENTRIES:
            self._contained.add((status.st_dev, status.st_ino))

    def keep_reachable(self, git_dir: str) -> None:
        """A .git file names this folder by its whole path. No link can be made in the project's own anyway."""
        if not within_any(git_dir, self.own_git_dirs):
            self.references.add(git_dir)

    def named_paths(self, top: str, git_dirs: list[str]) -> list[str]:
        return git.named_paths(self.git, self._home, top, git_dirs, self._named)

    def _git_guard(self, place: Place, folder: str, name: str) -> Guard | None:
        path, key = f"{folder}/{name}", name.casefold()
        for hooks in place.hooks:
            git_dir, hooks_name = os.path.split(hooks)
            if is_obeyed(hooks, key, place.in_git) and self.is_git_dir(git_dir):
                kind = Kind.HOOKS_FOLDER if hooks == path else Kind.HOOK
                return Guard(kind, hooks, HOOKS_FOLDERS[hooks_name.casefold()], git_dir in self.own_git_dirs)
        if key == "git-rebase-todo" and place.in_git:
            return Guard(Kind.REBASE_STEPS, path, "`git rebase --continue` runs the commands in it")
        if key == ".git":
            return Guard(Kind.POINTER, path, "it tells git which settings and hooks to obey")
        if key == "commondir":
            return Guard(Kind.COMMONDIR, path, "it tells git which settings and hooks to obey")
        if key in git.SETTINGS_FILES and self.is_git_dir(folder):
            return Guard(Kind.SETTINGS, path, "git's settings can name programs", folder in self.own_git_dirs)
        return None

    def _learn(self, folder: str) -> Place:
        # The project's settings can name a path in any root.
        if self.top not in self._folders and self.area_of(folder) >= Area.SERVED:
            self._descend(self.top)
        place = self._descend(folder)
        if place.area >= Area.SERVED:
            self._on_learning()
        return place

    def _descend(self, folder: str) -> Place:
        """Goes down from the nearest folder that is known, and reads the settings of each repository on the way."""
        below = []
        while folder and folder not in self._folders:
            below.append(folder)
            folder = folder.rpartition("/")[0]
        place = self._folders.get(folder) or Place(Area.OUTSIDE)
        for path in reversed(below):
            above, place = place, self._step(place, path)
            if (place.area >= Area.SERVED or self.pin_on(path)) and (exists(f"{path}/.git") or self.is_git_dir(path)):
                try:
                    self._read_repository(path)
                    place = self._step(above, path)
                except OSError as error:
                    reason = f"git's settings may name any file in it, and cannot be checked: {error.strerror}"
                    place = place._replace(guard=place.guard or Guard(Kind.NAMED, path, reason, path == self.top))
            self._folders[path] = place
        return place

    def _step(self, above: Place, path: str) -> Place:
        key = path.rpartition("/")[2].casefold()
        if key not in self._notable:
            return above
        # The outermost guard holds, but no yes to it opens what is protected.
        guard = self._fixed.get(path.casefold())
        if above.guard and not (guard and guard.kind is Kind.PROTECTED):
            guard = above.guard
        return Place(
            self._areas.get(path, above.area),
            guard,
            above.in_git or key == ".git" or path in self._git_dirs,
            (*above.hooks, path) if key in HOOKS_FOLDERS else above.hooks,
        )

    def _read_repository(self, folder: str) -> None:
        """For the top of a work tree, a git directory, or a folder that is both."""
        if self.is_git_dir(folder):
            for path in self.named_paths(folder, git.with_common_dir(folder)):
                self._guard_named(path, folder in self.own_git_dirs)
        if not exists(f"{folder}/.git"):
            return
        git_dirs = git.git_dirs(folder)
        for git_dir in git_dirs:
            if "/.git/" not in f"{git_dir}/" and git_dir not in self._git_dirs:
                self._git_dirs.add(git_dir)
                self._notable.add(os.path.basename(git_dir).casefold())
                self.forget_folders()
            if entries(f"{git_dir}/worktrees"):
                self.keep_reachable(f"{git_dir}/worktrees")
        for path in self.named_paths(folder, git_dirs):
            if path in self.reviewed or path.casefold() in self._fixed:
                continue
            can_be_tracked = git_dirs and within(path, folder) and not within_any(path, git_dirs)
            if can_be_tracked and git.is_tracked(self.git, git_dirs[0], os.path.relpath(path, folder)):
                self._check_room()
                self.reviewed.add(path)
            else:
                self._guard_named(path, folder == self.top)

    def _guard_named(self, path: str, is_own: bool) -> None:
        if path not in self.reviewed and path.casefold() not in self._fixed:
            self._check_room()
            self._fix(Guard(Kind.NAMED, path, "git's settings name it, so git runs or obeys it", is_own))

    def _check_room(self) -> None:
        if max(len(self._fixed), len(self._pins), len(self.reviewed)) >= _MAX_ENTRIES:
            raise OSError(errno.ENOSPC, "there are too many repositories")

    def _fix(self, guard: Guard) -> None:
        self._fixed.setdefault(guard.subject.casefold(), guard)
        self._notable.add(os.path.basename(guard.subject).casefold())
        self._pin(os.path.dirname(guard.subject), guard)
        self.forget_folders()

    def _pin(self, path: str, guard: Guard) -> None:
        while path.strip("/"):
            known = self.pin_on(path)
            if not known or (guard.is_own and not known.is_own):
                self._pins[path.casefold()] = guard
            path = os.path.dirname(path)


def is_obeyed(hooks: str, name: str, in_git: bool) -> bool:
    """Whether git may obey a file of this name in one of HOOKS_FOLDERS."""
    if os.path.basename(hooks).casefold() != "hooks":
        return True
    # Outside .git only names like git's own count: a source folder may by chance look like a repository's.
    return not name.casefold().endswith(".sample") if in_git else "." not in name
