"""How a job comes to write outside its own folders: through a gate, or as far as is safe without one."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from pi_sandbox.access import repository
from pi_sandbox.access.plain_gate import plain_gate
from pi_sandbox.access.protected import Protected
from pi_sandbox.access.repository import Repository
from pi_sandbox.access.system_paths import program_rules
from pi_sandbox.gate import git
from pi_sandbox.kernel.paths import EXECUTE, READ, WORK, WRITE, grant_resolved
from pi_sandbox.kernel.spec import Spec
from pi_sandbox.places import Places
from pi_sandbox.wire.jobs import GateSpec


def gate_for(
    job: Spec,
    places: Places,
    protected: Protected,
    own: Repository | None,
    journaled: Sequence[str],
    served: Sequence[str] = (),
) -> GateSpec:
    """The gate may do all that its job may, write these roots and its journal, and run git."""
    journal, lock = _journal_and_lock(places, own)
    rules = [rule for root in (*journaled, *served) for rule in grant_resolved(root, WORK & ~EXECUTE)]
    for path in filter(None, (lock, *(own.git_dirs if own and own.is_confirmed else ()))):
        rules += grant_resolved(path, READ)
    rules += grant_resolved(journal, READ | WRITE) if journal else []
    rules += program_rules(protected.git.program, places) if protected.git.program else []
    return replace(
        plain_gate(job, rules),
        journaled=_encoded(journaled if journal else ()),
        served=_encoded(served if journal else (*served, *journaled)),
        protected={os.fsencode(path): why for path, why in protected.inside((*journaled, *served)).items()},
        top=os.fsencode(own.top if own else places.project),
        git_dirs=_encoded(own.git_dirs if own else ()),
        git=os.fsencode(protected.git.program),
        home=os.fsencode(places.home),
        named={os.fsencode(path): if_file for path, if_file in protected.git.named.items()},
        journal=os.fsencode(journal),
        lock=os.fsencode(lock),
    )


def obeyed_by_git(places: Places, protected: Protected, top: str, git_dirs: list[str]) -> list[str]:
    """The whole work tree, if its settings cannot be read."""
    user = protected.git
    try:
        return git.named_paths(user.program, str(places.home), top, git_dirs, user.named)
    except OSError:
        return [top]


def closed_without_gate(places: Places, protected: Protected, own: Repository | None, roots: list[str]) -> list[str]:
    """With nothing to judge a change, all git directories are closed, and all that their settings name."""
    closed = list(protected.inside(roots))
    for top in {*([own.top] if own else []), *(top for root in roots for top in repository.work_trees_in(root))}:
        try:
            git_dirs = git.git_dirs(top)
        except OSError:
            closed.append(top)
            continue
        closed += [f"{top}/.git", *git_dirs, *obeyed_by_git(places, protected, top, git_dirs)]
    return sorted(set(closed))


def _journal_and_lock(places: Places, own: Repository | None) -> tuple[str, str]:
    """Both are empty where our state cannot be written."""
    name = hashlib.sha256(os.fsencode(own.top if own else places.project)).hexdigest()[:16]
    lock = places.state / "locks" / name
    with suppress(OSError):
        for folder in (places.state, places.journal, lock.parent):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        os.close(os.open(lock, os.O_RDONLY | os.O_CREAT, 0o600))
        return os.path.realpath(places.journal), os.path.realpath(lock)
    return "", ""


def _encoded(names: Sequence[str]) -> list[bytes]:
    return [os.fsencode(name) for name in names]
