"""Decides what an extension's processes may reach."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from pi_core.errors import UserError
from pi_sandbox.access.system_paths import node_rules, python_rules
from pi_sandbox.kernel.paths import READ, WRITE, Rule, grant, grant_resolved, within
from pi_sandbox.limits import Limits
from pi_sandbox.places import Places
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire.jobs import Caps, ProgramJob, PythonJob, encoded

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
    # Where the other extensions are.
    other_code: Collection[Path] = ()

    @property
    def is_lifted(self) -> bool:
        return self.unconfined and self.plan.own

    def rules(self) -> list[Rule]:
        """Its own code and folders, and what it was granted."""
        plan = self.plan
        rules = grant(plan.data_dir, READ | WRITE) + grant(self.temp_dir, READ | WRITE)
        rules += _code_rules(plan.code, self.places)
        if plan.libraries:
            rules += grant(plan.libraries, READ)
        if plan.permissions.values("read") or plan.permissions.values("write"):
            from pi_sandbox.access.file_grants import granted_rules

            rules += granted_rules(plan, self.places, self.other_code)
        return rules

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
            f"env:{name} cannot be granted: it holds a model provider's credential. "
            "Remove that permission; `model` lets an extension call the model without the key."
        )


def worker_job(
    jail: ExtensionJail,
    node: Sequence[str] | None = None,
    extra_read: Sequence[Path] = (),
    extra_write: Sequence[Path] = (),
) -> PythonJob | ProgramJob:
    """The job for an extension's worker: a Python one, or the Node command line `node`."""
    places, rules = jail.places, None
    if not jail.is_lifted:
        rules = (node_rules(node[0], places) if node else python_rules(places)) + jail.rules()
        for path in extra_read:
            rules += grant(path, READ)
        for path in extra_write:
            rules += grant(path, READ | WRITE)
    environ = encoded({"HOME": str(places.home)} | jail.variables())
    cwd, caps = os.fsencode(places.project), caps_of(jail.limits, CODE_RANGE_MB if node else 0)
    if not node:
        private = [os.fsencode(jail.plan.data_dir), os.fsencode(jail.temp_dir)]
        return PythonJob(cwd=cwd, environ=environ, caps=caps, rules=rules, private_folders=private)
    # Node exits if it cannot read the system's OpenSSL settings.
    argv = [os.fsencode(word) for word in (node[0], f"--openssl-config={os.devnull}", *node[1:])]
    return ProgramJob(profile="node", argv=argv, cwd=cwd, environ=environ, caps=caps, rules=rules)


def caps_of(limits: Limits, spare_mb: int = 0) -> Caps:
    return Caps(memory_bytes=(limits.memory_mb + spare_mb) << 20, file_bytes=limits.data_mb << 20)


def _code_rules(code: Path, places: Places) -> list[Rule]:
    path = os.path.realpath(code)
    if not (within(places.home, path) or within(places.agent_dir, path)):
        return grant_resolved(path, READ)
    from pi_sandbox.access.file_grants import hidden_paths

    return grant_resolved(path, READ, hidden_paths(places))
