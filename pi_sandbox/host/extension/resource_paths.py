"""Decides which skills, templates and themes the host reads on an extension's word."""

from pathlib import Path

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.access.secrets import credential_stores
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.kernel.paths import overlap, within, within_any
from pi_sandbox.places import Places
from pi_sandbox.trust.permissions import Refused


def resource_root(caller: Caller, places: Places, path: str) -> Path:
    """The host reads these files, so an extension may name only what is its own to read."""
    plan, held = caller.plan, caller.grants.held
    try:
        target = (places.project / Path(path).expanduser()).resolve()
    except (OSError, ValueError, RuntimeError):
        raise Refused("read:PATH", f"using {one_line(path)}, which is not a path,") from None
    if within(target, plan.home):
        raise UserError(f"{one_line(path)} is in its private home, from which nothing is loaded. Name its own folder")
    for root in (plan.code, plan.data_dir):
        if within(target, root):
            return root
    if any(overlap(target, store) for store in credential_stores(places)):
        caller.reporter.record("refusal", f"{one_line(path)} holds credentials", event="resources_discover")
        raise UserError(f"{one_line(path)} holds credentials, and no grant opens it. Name a folder that holds none")
    granted = (".", *held.values("read"), *held.values("write"))
    if not (plan.own or within_any(target, (places.project / Path(grant).expanduser() for grant in granted))):
        raise Refused(f"read:{target}", "using that path")
    return target
