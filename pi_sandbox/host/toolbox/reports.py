"""Tells the model, the audit log and whoever runs the agent what the sandbox has refused."""

import re
from collections.abc import Callable

from pi_core.text import one_line
from pi_core.ui import Ui
from pi_sandbox.access.allowances import KINDS, Allowance
from pi_sandbox.host import guarded
from pi_sandbox.host.toolbox import messages
from pi_sandbox.host.toolbox.allowed import Allowed, Denied
from pi_sandbox.host.toolbox.reach import Reach
from pi_sandbox.kernel.paths import within
from pi_sandbox.trust.audit import Audit
from pi_sandbox.wire.gate import Refusal

_MAX_REPORTS = 10
_MAX_NAMES = 30


class Reports:
    def __init__(self, allowed: Allowed, ui: Ui, audit: Audit, warn: Callable[[str], None]) -> None:
        self._allowed, self._ui, self._audit, self._warn = allowed, ui, audit, warn
        self._from_gate: dict[Refusal, None] = {}
        # What the model has not heard of yet.
        self._untold: dict[str, None] = {}
        self._has_listed_variables = False

    def from_gate(self, refusal: Refusal) -> None:
        if refusal.kind != "write":
            self._report(refusal.kind, refusal.value, guarded.describe(refusal), None)
        elif len(self._from_gate) < _MAX_REPORTS:
            self._from_gate[refusal] = None

    def denied(self, wanted: Allowance, denied: Denied | None, fact: str = "") -> None:
        """With no `denied`, nobody has been asked yet."""
        words = fact or f"The tools may not {KINDS[wanted.kind][1].format(one_line(wanted.value, 500))}"
        if not denied:
            words += f". If the task needs it, call bash with allow: [{str(wanted)!r}], and the user is asked."
        elif denied.can_be_given and not denied.is_persons_no:
            words += f": {denied.why}. The user can allow it with {messages.flag(wanted)}"
        else:
            words += f": {denied.why}."
        self._report(wanted.kind, wanted.value, words, wanted if not denied or denied.can_be_given else None)

    def after_command(self, reach: Reach, command: str, output: str) -> None:
        writes, self._from_gate = [refusal.value for refusal in self._from_gate], {}
        for path in writes:
            self._lacks(reach.smallest("write", path), f"Refused a change to {one_line(path, 500)}")
        closed = [path for path in reach.closed_in(output) if not any(within(one, path) for one in writes)]
        for path in list(dict.fromkeys(closed))[:_MAX_REPORTS]:
            self._lacks(Allowance("read", path), f"The user's {one_line(path, 500)} is closed to tools")
        for name in reach.withheld:
            if any(name in text and re.search(rf"\b{re.escape(name)}\b", text) for text in (command, output)):
                self._lacks(Allowance("env", name), f"The variable {name} is withheld")
        if "gpg failed to sign" in output:
            self._untold["The user's ~/.gnupg is closed to tools, so gpg has none of their keys."] = None
        if reach.withheld and not self._has_listed_variables:
            self._has_listed_variables = True
            self._untold[f"Variables withheld from all commands: {', '.join(reach.withheld[:_MAX_NAMES])}."] = None

    def take(self) -> str:
        """The note for the end of a result."""
        untold, self._untold = self._untold, {}
        lines = "\n".join(untold)
        return f"\n\n[Sandbox: {lines}]".encode(errors="replace").decode() if untold else ""

    def forget_writes(self) -> None:
        """A file tool that may change one file, and not its folder, first tries to save beside it."""
        self._from_gate = {}

    def _lacks(self, wanted: Allowance, fact: str) -> None:
        self.denied(wanted, self._allowed.why_not_asked(wanted), fact)

    def _report(self, kind: str, value: str, words: str, lifted_by: Allowance | None) -> None:
        words, value = (text.encode(errors="replace").decode() for text in (words, value))
        if words in self._untold or len(self._untold) >= _MAX_REPORTS:
            return
        self._untold[words] = None
        if kind == "command":
            self._audit.record("exception", None, value, outcome="refused", reason=words)
        else:
            self._audit.record("refusal", None, words)
        flag = lifted_by and messages.flag(Allowance(kind, value))
        self._ui.emit({"type": "sandbox_refusal", "kind": kind, "value": value, "message": words, "flag": flag})
        if kind == "journal" or not self._ui.has_ui:
            self._warn(words)
