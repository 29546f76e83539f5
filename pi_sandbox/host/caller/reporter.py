"""Tells the user and the audit log what went wrong with one extension."""

import shlex
from collections.abc import Callable

from pi_core.text import one_line, plain
from pi_core.ui import ExtensionFailure, Ui
from pi_sandbox.host.caller.log import Log
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.permissions import Refused
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire.budget import Budget


def _quoted(permission: str) -> str:
    """For a command that the user will paste. A ~ after the colon means nothing to the shell."""
    return permission if shlex.quote(rest := permission.replace("~", "")) == rest else shlex.quote(permission)


class Reporter:
    def __init__(self, plan: Plan, ui: Ui, audit: Audit, log: Log) -> None:
        self._plan, self._ui, self._audit, self._log = plan, ui, audit, log
        self._budget = Budget(200, 10)
        self._held: list[tuple[str, Callable[[], object]]] = []

    def hold(self, subject: str, report: Callable[[], object]) -> None:
        """Keep a report until the call in flight has ended, since its own error may say the same."""
        self._held.append((subject, report))

    def release(self, said: str = "") -> None:
        while self._held:
            subject, report = self._held.pop(0)
            if subject not in said:
                report()

    def report(self, event: str, cause: str, traceback: str = "") -> None:
        cause, traceback = self.as_authored(cause), self.as_authored(traceback)
        self._log.add(f"{event}: {cause}\n{traceback}".encode())
        if self._budget.spend(1 + (len(cause) + len(traceback)) / 2000):
            self._ui.report(ExtensionFailure(self._plan.name, str(self._plan.path), event, cause, traceback))

    def report_refusal(self, event: str, refusal: Refused, *, is_shown: bool = True) -> str:
        """Report it with the way to allow it, and give those words."""
        plan, permission = self._plan, one_line(refusal.permission)
        if plan.own and not plan.asks:
            remedy = f'Add "{permission}" to `permissions` in its manifest.'
        else:
            remedy = f"To allow it: pi-sandbox grant {plan.name} {_quoted(permission)}"
        if plan.origin == "project":
            # Saved grants do not count under --approve.
            remedy += f" (or, with --approve: --grant {plan.name}={_quoted(permission)})"
        elif plan.own and plan.asks and not plan.server:
            remedy += f' (or add "{permission}" to `permissions` in its manifest)'
        self.record("refusal", str(refusal), event=event, permission=permission)
        # A second full stop would turn `write:.` into the folder above.
        words = f"{str(refusal).removesuffix('.')}. {remedy}"
        if is_shown:
            self.report(event, words)
        return words

    def record(self, kind: str, detail: str = "", **fields: object) -> None:
        """Write to the audit log."""
        self._audit.record(kind, self._plan.name, detail, **fields)

    def as_authored(self, text: str) -> str:
        """The extension's words, plain and bounded, naming its files as the author knows them."""
        return plain(text[:20_000]).replace(str(self._plan.code), str(self._plan.path))
