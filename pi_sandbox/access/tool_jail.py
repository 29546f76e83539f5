"""Decides what the agent's own tools may reach in a project."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pi_sandbox.access import repository, writes
from pi_sandbox.access.protected import Protected
from pi_sandbox.access.repository import Repository
from pi_sandbox.kernel import paths
from pi_sandbox.kernel.paths import RUN, WORK, Rule, grant_resolved, overlap, within, within_any
from pi_sandbox.kernel.spec import Spec
from pi_sandbox.kernel.support import landlock_abi
from pi_sandbox.places import Places
from pi_sandbox.wire.jobs import GateSpec

_SHARED_TEMP = ("/tmp", "/var/tmp", "/dev/shm")
_DEVICE = paths.READ | paths.WRITE_FILE | paths.TRUNCATE
# Root owns the disks, and anyone owns their terminal, so the rest of /dev stays closed.
_DEVICES = (b"/dev/null", b"/dev/zero", b"/dev/full", b"/dev/random", b"/dev/urandom")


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
        for temp in dict.fromkeys(map(os.path.realpath, (users_own, *_SHARED_TEMP))):
            if not os.path.isdir(temp) or within_any(temp, (project, *self.roots)) or protected.why_not_a_root(temp):
                continue
            if not any(overlap(path, temp) for path in guarded):
                self.free_temp.append(temp)
            elif self._mode.gate and within_any(project, self.roots):
                self.guarded_temp.append(temp)

    def _rules(self, writable: Sequence[str]) -> Iterator[Rule]:
        hidden = ["/dev", *self._protected.unreadable]
        yield from grant_resolved("/", RUN, hidden)
        for path in (str(self._places.code), *self._extra_read, *self.roots, *self.guarded_temp):
            yield from grant_resolved(path, RUN, [store for store in hidden if not within(path, store)])
        yield from ((os.fsencode(path), WORK) for path in writable)
        yield from ((path, _DEVICE) for path in _DEVICES)
        if self._mode.namespaces:
            yield from ((path, _DEVICE | paths.IOCTL_DEVICE) for path in (b"/dev/ptmx", b"/dev/pts"))
