"""Asks the person about a permission when an extension first needs it, and saves the answer."""

import os
from typing import Literal, NamedTuple

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_core.ui import Dialog, Ui
from pi_sandbox.access.file_grants import check_grant
from pi_sandbox.host.caller.need import Need
from pi_sandbox.host.services import Services
from pi_sandbox.kernel.paths import within
from pi_sandbox.trust import first_need, permissions
from pi_sandbox.trust.permissions import Permissions
from pi_sandbox.trust.plan import Plan


class Answer(NamedTuple):
    permission: str
    scope: Literal["once", "session", "always", "never"]


class Questions:
    def __init__(self, plan: Plan, services: Services, ui: Ui) -> None:
        self._plan, self._services, self._ui = plan, services, ui

    def why_not(self, permission: str) -> str | None:
        """Why a yes could not give this permission."""
        plan, services = self._plan, self._services
        if objection := first_need.why_not(plan, permission, services.policy, services.places):
            return objection
        try:
            check_grant(permission, services.places, [plan.code, *services.protected_code()])
        except UserError as error:
            return str(error)
        return None

    async def ask(self, need: Need, held: Permissions, *, may_hold_rules: bool) -> Answer | None:
        """None when the question was dismissed."""
        permission, name = need.permission, self._plan.name
        # "No" comes first, so that a stray Enter grants nothing.
        choices = {"No": Answer(permission, "never")}
        if not need.lasting:
            choices["Once"] = Answer(permission, "once")
        choices |= {"For this session": Answer(permission, "session"), "Always": Answer(permission, "always")}
        if (wider := self._wider(permission)) and not self.why_not(wider[0]):
            choices[f"Always, for {wider[1]}"] = Answer(wider[0], "always")
        known = permissions.risks(held)
        risks = permissions.risks([*held, permission], is_server=bool(self._plan.server))
        what = one_line(need.what, 600)
        lines = [f"{what[:1].upper()}{what[1:]} needs the permission {permission.removesuffix('.')}."]
        if may_hold_rules:
            lines.append("If these are a guard's rules, No lets it run without them. Escape keeps it blocking.")
        lines += [f"! Risk: {risk}." for risk in risks if risk not in known]
        dialog = Dialog("select", f"Let {name} {permissions.describe(permission)}?", "\n".join(lines), tuple(choices))
        answer = choices.get(str(await self._ui.ask(None, dialog)))
        if answer:
            self._save(answer)
        return answer

    def _wider(self, permission: str) -> tuple[str, str] | None:
        """What spares a question for each further host or file, and its name."""
        kind, _, value = permission.partition(":")
        if kind == "net" and permissions.covers("*", value):
            return "net:*", "every public host"
        if kind not in ("read", "write") or value == ".":
            return None
        if kind == "read" and not value.startswith(("/", "~")):
            return "read:.", "the whole project"
        folder = os.path.dirname(value)
        places = self._services.places
        path = places.named(folder)
        shared = (places.project, places.home, places.home / ".config", places.agent_dir / "extensions")
        is_broad = any(within(one, path) for one in shared)
        return None if is_broad else (f"{kind}:{folder}", f"all of {folder}")

    def _save(self, answer: Answer) -> None:
        plan, services = self._plan, self._services
        if answer.scope in ("always", "never"):
            try:
                if first_need.save(plan, answer.permission, answer.scope == "always", services.places, services.audit):
                    return
                self._ui.notify(None, f"{plan.name} is loaded for this run only, so the answer is not saved.")
            except UserError as error:
                self._ui.notify(None, f"{error} The answer holds for this session.", "warning")
        words = {"once": "granted once", "never": "refused for one run"}.get(answer.scope, "granted for one run")
        services.audit.record("grant", plan.name, words, digest=plan.digest, permissions=[answer.permission])
