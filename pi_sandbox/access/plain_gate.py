"""The least that a gate is: one that makes sockets for its job, and writes nowhere that the job cannot."""

from collections.abc import Sequence

from pi_sandbox.kernel.paths import MAKE_FILE, READ, RESOLVE_UNIX, Rule
from pi_sandbox.kernel.spec import Spec
from pi_sandbox.wire.jobs import GateSpec


def plain_gate(job: Spec, more: Sequence[Rule] = ()) -> GateSpec:
    """`more` are further rules for the gate's own jail."""
    rules = [*job.rules, (b"/proc", READ), (b"/", RESOLVE_UNIX), *more]
    return GateSpec(
        jail=Spec(profile="gate", rules=rules, landlock_abi=job.landlock_abi, namespaces=job.namespaces),
        native=[path for path, rights in job.rules if rights & MAKE_FILE or path == b"/dev/pts"],
        journaled=[],
    )
