"""Decides what the agent's own tools may reach in a project."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from pi_sandbox.access import repository, writes
from pi_sandbox.access.home_settings import is_program, is_public_git_setting
from pi_sandbox.access.private_folders import OpenPaths, closed_folders
from pi_sandbox.access.protected import Protected
from pi_sandbox.access.repository import Repository
from pi_sandbox.access.settings_above import settings_above
from pi_sandbox.gate import git, looking
from pi_sandbox.kernel import paths
from pi_sandbox.kernel.paths import RUN, WORK, Rule, entries, grant_resolved, overlap, within, within_any
from pi_sandbox.kernel.spec import Spec
from pi_sandbox.kernel.support import landlock_abi
from pi_sandbox.links import SHARED_TEMP
from pi_sandbox.places import Places
from pi_sandbox.wire.jobs import GateSpec

_DEVICE = paths.READ | paths.WRITE_FILE | paths.TRUNCATE
# Root owns the disks, and anyone owns their terminal, so the rest of /dev stays closed.
_DEVICES = (b"/dev/null", b"/dev/zero", b"/dev/full", b"/dev/random", b"/dev/urandom")


# Many a file of secrets can be read as git's settings too.
_GIT_SECTIONS = r"(user|core|commit|tag|gpg|alias|pull|push|fetch|merge|diff|rebase|branch|remote|url|filter|color)\..*"
# Plain settings inside a credential store. ssh finds them by the user database, whatever HOME is.
_PUBLIC_IN_STORES = ("/.ssh/known_hosts", "/.ssh/config", ".pub")


class Mode(NamedTuple):
    """What this machine offers."""

    gate: bool
    namespaces: bool


class ToolJail:
    """First works out the folders. `specs` then takes the private ones, which depend on those."""

    def __init__(
        self,
        places: Places,
        protected: Protected,
        mode: Mode,
        *,
        read_only: bool,
        temp: str,
        extra_read: Sequence[str] = (),
        extra_write: Sequence[str] = (),
    ) -> None:
        self._places, self._protected, self._mode, self._extra_read = places, protected, mode, extra_read
        self._repository = repository.find(str(places.project), protected.git.program)
        self._closed = closed_folders(places)
        # What is open in those, by its name and where that leads.
        self._open: dict[str, str] = {}
        self._unlinked: list[str] = []
        # Settings that programs find above the project.
        self.above: list[str] = []
        # What the user should know.
        self.notices: list[str] = []
        # Where the work is. Then the shared temp folders that tools write freely, and those that hold something
        # that has to be guarded.
        self.roots: list[str] = []
        self.free_temp: list[str] = []
        self.guarded_temp: list[str] = []
        if not read_only:
            if mode.gate or mode.namespaces:
                self._find_roots(extra_write)
            self._find_temp(temp)

    def untrusted(self) -> list[str]:
        """Where a tool or the project's author decides what a link leads to."""
        folders = [*self._work_trees(), *self.roots, *self.free_temp, *self.guarded_temp]
        return [str(self._places.state / "projects"), *(one for one in folders if not within(self._places.home, one))]

    def open_in_closed_folders(self, environ: Mapping[str, str], named: Sequence[str], caches: Sequence[str]) -> None:
        """Opens the toolchains and `named`. `caches` are opened too, but the tools' home has its own in their place."""
        places, own = self._places, self._repository
        found = OpenPaths(places, self._closed, self.untrusted())
        found.add_toolchains(environ)
        found.add(named)
        found.add(self._needed_by_git(own) if own and own.is_confirmed else ())
        found.add(caches)
        self.above = list(settings_above(places, self._closed, self.untrusted()))
        only_above = [path for path in self.above if path not in found.found]
        found.add(only_above)
        self._open = found.found
        self._unlinked = [*caches, *only_above, f"{places.home}/.cache/pre-commit", str(places.agent_dir)]

    def open_in_home(self) -> list[str]:
        """What the tools' home links to, by name from the user's."""
        home, names = f"{self._places.home}/", list[str]()
        usual = [name for name in self._open if not within_any(name, self._unlinked)]
        beside = [entry.path for entry in entries(home) if entry.name[0] != "."] if self._holds_home() else []
        for path in sorted({*usual, *beside, *self._work_trees(), *self._extra_read, *self.roots}):
            if path.startswith(home) and not within_any(name := path.removeprefix(home), names):
                names.append(name)
        return names

    def specs(self, private: Sequence[str]) -> tuple[Spec, GateSpec | None]:
        """`private` are the tools' own folders."""
        places, protected, own, mode = self._places, self._protected, self._repository, self._mode
        mounted = [*private, *self.free_temp, *self.roots] if mode.namespaces and not mode.gate else []
        closed = writes.closed_without_gate(places, protected, own, self.roots) if mounted else []
        spec = Spec(
            profile="command",
            rules=list(self._rules(mounted or [*private, *self.free_temp])),
            landlock_abi=landlock_abi(),
            gated=mode.gate,
            namespaces=mode.namespaces,
            writable_mounts=list(map(os.fsencode, mounted)),
            read_only_mounts=[os.fsencode(path) for path in closed if within_any(path, mounted)],
            shielded=[os.getpid()],
        )
        return spec, writes.gate_for(spec, places, protected, own, self.roots, self.guarded_temp) if mode.gate else None

    def _find_roots(self, extra: Sequence[str]) -> None:
        project, own, refusal = str(self._places.project), self._repository, self._protected.why_not_a_root
        roots = list(extra)
        if reason := refusal(project):
            self.notices.append(f"Tools cannot write in {project}, because {reason}. Start in another folder.")
        else:
            # A checkout changes the whole work tree, wherever in it git is run.
            roots += [own.top if own and not refusal(own.top) else project]
            roots += self._git_dirs(own, roots) if own and own.top in roots else []
            if os.geteuid() == 0 and os.stat(project).st_uid != 0:
                self.notices.append(
                    f"Tools have none of root's privileges, and {project} is another user's. Run as that user."
                )
        for root in dict.fromkeys(roots):
            if reason := refusal(root):
                self.notices.append(f"Tools cannot write in {root}, because {reason}.")
            else:
                self.roots.append(root)

    def _git_dirs(self, own: Repository, roots: list[str]) -> list[str]:
        """Those outside the work tree that a commit in it writes."""
        outside = [folder for folder in own.git_dirs if not within_any(folder, roots)]
        if own.is_confirmed or not outside:
            return outside
        self.notices.append(
            f"{outside[-1]} does not name this project as its own, so tools cannot commit to it. "
            "If you know that it is this project's repository, add it with `pi-sandbox allow write`."
        )
        return []

    def _find_temp(self, users_own: str) -> None:
        """Landlock opens all beneath a folder, so one that holds anything guarded is written through the gate."""
        protected, own, project = self._protected, self._repository, str(self._places.project)
        guarded = [project, *self.roots, *protected.unwritable]
        if own:
            guarded += [*own.git_dirs, *writes.obeyed_by_git(self._places, protected, own.top, own.git_dirs)]
        for temp in dict.fromkeys(map(os.path.realpath, (users_own, *SHARED_TEMP))):
            if not os.path.isdir(temp) or within_any(temp, (project, *self.roots)) or protected.why_not_a_root(temp):
                continue
            if not any(overlap(path, temp) for path in guarded):
                self.free_temp.append(temp)
            elif self._mode.gate and within_any(project, self.roots):
                self.guarded_temp.append(temp)

    def _holds_home(self) -> bool:
        return within(self._places.home, self._places.project)

    def _work_trees(self) -> list[str]:
        """The project, and its repository unless that is one of the user's dotfiles."""
        own, project = self._repository, str(self._places.project)
        if not own or any(within(folder, own.top) for folder in self._closed):
            return [project]
        return [project, own.top, *(own.git_dirs if own.is_confirmed else ())]

    def _needed_by_git(self, own: Repository) -> Iterator[str]:
        """What the repository's own settings and hooks lead to. They may be a stranger's, so no document counts."""
        program, home = self._protected.git.program, str(self._places.home)
        for path in writes.obeyed_by_git(self._places, self._protected, own.top, own.git_dirs):
            if within_any(path, self._closed) and not within_any(path, self._work_trees()):
                yield from filter(is_program, [path, *(entry.path for entry in entries(path))])
        files = [f"{folder}/{name}" for folder in own.git_dirs for name in git.SETTINGS_FILES]
        # Broken settings open nothing. The gate guards their whole work tree.
        with suppress(OSError):
            for path in git.named_by(program, files, home):
                if within_any(path, self._closed) and _holds_public_settings(program, path):
                    yield os.path.normpath(path)

    def _rules(self, writable: Sequence[str]) -> Iterator[Rule]:
        stores, home = list(self._protected.unreadable), self._places.home
        hidden = ["/dev", *stores, *self._closed]
        yield from grant_resolved("/", RUN, hidden)
        for path in (str(self._places.code), *self._extra_read, *self.roots, *self.guarded_temp):
            yield from grant_resolved(path, RUN, [other for other in hidden if not within(path, other)])
        if self._holds_home():
            # Started in the home folder, the project is the user's documents, and not the settings beside them.
            dotfiles = [entry.path for entry in entries(str(home)) if entry.name[0] == "."]
            others = [entry.path for entry in entries("/home") if not within(home, entry.path)]
            closed = [folder for folder in self._closed if not within(home, folder)]
            yield from grant_resolved(self._places.project, RUN, ["/dev", *stores, *dotfiles, *others, *closed])
        else:
            for path in self._work_trees():
                yield from grant_resolved(path, RUN, [*stores, *(one for one in self._closed if not within(path, one))])
        for path in sorted(set(self._open.values())):
            if within_any(path, self._closed):
                is_public = path.endswith(_PUBLIC_IN_STORES) and os.path.isfile(path)
                near = [store for store in stores if store.startswith(path) or path.startswith(store)]
                yield from grant_resolved(path, RUN, () if is_public else near)
        yield from ((os.fsencode(path), WORK) for path in writable)
        yield from ((path, _DEVICE) for path in _DEVICES)
        if self._mode.namespaces:
            yield from ((path, _DEVICE | paths.IOCTL_DEVICE) for path in (b"/dev/ptmx", b"/dev/pts"))


def _holds_public_settings(git_program: str, path: str) -> bool:
    try:
        settings = git.settings(git_program, looking.read(path))
    except OSError:
        return False
    return bool(settings) and all(
        re.fullmatch(_GIT_SECTIONS, one[0]) and is_public_git_setting(*one) for one in settings
    )
