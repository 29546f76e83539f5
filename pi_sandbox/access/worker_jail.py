"""Decides what an extension's processes may reach."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pi_core.errors import UserError
from pi_sandbox.access.plain_gate import plain_gate
from pi_sandbox.access.system_paths import node_rules, python_rules
from pi_sandbox.kernel.paths import READ, WORK, WRITE, Rule, grant, grant_resolved, within, within_any
from pi_sandbox.kernel.spec import Caps, Profile, Spec
from pi_sandbox.kernel.support import landlock_abi, no_gate
from pi_sandbox.limits import Limits
from pi_sandbox.places import Places
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire.jobs import Job, encoded

_HARMLESS_VARIABLES = ("LANG", "LC_ALL", "TZ")
# Node 24 maps this much for compiled code and touches little of it. RLIMIT_DATA counts it all, so there the
# watchdog keeps the real limit.
CODE_RANGE_MB = 512


class ExtensionJail(Struct, frozen=True):
    """What an extension's worker and the programs that it runs have in common."""

    plan: Plan
    places: Places
    limits: Limits
    temp_dir: Path
    environ: Mapping[str, str] = {}
    # Whether --unconfined was given.
    unconfined: bool = False
    # The variables that hold the providers' keys.
    credential_variables: Collection[str] = ()
    # Where the other extensions, and all that loads unasked, are.
    other_code: Callable[[], list[str]] = list

    @property
    def is_lifted(self) -> bool:
        return self.unconfined and self.plan.own

    def job(self, profile: Profile, rules: list[Rule], job: Job) -> Job:
        """`job` in this jail: `rules` for its program, the extension's own code and folders, and its grants."""
        if self.is_lifted:
            return job
        plan = self.plan
        # `npx` and `uvx` install programs in their home, and run them.
        rights = WORK if profile == "program" else READ | WRITE
        rules = rules + grant(plan.data_dir, rights) + grant(self.temp_dir, rights)
        rules += grant(plan.libraries, READ) if plan.libraries else []
        spec = Spec(profile=profile, rules=rules, landlock_abi=landlock_abi())
        code = os.path.realpath(plan.code)
        has_grants = plan.permissions.values("read") or plan.permissions.values("write")
        if has_grants or within(self.places.home, code) or within(self.places.agent_dir, code):
            job = self._with_grants(job, spec, code)
        else:
            job = replace(job, spec=replace(spec, rules=rules + grant_resolved(code, READ)))
        if profile == "program" and job.spec and not job.gate and not no_gate(self.environ):
            job = replace(job, spec=replace(job.spec, gated=True), gate=plain_gate(job.spec))
        return job

    def _with_grants(self, job: Job, spec: Spec, code: str) -> Job:
        # Most extensions have no grant, and start without these imports.
        from pi_sandbox.access import file_grants, repository, writes
        from pi_sandbox.access.protected import Protected

        plan, places = self.plan, self.places
        protected = Protected(places, self.environ, map(str, (plan.path, plan.code, *self.other_code())))
        writable = [os.path.realpath(places.named(text)) for text in plan.permissions.values("write")]
        granted = {
            permission: file_grants.resolve(permission, places, protected, writable)
            for permission in plan.permissions
            if permission.startswith(("read:", "write:"))
        }
        roots = [path for permission, path in granted.items() if permission.startswith("write:")]
        for permission, path in granted.items():
            if permission.startswith("write:"):
                file_grants.create(permission, path)
        own, readable = repository.find(str(places.project), protected.git.program), [code, *granted.values()]
        # A linked worktree's history lies outside it. Who has the whole work tree has that too, as in a clone.
        if own and own.is_confirmed and not any(map(protected.why_not_a_root, own.git_dirs)):
            readable += own.git_dirs if within_any(own.top, granted.values()) else []
            roots += own.git_dirs if within_any(own.top, roots) else []
        rules = spec.rules + [rule for path in readable for rule in file_grants.read_rules(path, protected)]
        on_request: dict[str, str] = {}
        if plan.server and spec.profile == "program":
            from pi_sandbox.access.server_writes import written_on_request

            on_request = written_on_request(plan.server, granted, roots, places, protected, own)
        if (roots or on_request) and not no_gate(self.environ):
            spec = replace(spec, rules=rules, gated=True)
            gate = writes.gate_for(spec, places, protected, own, [*roots, *on_request])
            asked = {os.fsencode(path): name for path, name in on_request.items()}
            return replace(job, spec=spec, gate=replace(gate, on_request=asked))
        closed = writes.closed_without_gate(places, protected, own, roots) if roots else []
        rules += [rule for root in roots for rule in grant_resolved(root, WRITE, closed)]
        return replace(job, spec=replace(spec, rules=rules))

    def variables(self) -> dict[str, str]:
        environ, granted = self.environ, self.plan.permissions.values("env")
        for name in granted:
            check_variable(name, environ, self.credential_variables)
        passed = {name: environ[name] for name in (*_HARMLESS_VARIABLES, *granted) if name in environ}
        return {"LANG": "C.UTF-8"} | passed | {"TMPDIR": str(self.temp_dir)}


def check_variable(name: str, environ: Mapping[str, str], credential_variables: Collection[str]) -> None:
    """Raises UserError for a variable that no extension can be given."""
    from pi_sandbox.access.secrets import provider_keys

    keys = provider_keys(environ, credential_variables)
    if name in credential_variables or any(key in environ.get(name, "") for key in keys):
        raise UserError(
            f"The variable {name} cannot be granted: it holds a model provider's credential. "
            "Remove that permission; `model` lets an extension call the model without the key."
        )


def worker_job(
    jail: ExtensionJail,
    node: Sequence[str] | None = None,
    extra_read: Sequence[Path] = (),
    extra_write: Sequence[Path] = (),
) -> Job:
    """The job for an extension's worker: a Python one, or the Node command line `node`."""
    places = jail.places
    rules = node_rules(node[0], places) if node else python_rules(places)
    rules = rules + [rule for path in extra_read for rule in grant(path, READ)]
    rules += [rule for path in extra_write for rule in grant(path, READ | WRITE)]
    # Node exits if it cannot read the system's OpenSSL settings.
    argv = (node[0], f"--openssl-config={os.devnull}", *node[1:]) if node else ()
    job = Job(
        entry=None if node else "runtime",
        argv=[os.fsencode(word) for word in argv],
        cwd=os.fsencode(places.project),
        environ=encoded({"HOME": str(places.home)} | jail.variables()),
        caps=caps_of(jail.limits, CODE_RANGE_MB if node else 0),
    )
    return jail.job("node" if node else "python", rules, job)


def caps_of(limits: Limits, spare_mb: int = 0) -> Caps:
    return Caps(memory_bytes=(limits.memory_mb + spare_mb) << 20, file_bytes=limits.data_mb << 20)
