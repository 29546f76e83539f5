"""Finds out which kind of tool jail this machine gets."""

import os

from pi_sandbox.access.workspace import plan_workspace
from pi_sandbox.host.toolbox.jail import Jail, wants_namespaces
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.places import Places

MODES = {
    "namespaces": "never-write paths are mounted read-only, and commands have their own loopback and process list",
    "landlock": "no user namespaces: IP sockets are denied, and a change to a never-write path is undone afterwards",
}


async def probe_mode(zygote: Zygote, places: Places) -> str:
    """Which of MODES applies on this machine, learnt by starting a real tool jail. Raises ToolError."""
    plan = plan_workspace(places, {}, read_only=True), {"PATH": os.defpath}
    jail = Jail(zygote, places, lambda: plan, (None, None), lambda _: None, namespaces=wants_namespaces(os.environ))
    try:
        await jail.ready()
    finally:
        await jail.stop()
    return "namespaces" if jail.namespaces else "landlock"
