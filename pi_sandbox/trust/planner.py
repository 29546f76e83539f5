"""From what was granted to a plan: the policy's ceilings are applied, and dependencies installed."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_core.ui import Ui
from pi_sandbox.kernel.paths import absolute, within
from pi_sandbox.packages.discovery import OWN_ORIGINS, Found, Origin
from pi_sandbox.places import Places
from pi_sandbox.trust import grants
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.candidate import Candidate, make_plan
from pi_sandbox.trust.decisions import Decision
from pi_sandbox.trust.permissions import Permissions
from pi_sandbox.trust.plan import Plan
from pi_sandbox.trust.policy import Policy

if TYPE_CHECKING:
    from pi_sandbox.packages.servers import Server


class Planner:
    def __init__(self, places: Places, policy: Policy, audit: Audit, options: list[str], timeout: float | None) -> None:
        """`options` are the values of --grant, and `timeout` that of --extension-timeout."""
        self._places = places
        self._policy = policy
        self._audit = audit
        self._timeout = timeout
        self.run_grants = _parse_grants(options)
        longest = policy.limits.max_handler_seconds
        if timeout is not None and not 0 < timeout <= longest:
            raise UserError(f"--extension-timeout must be above 0 and at most {longest:g} seconds.")

    def held(self, one: Candidate, decision: Decision | None) -> list[str]:
        for_this_run = grants.expand(self.run_grants.get(one.found.name, ()), one.asked)
        return [*one.given, *(decision.granted if decision else ()), *for_this_run]

    async def plan(self, one: Candidate, decision: Decision | None, ui: Ui) -> list[Plan]:
        """The plan, or none when the extension has been left out."""
        found, limits = one.found, self._policy.limits
        held = self.held(one, decision)
        if found.name in self.run_grants:
            self._audit.record("grant", found.name, "--grant, for one run", permissions=self.run_grants[found.name])
        for grant in list(held):
            if reason := self._why_refused(grant, found):
                held.remove(grant)
                self._audit.record("refusal", found.name, f"{grant}: {reason}")
                if one.manifest.lists_all or found.server or grant not in one.given:
                    ui.notify(None, f"{found.name} does not get {grant}: {reason}.", "warning")
        timeout = (found.origin != "policy" and self._timeout) or limits.handler_seconds
        try:
            self._audit.require()
            if found.server:
                self._check_server(found, found.server, held)
            libraries = await self._libraries(one, held, ui) if one.manifest.dependencies else None
            if found.package:
                from pi_sandbox.trust.migration import merge_data

                merge_data(found, self._places)
            plan = make_plan(one, held, self._places, timeout, limits.max_handler_seconds, libraries)
            # A decision with no hash is --approve's or a verdict's, which holds for this run only.
            lasting = found.own or (decision is not None and decision.digest == one.digest)
            refused = Permissions(decision.refused if decision else ())
            return [replace(plan, key=found.key if lasting else None, refused=refused)]
        except (UserError, OSError) as error:
            self.leave_out(found, str(error), ui, stops=grants.STOP in held)
            return []

    def leave_out(self, found: Found, cause: str, ui: Ui, *, stops: bool) -> None:
        """Raises UserError when it `stops` start-up, and for one of the user's own, since that may be a guard."""
        self._audit.record("refusal", found.name, f"not loaded: {cause}", path=found.path)
        message = f"Extension {found.name} ({one_line(found.path, 1000)}) cannot load: {cause}"
        if not found.own or found.server:
            message = one_line(message, 2500)
            if not stops:
                return ui.notify(None, message, "warning")
        remedies = {"cli": "", "policy": "\nThe policy requires it. Tell your administrator."}
        disable = f"\nTo start without it, run `pi-sandbox extensions disable {found.name}`."
        raise UserError(message + remedies.get("cli" if found.trial else found.origin, disable))

    def _check_server(self, found: Found, server: "Server", held: list[str]) -> None:
        from pi_sandbox.trust.servers import required

        if missing := [grant for grant in required(server, self._places) if grant not in held]:
            barred = any(self._why_refused(grant, found) for grant in missing)
            remedy = "Ask your administrator." if barred else "Run `pi-sandbox trust`, and answer yes, as asked."
            raise UserError(f"it needs {', '.join(missing)}. {remedy}")

    def _why_refused(self, grant: str, found: Found) -> str | None:
        return why_refused(grant, found.origin, self._policy.applying_to(found.origin, found.source), self._places)

    async def _libraries(self, one: Candidate, held: list[str], ui: Ui) -> Path:
        from pi_sandbox.kernel.support import unavailable
        from pi_sandbox.packages.dependencies import install

        name, needed = one.found.name, one.manifest.dependencies
        if missing := [requirement for requirement in needed if f"package:{requirement}" not in held]:
            if reason := self._why_refused(f"package:{missing[0]}", one.found):
                raise UserError(f"it has dependencies, and {reason}. Ask your administrator.")
            advice = f"Pass --grant {name}={grants.PACKAGES} to allow them for one run."
            raise UserError(f"its dependencies are not approved: {', '.join(missing)}. {advice}")
        if not one.found.own and (reason := unavailable()):
            raise UserError(f"it cannot be confined here: {reason}.")
        return await install(needed, self._places, lambda line: ui.notify(None, f"{name}: {line}"))


def why_refused(grant: str, origin: Origin, policy: Policy, places: Places) -> str | None:
    """Why an extension of that origin cannot hold the grant, whatever the user says."""
    if path := policy.forbids(grant, origin, places.project):
        return f"the policy {path} does not allow it"
    if origin not in OWN_ORIGINS and grant.startswith(("read:", "write:")):
        # The project chooses where its links lead, such as from docs to .env.
        written = absolute(grant.partition(":")[2], places.project)
        if within(written, places.project) and (real := os.path.realpath(written)) != written:
            return f"it is a link to {one_line(real)}, which must be granted by that name"
    return None


def _parse_grants(values: list[str]) -> dict[str, list[str]]:
    by_name: dict[str, list[str]] = {}
    for value in values:
        name, _, listed = value.partition("=")
        words = grants.split([listed])
        if not name or not words:
            raise UserError(f"--grant {one_line(value)}: write it as NAME=PERMISSION,PERMISSION.")
        grants.expand(words, ())
        by_name.setdefault(name.strip(), []).extend(words)
    return by_name
