"""What a real path is to the gate: who may write there, and whether git or the agent obeys it. Decides nothing."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from pi_sandbox.gate import git
from pi_sandbox.kernel.paths import entries, within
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
    HOOKS_FOLDER = auto()
    # Judged by content.
    SETTINGS = auto()
    POINTER = auto()
    COMMONDIR = auto()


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
    # The folders named `hooks` that it is or lies in.
    hooks: tuple[str, ...] = ()


# With both of these in it, git takes any folder for a repository's.
GIT_MARKS = ("objects", "refs")
_GIT_NAMES = {".git", "hooks", "commondir", *git.SETTINGS_FILES}
# How long what was learnt about a folder holds. Only the user can change it meanwhile.
_FRESH_SECONDS = 0.5
_MAX_FOLDERS = 20_000


class Guards:
    """Names are compared in any letter case, as some file systems do."""

    def __init__(self, spec: GateSpec, on_learning: Callable[[], None]) -> None:
        self.git, self._home, self._top = map(os.fsdecode, (spec.git, spec.home, spec.top))
        # What git obeys and also tracks. It has to be writable, so a change is shown afterwards.
        self.reviewed: set[str] = set()
        self._on_learning = on_learning
        self._named = {os.fsdecode(path): if_file for path, if_file in spec.named.items()}
        areas = ((spec.native, Area.NATIVE), (spec.served, Area.SERVED), (spec.journaled, Area.JOURNALED))
        self._areas = {os.fsdecode(path): area for paths, area in areas for path in paths}
        self.on_request = {os.fsdecode(path): name for path, name in spec.on_request.items()}
        self._own_git_dirs = set(map(os.fsdecode, spec.git_dirs))
        self._git_dirs = set(self._own_git_dirs)
        self._fixed: dict[str, Guard] = {}
        # The folders that lead to something guarded. Another folder or a link in their place would change it.
        self._pins: dict[str, Guard] = {}
        self._pins_file = os.path.join(os.fsdecode(spec.journal), "pins") if spec.journal else None
        # The last names of all the paths above: any other name has the place of its folder.
        self._notable = _GIT_NAMES | {os.path.basename(path).casefold() for path in (*self._areas, *self._git_dirs)}
        self._folders: dict[str, Place] = {}
        self._expires = 0.0
        for path in map(os.fsdecode, (*spec.journaled, *spec.served)):
            self._pin(path, Guard(Kind.PROTECTED, path, "it is a folder that the sandbox was given", True))
        for name, reason in spec.protected.items():
            self._fix(Guard(Kind.PROTECTED, os.fsdecode(name), reason, True))
        for path in os.fsdecode(git.read(self._pins_file or "")).split("\0")[:-1]:
            self._pin(path, _pointed_at(path))

    def forget(self) -> None:
        self._folders.clear()

    def place(self, folder: str, name: str) -> Place:
        if time.monotonic() > self._expires or len(self._folders) > _MAX_FOLDERS:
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

    def pin_on(self, path: str) -> Guard | None:
        return self._pins.get(path.casefold())

    def is_git_dir(self, folder: str) -> bool:
        if os.path.basename(folder).casefold() == ".git" or folder in self._git_dirs:
            return True
        return all(_exists(f"{folder}/{mark}") for mark in GIT_MARKS) or _exists(f"{folder}/commondir")

    def keep_reachable(self, git_dir: str) -> None:
        """A .git file names this folder by its whole path, so no link may ever take a place on that path."""
        if not any(within(git_dir, own) for own in self._own_git_dirs) and not self.pin_on(git_dir):
            self._pin(git_dir, _pointed_at(git_dir))
            if self._pins_file:
                with suppress(OSError), open(self._pins_file, "ab") as file:
                    file.write(os.fsencode(git_dir) + b"\0")

    def named_paths(self, top: str, git_dirs: list[str]) -> list[str]:
        return git.named_paths(self.git, self._home, top, git_dirs, self._named)

    def _git_guard(self, place: Place, folder: str, name: str) -> Guard | None:
        path, key = f"{folder}/{name}", name.casefold()
        for hooks in place.hooks:
            if is_hook_name(key, place.in_git) and self.is_git_dir(git_dir := os.path.dirname(hooks)):
                kind = Kind.HOOKS_FOLDER if hooks == path else Kind.HOOK
                return Guard(kind, hooks, "git runs the hooks in it", git_dir in self._own_git_dirs)
        if key == ".git":
            return Guard(Kind.POINTER, path, "it tells git which settings and hooks to obey")
        if key == "commondir":
            return Guard(Kind.COMMONDIR, path, "it tells git which settings and hooks to obey")
        if key in git.SETTINGS_FILES and self.is_git_dir(folder):
            return Guard(Kind.SETTINGS, path, "git's settings can name programs", folder in self._own_git_dirs)
        return None

    def _learn(self, folder: str) -> Place:
        """Goes down from the nearest folder that is known, and reads the settings of each repository on the way."""
        below = []
        while folder and folder not in self._folders:
            below.append(folder)
            folder = folder.rpartition("/")[0]
        place = self._folders.get(folder) or Place(Area.OUTSIDE)
        for path in reversed(below):
            above, place = place, self._step(place, path)
            if (place.area >= Area.SERVED or self.pin_on(path)) and not place.in_git and _exists(f"{path}/.git"):
                known = len(self._fixed), len(self._git_dirs)
                self._read_repository(path)
                if known != (len(self._fixed), len(self._git_dirs)):
                    self._folders.clear()
                    place = self._step(above, path)
            self._folders[path] = place
        if place.area >= Area.SERVED:
            self._on_learning()
        return place

    def _step(self, above: Place, path: str) -> Place:
        key = path.rpartition("/")[2].casefold()
        if key not in self._notable:
            return above
        return Place(
            self._areas.get(path, above.area),
            above.guard or self._fixed.get(path.casefold()),
            above.in_git or key == ".git" or path in self._git_dirs,
            (*above.hooks, path) if key == "hooks" else above.hooks,
        )

    def _read_repository(self, top: str) -> None:
        git_dirs = git.git_dirs(top)
        for git_dir in git_dirs:
            if not re.search(r"/\.git(/|$)", git_dir):
                self._git_dirs.add(git_dir)
                self._notable.add(os.path.basename(git_dir).casefold())
            if entries(f"{git_dir}/worktrees"):
                self.keep_reachable(f"{git_dir}/worktrees")
        for path in self.named_paths(top, git_dirs):
            if path in self.reviewed or path.casefold() in self._fixed:
                continue
            if git_dirs and within(path, top) and git.is_tracked(self.git, git_dirs[0], path[len(top) + 1 :]):
                self.reviewed.add(path)
            else:
                self._fix(Guard(Kind.NAMED, path, "git's settings name it, so git runs or obeys it", top == self._top))

    def _fix(self, guard: Guard) -> None:
        self._fixed.setdefault(guard.subject.casefold(), guard)
        self._notable.add(os.path.basename(guard.subject).casefold())
        self._pin(os.path.dirname(guard.subject), guard)

    def _pin(self, path: str, guard: Guard) -> None:
        while path != "/":
            known = self.pin_on(path)
            if not known or (guard.is_own and not known.is_own):
                self._pins[path.casefold()] = guard
            path = os.path.dirname(path)


def is_hook_name(name: str, in_git: bool) -> bool:
    """Outside .git only names like git's own count: a source folder may by chance look like a repository's."""
    return not name.casefold().endswith(".sample") if in_git else "." not in name


def _pointed_at(path: str) -> Guard:
    return Guard(Kind.NAMED, path, "a worktree takes its settings and hooks from it")


def _exists(path: str) -> bool:
    return os.access(path, os.F_OK, follow_symlinks=False)
