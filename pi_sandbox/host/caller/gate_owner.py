"""Answers the gates of one extension's worker and programs."""

from pi_core.ui import Ui
from pi_sandbox.host import guarded
from pi_sandbox.host.caller.display import Display
from pi_sandbox.host.caller.grants import Grants
from pi_sandbox.host.caller.need import Need
from pi_sandbox.host.caller.reporter import Reporter
from pi_sandbox.host.services import Services
from pi_sandbox.wire.gate import Question, Refusal


class ExtensionGateOwner:
    # What it writes between runs is on the user's own command, and no run's undo should take that back.
    records_between_runs = False

    def __init__(
        self, name: str, services: Services, ui: Ui, display: Display, reporter: Reporter, grants: Grants
    ) -> None:
        self._display, self._reporter, self._grants = display, reporter, grants
        self._guarded = guarded.Questions(ui, services.audit, name, may_ask=services.policy.tool_exceptions)
        self._gates = services.gates

    def holds(self, permission: str) -> bool:
        return permission in self._grants.held

    async def question(self, question: Question) -> bool:
        if question.kind == "net":
            return await self._may_connect(question)
        if question.kind == "socket":
            self.refusal(Refusal("network", f"a connection to {question.value}", "no permission opens a Unix socket"))
            return False
        with self._display.dialog():
            refusal = await self._guarded.ask(question, self._gates.run)
        if refusal:
            self.refusal(refusal)
        return not refusal

    async def _may_connect(self, question: Question) -> bool:
        what = f"A program's connection to {question.value}" + (f" ({question.reason})" if question.reason else "")
        need = Need(f"net:{question.value}", what, lasting=True)
        if not (allowed := await self._grants.allows(need)):
            self._grants.note_refusal(need.permission)
            self._reporter.report_refusal("network", need.refusal())
        return allowed

    def refusal(self, refusal: Refusal) -> None:
        self._reporter.record("refusal", words := guarded.describe(refusal))
        # For a path outside its grants the extension gets the error, and can ask for the grant.
        if refusal.kind != "write":
            self._reporter.report("network" if refusal.kind in ("network", "unreachable") else "write", words)
