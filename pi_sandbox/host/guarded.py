"""Asks the person about a change to a guarded file, for the agent's tools and for extensions alike."""

import re

from pi_core.text import one_line
from pi_core.ui import Dialog, Ui
from pi_sandbox.trust.audit import Audit
from pi_sandbox.wire.gate import Question, Refusal, Run


def spelt_out(text: str) -> str:
    """Every character in a form that can be seen, with line ends kept."""
    visible = re.sub(r"[^ -~\n]", lambda found: f"‹U+{ord(found[0]):04X}›", text)
    return re.sub(r" {9,}", lambda run: f"‹{len(run[0])} spaces›", visible)


def numbered(command: str) -> str:
    return "\n".join(f"{number} │ {line}" for number, line in enumerate(spelt_out(command).split("\n"), 1))


def describe(refusal: Refusal) -> str:
    value, reason = one_line(refusal.value, 500), one_line(refusal.reason, 500)
    return {
        "write": f"Refused a change to {value}, which is outside the folders that may be written.",
        "protected": f"Refused a change to {value}: {reason}.",
        "guarded": f"Refused a change to {value}: {reason}.",
        "network": f"Refused {value}: {reason}.",
        "unreachable": f"{value} is allowed, but cannot be reached: {reason}.",
        "failed": f"Could not write {value}: {reason}.",
        "journal": f"The rest of this run's changes cannot be undone, as the journal cannot be written: {value}.",
    }.get(refusal.kind, f"Refused {refusal.kind} {value}: {reason}.")


class Questions:
    def __init__(self, ui: Ui, audit: Audit, extension: str | None, *, may_ask: bool) -> None:
        self._ui, self._audit, self._extension, self._may_ask = ui, audit, extension, may_ask
        # A no holds for the rest of its run.
        self._declined: set[tuple[Run, Question]] = set()

    async def ask(self, question: Question, run: Run, doing: str = "") -> Refusal | None:
        """None for a yes. `doing` says what wants it. Raises UserError if a yes cannot be audited."""
        if not self._may_ask:
            why = "the administrator's policy forbids it"
        elif not self._ui.has_ui:
            why = "that needs a person's yes, and there is nobody to ask"
        elif (run, question) not in self._declined and await self._ui.ask(None, self._dialog(question, doing)) is True:
            self._audit.record("exception", self._extension, question.value, outcome="confirmed")
            return None
        else:
            why = "the user declined"
            self._declined.add((run, question))
        return Refusal("guarded", question.value, f"{one_line(question.reason, 300)}; {why}")

    def _dialog(self, question: Question, doing: str) -> Dialog:
        who = f"the extension {self._extension}" if self._extension else "the agent"
        risk = "Your own git would run what this sets up, outside the sandbox. Say yes only if you expected it."
        parts = (spelt_out(f"{question.value}: {question.reason}"), doing, risk)
        return Dialog("confirm", f"Let {who} change git's hooks or settings?", "\n\n".join(filter(None, parts)))
