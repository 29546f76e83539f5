"""Helpers for the tests of MCP servers."""

import json
import shutil
import sys
from pathlib import Path

from rig import write
from scripted_model import render

SCRIPT = Path(__file__).with_name("mcp_server.py")


def stdio(rig, *arguments, options=None, **keys):
    """An entry for the test server. It runs from a copy, as the checkout would count as its package."""
    script = shutil.copy(SCRIPT, rig.root / "server.py")
    return {"command": sys.executable, "args": [str(script), json.dumps(options or {}), *arguments], **keys}


def configure(rig, *, project=False, **servers):
    write((rig.project / ".pi" if project else rig.agent) / "mcp.json", json.dumps({"mcpServers": servers}))


def calls(*names, server="t"):
    """One reply for each call. A call is a tool's name, or that and its arguments."""
    pairs = ((one, {}) if isinstance(one, str) else one for one in names)
    return [
        {"calls": [[name if "mcp" in name or "search" in name else f"mcp__{server}__{name}", given]]}
        for name, given in pairs
    ]


def results(rig, *arguments):
    """What the model read from its calls, and what the user was told."""
    code, _, err = rig.run("-p", "go", *arguments, timeout=120)
    assert code == 0, err
    return rig.tool_results(), err


def offered(rig, request=-1):
    return [tool["function"]["name"] for tool in rig.bodies()[request].get("tools", ())]


def browser(rig):
    """Makes the user's browser a program that follows the redirects, as a user who agrees would."""
    program = rig.root / "browser"
    write(program, f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1]).read()\n")
    program.chmod(0o755)
    rig.env["BROWSER"] = str(program)


def play(rig, *replies):
    """The model's next replies, in place of what is left of its script."""
    script, used = rig.model._script, len(rig.model.requests)
    script += [rig.model._done] * used
    script[used:] = [(reply, render(reply, used + number)) for number, reply in enumerate(replies)]
