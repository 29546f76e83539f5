"""What the tools are allowed in this session, and the one way to ask the person for more."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import anyio

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_core.ui import Dialog, Ui
from pi_sandbox.access import allowances
from pi_sandbox.access.allowances import Allowance, Scope
from pi_sandbox.host.toolbox import messages
from pi_sandbox.places import Places
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.policy import Policy

ONCE, SESSION, ALWAYS = "Allow once", "Allow for this session", "Always allow in this project"
NO, NO_BECAUSE = "No", "No, and tell the agent why"
_SCOPES: tuple[Scope, ...] = ("project", "global")


class Denied(NamedTuple):
    why: str
    # Whether `--allow` would lift it.
    can_be_given: bool = False
    is_persons_no: bool = False


class Allowed:
    def __init__(
        self, places: Places, policy: Policy, ui: Ui, audit: Audit, warn: Callable[[str], None], *, read_only: bool
    ) -> None:
        self._places, self._policy, self._ui, self._audit, self._warn = places, policy, ui, audit, warn
        self._read_only = read_only
        self._files = [str(allowances.file_of(scope, places)) for scope in _SCOPES]
        self._stamps: object = None
        self._saved: list[tuple[Scope, Allowance]] = []
        self._asking = anyio.Lock()
        # From `--allow`, and from the person's answers.
        self.session: list[Allowance] = []
        self.declined: dict[Allowance, str] = {}
        self._for_calls: list[Allowance] = []

    def give(self, texts: Iterable[str]) -> None:
        """What the command line or the library allows for this run. Raises UserError."""
        for allowance in (allowances.parse(text, self._places) for text in texts):
            if reason := self._why_forbidden(allowance):
                raise UserError(f"{allowance} cannot be allowed: {reason}. Run without it.")
            allowances.check(allowance, self._places)
            self._audit.record("grant", None, f"tools: allow {' '.join(allowance)}", scope="run")
            self.session.append(allowance)

    def saved(self) -> list[tuple[Scope, Allowance]]:
        """As far as it applies. The files are read again when they have changed."""
        if (stamps := [stamp(file) for file in self._files]) != self._stamps:
            self._stamps, self._saved = stamps, []
            for scope in _SCOPES:
                try:
                    found = allowances.load(scope, self._places)
                    self._saved += [(scope, one) for one in found if not self._why_forbidden(one)]
                except UserError as error:
                    self._warn(f"{error} Until then, nothing that is saved in it applies.")
        return self._saved

    def lasting(self) -> list[Allowance]:
        return [*(allowance for _, allowance in self.saved()), *self.session]

    def holds(self, wanted: Allowance) -> bool:
        return any(held.covers(wanted) for held in (*self.lasting(), *self._for_calls))

    @contextmanager
    def during_call(self, once: list[Allowance]) -> Iterator[None]:
        """The gate asks about hosts and sockets as it goes. The other kinds are built into the call's jail."""
        held = [allowance for allowance in once if allowance.kind in ("net", "socket")]
        self._for_calls += held
        try:
            yield
        finally:
            for allowance in held:
                self._for_calls.remove(allowance)

    def why_not_asked(self, wanted: Allowance) -> Denied | None:
        if reason := self._why_forbidden(wanted) or allowances.why_never(wanted, self._places):
            return Denied(reason)
        if wanted in self.declined:
            return self._no(wanted)
        return None if self._ui.has_ui else Denied("there is no person to ask", can_be_given=True)

    async def ask(self, wanted: Allowance, doing: str, detail: str = "") -> Denied | None:
        """None for a yes, which is for this once unless `holds` now says otherwise. Raises UserError."""
        async with self._asking:
            if self.holds(wanted):
                return None
            if denied := self.why_not_asked(wanted):
                return denied
            choices = (ONCE, SESSION, ALWAYS, NO, NO_BECAUSE)
            answer = await self._ui.ask(None, messages.question(wanted, doing, detail, choices))
            if answer not in (ONCE, SESSION, ALWAYS):
                why = answer == NO_BECAUSE and await self._ui.ask(None, Dialog("input", "Why not? The agent is told."))
                self.declined[wanted] = "the user declined" + (
                    f', and said "{one_line(str(why), 1000)}"' if why else ""
                )
                return self._no(wanted)
            scope = {ONCE: "once", SESSION: "session", ALWAYS: "project"}[str(answer)]
            self._audit.record("exception", None, str(wanted), outcome="confirmed", scope=scope)
            if answer == ALWAYS:
                allowances.save("project", self._places, wanted)
            elif answer == SESSION:
                self.session.append(wanted)
            return None

    async def ask_to_leave(self, command: str) -> Denied | None:
        """For one command outside the jail. Raises UserError if a yes cannot be audited."""
        wanted = Allowance("command", command)
        async with self._asking:
            if self.holds(wanted):
                outcome = "saved"
            elif denied := self.why_not_asked(wanted):
                return denied
            elif await self._ui.ask(None, messages.confirmation(command, str(self._places.project))) is True:
                outcome = "confirmed"
            else:
                self.declined[wanted] = "the user declined"
                return self._no(wanted)
        self._audit.record("exception", None, command, outcome=outcome)
        return None

    def revoke(self, allowance: Allowance) -> None:
        """Raises UserError."""
        for scope, saved in self.saved():
            if saved == allowance:
                allowances.save(scope, self._places, allowance, remove=True)
        self.session = [held for held in self.session if held != allowance]
        self._audit.record("grant", None, f"tools: remove {' '.join(allowance)}")

    def _no(self, wanted: Allowance) -> Denied:
        return Denied(self.declined[wanted], can_be_given=True, is_persons_no=True)

    def _why_forbidden(self, allowance: Allowance) -> str | None:
        if allowances.forbidding(self._policy, allowance, self._places):
            return "the administrator's policy forbids it"
        return "tool access is read-only" if self._read_only and allowance.kind != "read" else None


def stamp(path: str) -> tuple[int, int] | None:
    """Changes when the file is written or replaced, or the folder's entries change."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_mtime_ns
    return None
