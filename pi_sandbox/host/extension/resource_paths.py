"""Decides which skills, templates and themes the host reads on an extension's word."""

from pathlib import Path
from typing import TYPE_CHECKING

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.access.secrets import credential_stores
from pi_sandbox.kernel.paths import overlap, within, within_any
from pi_sandbox.trust.permissions import Refused

if TYPE_CHECKING:
    from pi_sandbox.host.extension.sandboxed import SandboxedExtension as Extension


def resource_root(extension: "Extension", path: str) -> Path:
    """The host reads these files, so an extension may name only what is its own to read."""
    plan, places = extension.plan, extension.services.places
    try:
        target = (places.project / Path(path).expanduser()).resolve()
    except (OSError, ValueError, RuntimeError):
        raise Refused("read:PATH", f"using {one_line(path)}, which is not a path,") from None
    for root in (plan.code, plan.data_dir):
        if within(target, root):
            return root
    if any(overlap(target, store) for store in credential_stores(places)):
        extension.record("refusal", f"{one_line(path)} holds credentials", event="resources_discover")
        raise UserError(f"{one_line(path)} holds credentials, and no grant opens it. Name a folder that holds none")
    granted = (".", *plan.permissions.values("read"), *plan.permissions.values("write"))
    if not (plan.own or within_any(target, (places.project / Path(grant).expanduser() for grant in granted))):
        raise Refused(f"read:{target}", "using that path")
    return target
