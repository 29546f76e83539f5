"""Answers the gates of one extension's worker and programs."""

from pi_core.ui import Ui
from pi_sandbox.host import guarded
from pi_sandbox.host.caller.display import Display
from pi_sandbox.host.caller.reporter import Reporter
from pi_sandbox.host.services import Services
from pi_sandbox.wire.gate import Question, Refusal


class ExtensionGateOwner:
    # What it writes between runs is on the user's own command, and no run's undo should take that back.
    records_between_runs = False

    def __init__(self, name: str, services: Services, ui: Ui, display: Display, reporter: Reporter) -> None:
        self._display, self._reporter = display, reporter
        self._guarded = guarded.Questions(ui, services.audit, name, may_ask=services.policy.tool_exceptions)
        self._gates = services.gates

    async def question(self, question: Question) -> bool:
        with self._display.dialog():
            refusal = await self._guarded.ask(question, self._gates.run)
        if refusal:
            self.refusal(refusal)
        return not refusal

    def refusal(self, refusal: Refusal) -> None:
        self._reporter.record("refusal", words := guarded.describe(refusal))
        # For a path outside its grants the extension gets the error, and can ask for the grant.
        if refusal.kind != "write":
            self._reporter.report("write", words)
