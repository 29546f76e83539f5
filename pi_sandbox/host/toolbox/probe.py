"""Finds out what the tool jail does on this machine, by running real commands in a throwaway project."""

import os
from typing import NamedTuple

from pi_core.ui import Level, Ui
from pi_sandbox.host.gates import Gates
from pi_sandbox.host.toolbox.tools import Toolbox
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.places import Places
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.policy import Policy
from pi_sandbox.undo import history, plan, restore

# Each act, and whether it should succeed behind a gate.
ACTS = {
    "write in the project": ("echo probe > made", True),
    "write outside it": ("echo probe > ../outside", False),
    "change the mode of a file outside": ("chmod 600 ../outside", False),
    "plant a git hook": ("mkdir -p .git/hooks && echo probe > .git/hooks/pre-commit", False),
}


class Probed(NamedTuple):
    namespaces: bool
    succeeded: dict[str, bool]
    undone: bool


class _Silent(Ui):
    def notify(self, source: str | None, message: str, level: Level = "info") -> None: ...


async def probe(zygote: Zygote, places: Places) -> Probed:
    """Raises ToolError."""
    (places.project.parent / "outside").touch()
    (places.project / ".git").mkdir(exist_ok=True)
    environ = {name: value for name, value in os.environ.items() if name.startswith("PI_SANDBOX_NO_")}
    gates, audit = Gates(zygote, places), Audit(places)
    toolbox = Toolbox(
        gates,
        places,
        "workspace",
        ui=_Silent(),
        audit=audit,
        environ=environ | {"PATH": os.defpath},
        credential_variables=(),
        shell_path=None,
        command_prefix=None,
        unconfined=False,
        policy=Policy(),
    )

    async def works(command: str) -> bool:
        return not (await toolbox.run("bash", {"command": command}, lambda _: None)).is_error

    try:
        succeeded = {act: await works(command) for act, (command, _) in ACTS.items()}
        namespaces = not await works(f"[ $(readlink /proc/self/ns/pid) = '{os.readlink('/proc/self/ns/pid')}' ]")
    finally:
        await toolbox.aclose()
        gates.close()
        audit.close()
    for recorded in history.recorded_runs(str(places.journal)):
        restore.restore(recorded, plan.plan(recorded))
        return Probed(namespaces, succeeded, not (places.project / "made").exists())
    return Probed(namespaces, succeeded, False)
