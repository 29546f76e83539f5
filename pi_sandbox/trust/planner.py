"""From what was granted to a plan: the policy's ceilings are applied, and dependencies installed."""

import os
from pathlib import Path

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_core.ui import Ui
from pi_sandbox.kernel.paths import absolute, within
from pi_sandbox.places import Places
from pi_sandbox.trust import terms
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.candidate import Candidate, make_plan
from pi_sandbox.trust.decisions import Decision
from pi_sandbox.trust.discovery import Found
from pi_sandbox.trust.plan import Plan
from pi_sandbox.trust.policy import Policy


class Planner:
    def __init__(self, places: Places, policy: Policy, audit: Audit, grants: list[str], timeout: float | None) -> None:
        """`grants` and `timeout` are from the command line."""
        self._places = places
        self._policy = policy
        self._audit = audit
        self._timeout = timeout
        self.run_grants = _parse_grants(grants)
        longest = policy.limits.max_handler_seconds
        if timeout is not None and not 0 < timeout <= longest:
            raise UserError(f"--extension-timeout must be above 0 and at most {longest:g} seconds.")

    def held(self, one: Candidate, decision: Decision | None) -> list[str]:
        for_this_run = terms.expand(self.run_grants.get(one.found.name, ()), one.asked)
        return [*one.given, *(decision.granted if decision else ()), *for_this_run]

    async def plan(self, one: Candidate, decision: Decision | None, ui: Ui) -> list[Plan]:
        """The plan, or none when the extension has been left out."""
        found, limits = one.found, self._policy.limits
        held = self.held(one, decision)
        if found.name in self.run_grants:
            self._audit.record("grant", found.name, "--grant, for one run", permissions=self.run_grants[found.name])
        for term in list(held):
            if objection := self._objection(term, found):
                held.remove(term)
                self._audit.record("refusal", found.name, f"{term}: {objection}")
                if one.manifest.permissions is not None or term not in one.given:
                    ui.notify(None, f"{found.name} does not get {term}: {objection}.", "warning")
        timeout = (found.origin != "policy" and self._timeout) or limits.handler_seconds
        try:
            self._audit.require()
            libraries = await self._libraries(one, held, ui) if one.manifest.dependencies else None
            return [make_plan(one, held, self._places, timeout, limits.max_handler_seconds, libraries)]
        except (UserError, OSError) as error:
            self.leave_out(found, str(error), ui, stops=terms.STOP in held)
            return []

    def leave_out(self, found: Found, cause: str, ui: Ui, *, stops: bool) -> None:
        """Raises UserError when it `stops` start-up, and for one of the user's own, since that may be a guard."""
        self._audit.record("refusal", found.name, f"not loaded: {cause}", path=found.path)
        message = f"Extension {found.name} ({one_line(found.path, 1000)}) cannot load: {cause}"
        if not found.own:
            message = one_line(message, 2500)
            if not stops:
                return ui.notify(None, message, "warning")
        remedies = {"cli": "", "policy": "\nThe policy requires it. Tell your administrator."}
        disable = f"\nTo start without it, run `pi-sandbox extensions disable {found.name}`."
        raise UserError(message + remedies.get(found.origin, disable))

    def _objection(self, term: str, found: Found) -> str | None:
        project = self._places.project
        if self._policy.files:
            policy = self._policy.binding(found.origin, found.source)
            if path := policy.forbids(term, found.origin, project):
                return f"the policy {path} does not allow it"
        if not found.own and term.startswith(("read:", "write:")):
            # The project chooses where its links lead, such as from docs to .env.
            written = absolute(term.partition(":")[2], project)
            if within(written, project) and (real := os.path.realpath(written)) != written:
                return f"it is a link to {one_line(real)}, which must be granted by that name"
        return None

    async def _libraries(self, one: Candidate, held: list[str], ui: Ui) -> Path:
        from pi_sandbox.kernel.support import unavailable
        from pi_sandbox.packages.dependencies import install

        name, needed = one.found.name, one.manifest.dependencies
        if missing := [requirement for requirement in needed if f"package:{requirement}" not in held]:
            if objection := self._objection(f"package:{missing[0]}", one.found):
                raise UserError(f"it has dependencies, and {objection}. Ask your administrator.")
            advice = f"Pass --grant {name}={terms.PACKAGES} to allow them for one run."
            raise UserError(f"its dependencies are not approved: {', '.join(missing)}. {advice}")
        if not one.found.own and (reason := unavailable()):
            raise UserError(f"it cannot be confined here: {reason}.")
        return await install(needed, self._places, lambda line: ui.notify(None, f"{name}: {line}"))


def _parse_grants(values: list[str]) -> dict[str, list[str]]:
    grants: dict[str, list[str]] = {}
    for value in values:
        name, _, listed = value.partition("=")
        words = terms.split([listed])
        if not name or not words:
            raise UserError(f"--grant {one_line(value)}: write it as NAME=PERMISSION,PERMISSION.")
        terms.expand(words, ())
        grants.setdefault(name.strip(), []).extend(words)
    return grants
