"""One extension as the handlers of its requests know it. Nothing here leads to the agent or to the worker."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pi_core.events import Event
from pi_core.tool import Progress
from pi_core.ui import Ui
from pi_core.updates import Update
from pi_sandbox.host.caller.clock import Clock
from pi_sandbox.host.caller.display import Display
from pi_sandbox.host.caller.gate_owner import ExtensionGateOwner
from pi_sandbox.host.caller.grants import Grants
from pi_sandbox.host.caller.log import Log
from pi_sandbox.host.caller.quota import Quota
from pi_sandbox.host.caller.registrations import Registrations
from pi_sandbox.host.caller.reporter import Reporter
from pi_sandbox.host.caller.status import Status
from pi_sandbox.host.caller.variables import Variables
from pi_sandbox.host.gate_owner import GateOwner
from pi_sandbox.host.services import Services
from pi_sandbox.trust.permissions import Refused
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire.calls import RunTool

if TYPE_CHECKING:
    from pi_sandbox.host.mcp.state import ServerState


class RunningCall:
    """A call of one of the extension's tools, as the guards let it pass."""

    def __init__(self, call: RunTool, progress: Progress) -> None:
        self.call, self.progress = call, progress
        self.has_run_builtin = False


class Caller:
    def __init__(self, plan: Plan, services: Services, ui: Ui, answers: dict[str, bool]) -> None:
        self.name, self.plan = plan.name, plan
        self.status = Status()
        self.clock = Clock()
        self.log = Log(services.limits.log_kb)
        self.quota = Quota(services.limits)
        self.reporter = Reporter(plan, ui, services.audit, self.log)
        self.display = Display(plan.name, ui, self.clock)
        self.grants = Grants(plan, services, ui, self.clock, answers)
        self.gate_owner: GateOwner = ExtensionGateOwner(
            plan.name, services, ui, self.display, self.reporter, self.grants
        )
        self.registrations = Registrations(self.grants, self.reporter, is_own=plan.own)
        self.variables = Variables(services.environ, services.credential_variables)
        self.tool_calls: dict[str, RunningCall] = {}
        # The events that its guards are deciding about.
        self.guarded: list[Event] = []
        self.server: ServerState | None = None
        if plan.server:
            from pi_sandbox.host.caller.program_files import ProgramFiles
            from pi_sandbox.host.mcp import state

            self.gate_owner = owner = ProgramFiles(self.gate_owner, self.grants, services.places, self.refuse)
            self.server = state.ServerState(plan, plan.server, services, ui, self.clock, self.reporter, owner)
        # What takes the updates of each reply that it is giving as a model.
        self.model_streams: dict[int, Callable[[Update], None]] = {}

    def refuse(self, event: str, refusal: Refused) -> str:
        """Make a refusal known. Gives the words for it."""
        # Some try again and again. A person who has said No needs telling only once.
        is_known = refusal.permission in self.grants.declined and refusal.permission in self.grants.lacking
        self.grants.note_refusal(refusal.permission)
        return self.reporter.report_refusal(event, refusal, is_shown=not is_known)
