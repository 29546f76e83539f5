"""An extension whose files have been read: its hash, what it asks for, and its plan once that is settled."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from pi_core.errors import UserError
from pi_sandbox.packages.discovery import Found
from pi_sandbox.packages.hashes import KnownHashes
from pi_sandbox.packages.snapshot import LEFT_OUT, Budget, Snapshot, read_file
from pi_sandbox.places import Places
from pi_sandbox.trust import grants, manifest
from pi_sandbox.trust.decisions import Decision, Decisions
from pi_sandbox.trust.manifest import Manifest
from pi_sandbox.trust.permissions import AGENT_ROWS, Permissions, is_agent_row
from pi_sandbox.trust.plan import Plan
from pi_sandbox.trust.policy import Policy

if TYPE_CHECKING:
    from pi_sandbox.packages.servers import Server

_OWN_FILES = 1_000
_OWN_BYTES = 8 << 20


class Candidate(Struct):
    found: Found
    manifest: Manifest
    digest: str
    # Set when it runs from a private copy.
    snapshot: Snapshot | None
    # What it has without being asked about, and what it needs consent for.
    given: list[str]
    asked: list[str]

    @property
    def pin(self) -> str:
        """The hash that decisions about it hold for. Those about the user's own code outlast its edits."""
        return "" if self.found.own and not self.found.server else self.digest

    def decision(self, saved: Decisions) -> Decision | None:
        """The saved decision, if it still holds. The user has none to make about a policy's guard."""
        decision = saved.extensions.get(self.found.key)
        return decision if decision and decision.digest == self.pin and self.found.origin != "policy" else None


class Reader:
    """Reads candidates. One reader hashes a package once, and holds a whole project to one budget."""

    def __init__(self, places: Places, policy: Policy) -> None:
        self._places = places
        self._policy = policy
        self._agent_dir = os.path.join(places.agent_dir, "")
        self._project_budget = Budget()
        self._snapshots: dict[str, Snapshot] = {}

    def read(self, found: Found, *, pin: bool = False) -> Candidate:
        """Raises UserError. `pin` hashes all its files even if nothing depends on that."""
        if found.problem:
            raise UserError(found.problem)
        if found.server:
            return self._read_server(found, found.server)
        pin = pin or not found.own or self._policy.applying_to(found.origin, found.source).lists_hashes
        try:
            snapshot = self._snapshot(found) if pin else None
            declared, source = _read_manifest(found, snapshot)
            digest = snapshot.digest if snapshot else _own_digest(found, source)
            instructs = found.package and found.origin == "installed" and _has_instructions(found)
        except OSError as error:
            raise UserError(f"cannot read {error.filename}: {error.strerror}. Put that right.") from None
        given: list[str] = []
        asked = declared.asks_for(self._policy.limits.handler_seconds)
        if instructs and not (declared.lists_all and found.runs) and "steer" not in asked:
            asked.insert(0, "steer")
        if found.own:
            given, asked = list(dict.fromkeys([*(() if declared.lists_all else AGENT_ROWS), *asked])), []
            lower = [grant for grant in given if not is_agent_row(grant) and grant != grants.STOP]
            if lower and self._model_can_edit(found):
                asked = lower
                given = [grant for grant in given if grant not in asked]
        return Candidate(found, declared, digest, snapshot, given, asked)

    def _read_server(self, found: Found, server: "Server") -> Candidate:
        """The user's own entry is their consent to all that follows from it. Whatever else it needs is asked for."""
        from pi_sandbox.trust import servers

        try:
            needs = [*servers.required(server, self._places), *servers.implied(server, self._places)]
            digest = servers.digest(server, self._places, in_project=not found.own)
        except OSError as error:
            raise UserError(f"cannot read {error.filename}: {error.strerror}. Put that right.") from None
        return Candidate(found, Manifest(on_failure="skip"), digest, None, needs * found.own, needs * (not found.own))

    def _model_can_edit(self, found: Found) -> bool:
        paths = [found.path, found.root]
        if found.entries:
            paths = [*map(found.entry_key, found.entries), *map(os.path.realpath, found.files)]
        outside = [Path(path) for path in paths if not path.startswith(self._agent_dir)]
        folders = (folder for path in outside for folder in path.parents)
        return found.origin != "policy" and any(map(self._places.is_any_project, folders))

    def _snapshot(self, found: Found) -> Snapshot:
        if found.root not in self._snapshots:
            budget = self._project_budget if found.origin == "project" else Budget()
            known = KnownHashes(self._places.state / "hashes", found.root) if found.package else None
            snapshot = Snapshot(found.root, budget, known=known)
            if found.source.startswith("npm:") and found.path.startswith(f"{self._agent_dir}npm/"):
                from pi_sandbox.packages.layout import add_hoisted

                add_hoisted(snapshot, os.path.realpath(self._places.agent_dir / "npm" / "node_modules"), budget)
            if known:
                known.save()
            self._snapshots[found.root] = snapshot
        return self._snapshots[found.root]


def make_plan(
    candidate: Candidate, granted: Iterable[str], places: Places, timeout: float, longest: float, libraries: Path | None
) -> Plan:
    """`timeout` is the run's deadline, and `longest` the most that any grant can give."""
    found, declared, granted = candidate.found, candidate.manifest, list(granted)
    if longer := grants.of_kind("timeout", granted):
        timeout = float(longer[-1].partition(":")[2])
    elif declared.timeout:
        timeout = min(timeout, declared.timeout)
    stops = grants.STOP in granted or found.origin == "policy"
    path = Path(found.path)
    if found.server:
        from pi_sandbox.trust.servers import ENTRY

        code = ENTRY
        # The host fills in the entry's variables itself, for the server alone.
        granted = [grant for grant in granted if grant not in _filled_in(candidate)]
    elif candidate.snapshot:
        code = candidate.snapshot.private_copy(places.code)
    else:
        code = path if found.root == found.path else Path(found.root)
    entry, *other_entries = [code / name for name in found.entries] or [code]
    return Plan(
        name=found.name,
        origin=found.origin,
        language=found.language,
        path=path,
        code=code,
        entry=entry,
        other_entries=tuple(other_entries),
        digest=candidate.digest,
        permissions=Permissions(filter(grants.is_permission, granted)),
        timeout=min(timeout, longest),
        on_failure="stop" if stops else "skip" if declared.on_failure == "skip" else None,
        data_dir=data_dir(found, places),
        libraries=libraries,
        server=found.server,
        asks=not declared.lists_all and found.origin != "policy",
    )


def _filled_in(candidate: Candidate) -> list[str]:
    return [grant for grant in candidate.given + candidate.asked if grant.startswith(("env:", "secret:"))]


def data_dir(found: Found, places: Places) -> Path:
    """Tied to where the extension comes from, so that a namesake never inherits it."""
    if found.origin == "user" and not found.server:
        return places.agent_dir.joinpath("sandbox/data/user", found.name)
    # Another command under the same name must not find what this one has stored.
    source = found.server.command if found.server else found.source
    if found.package and source:
        from pi_sandbox.packages import sources

        source = sources.identity(source)  # Another version keeps the data.
    identity = hashlib.sha256(os.fsencode(f"{source}\0{found.key}")).hexdigest()[:16]
    return (places.project_state if found.origin == "project" else places.state).joinpath(
        "data", found.origin, identity
    )


def _read_own(path: str) -> bytes:
    try:
        return read_file(path, Budget())
    except OSError:
        return read_file(os.path.realpath(path), Budget())


def _read_manifest(found: Found, snapshot: Snapshot | None) -> tuple[Manifest, bytes]:
    """The manifest, and the source of the entries."""
    if not found.runs:
        return Manifest(permissions=()), b""
    names = found.entries or ("",)
    texts = [snapshot.read(name) for name in names] if snapshot else [_read_own(file) for file in found.files]
    each = [
        manifest.from_comment(found.entry_key(name), text) or _package_manifest(found, snapshot)
        for name, text in zip(names, texts, strict=True)
    ]
    return each[0] if len(each) == 1 else manifest.merge(each), b"".join(texts)


def _has_instructions(found: Found) -> bool:
    """Skills and prompts tell the model what to do, so they load only with `steer`."""
    from pi_sandbox.packages.layout import has_resources

    return has_resources(found.root, "skills", "prompts")


def _package_manifest(found: Found, snapshot: Snapshot | None) -> Manifest:
    path = f"{found.root}/package.json"
    if found.entries and found.language == "typescript":
        if snapshot and "package.json" in snapshot.files:
            return manifest.from_package(path, snapshot.read("package.json"))
        if not snapshot and os.path.exists(path):
            return manifest.from_package(path, _read_own(path))
    return manifest.NONE


def _own_digest(found: Found, source: bytes) -> str:
    """For the audit log alone, so it is kept cheap: a folder that is large or has links goes by its entry file."""
    if found.entries:
        try:
            return Snapshot(found.root, Budget(_OWN_FILES, _OWN_BYTES), LEFT_OUT | {"node_modules"}).digest
        except (UserError, OSError):
            pass
    return hashlib.sha256(source).hexdigest()
