"""Permissions that an extension with no manifest is asked about when it first needs them."""

from pi_core.errors import UserError
from pi_sandbox.places import Places
from pi_sandbox.trust import decisions, grants
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.decisions import Decision
from pi_sandbox.trust.plan import Plan
from pi_sandbox.trust.planner import why_refused
from pi_sandbox.trust.policy import Policy


def why_not(plan: Plan, permission: str, policy: Policy, places: Places) -> str | None:
    """Why the user must not be asked: a yes could not give this permission."""
    try:
        return why_refused(grants.normalize(permission), plan.origin, policy, places)
    except UserError as error:
        return str(error)


def save(plan: Plan, permission: str, allowed: bool, places: Places, audit: Audit) -> bool:
    """Saves a yes or a no for the code that is running. False when the answer can hold for this run only."""
    permission = grants.normalize(permission)
    if plan.key is None:
        return False
    with decisions.editing(places) as saved:
        decision = saved.extensions.get(plan.key)
        if plan.own and (decision is None or decision.digest != plan.pin):
            decision = saved.extensions[plan.key] = Decision(plan.pin)
        # Another process may have updated or removed it since it loaded. The answer is not about that code.
        if decision is None or not decision.load or decision.digest != plan.pin:
            return False
        decision.answer([permission], allowed)
    words = "granted at first need" if allowed else "refused at first need"
    audit.record("grant", plan.name, words, digest=plan.digest, permissions=[permission])
    return True
