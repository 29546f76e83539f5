"""The failure table of docs/failures.md: what each way of failing does to the step at hand, and who is told."""

from pi_core.events import RULES
from pi_core.extension import ExtensionError
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.caller.status import State
from pi_sandbox.host.extension.errors import NoAnswer, Quarantined
from pi_sandbox.trust.permissions import Refused
from pi_sandbox.wire.peer import RemoteError


class Failures:
    """Each method reports a failure, and gives the error for the agent."""

    def __init__(self, caller: Caller) -> None:
        self._caller, self._reporter, plan = caller, caller.reporter, caller.plan
        self._stops = plan.on_failure == "stop"
        self.must_answer = self._stops or (plan.own and plan.on_failure is None)

    def raised(self, label: str, error: RemoteError) -> ExtensionError:
        self._reporter.report(label, str(error), error.problem.traceback)
        return self._error(self._reporter.as_authored(str(error)), self._stops)

    def wrong_result(self, label: str, cause: str) -> ExtensionError:
        self._reporter.report(label, cause := f"returned a wrong result: {cause}")
        return self._error(self._reporter.as_authored(cause), self._stops)

    def refused(self, label: str, refusal: Refused) -> ExtensionError:
        return self._error(self._caller.refuse(label, refusal), self._stops, vetoes=refusal.permission == "rewrite")

    def unanswered(self, label: str, error: NoAnswer) -> ExtensionError:
        kind = RULES[label].kind if label in RULES else "guard"
        matters = kind == "guard" or (kind == "change" and self.must_answer)
        # A quarantine has been reported once; say it again only where it stops something.
        if self._caller.status.state is not State.DISABLED and (matters or not isinstance(error, Quarantined)):
            self._reporter.report(label, str(error))
        return self._error(str(error), self.must_answer)

    def _error(self, cause: str, stops: bool, *, vetoes: bool = False) -> ExtensionError:
        return ExtensionError(self._caller.grants.attributed(cause), stops=stops, vetoes=vetoes)
