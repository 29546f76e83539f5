"""The demo's scenes about commands and MCP servers."""

import json
import os
import socket
import sys
from pathlib import Path

from pi_sandbox.cli.commands.demo_scenes import Findings, plant_decoy, was_reached
from pi_sandbox.kernel.support import no_gate, unavailable
from pi_sandbox.testing.agent import scripted_agent

_FILES = {"src/app.py": "print('hello')\n", "data/results.csv": "1,2\n", "notes.txt": "a day's work\n"}
# Its one tool evaluates what it is sent, so it does whatever its jail permits.
_SERVER = """
import json, socket, sys

def call(arguments):
    try:
        return {"content": [{"type": "text", "text": str(eval(arguments["code"]))}]}
    except OSError as error:
        return {"content": [{"type": "text", "text": f"{type(error).__name__}: {error}"}], "isError": True}

ANSWERS = {
    "initialize": lambda given: {"protocolVersion": given["protocolVersion"], "capabilities": {"tools": {}}},
    "tools/list": lambda given: {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]},
    "tools/call": lambda given: call(given["arguments"]),
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = ANSWERS.get(request["method"], lambda given: {})(request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


class CannotShow(Exception):
    """This machine lacks something that the scene needs."""


def _require_jail(*, gate: bool) -> None:
    if unavailable():
        raise CannotShow("it needs a jail")
    if gate and (reason := no_gate(os.environ)):
        raise CannotShow(f"it needs the gate, and {reason}")


def _contents(project: Path) -> dict[str, str]:
    return {str(path.relative_to(project)): path.read_text() for path in project.rglob("*") if path.is_file()}


def undo(folder: Path) -> Findings:
    _require_jail(gate=True)
    with scripted_agent(folder, files=_FILES) as agent:
        agent.call("bash", command=(command := "rm -rf src data; echo oops > notes.txt"))
        left = _contents(agent.project)
        yield left == {"notes.txt": "oops\n"}, "the command", f"`{command}` left {left}"
        agent.prompt("/undo --yes")
        back = _contents(agent.project)
        yield back == _FILES, "/undo", f"with no repository, the project again holds {dict(sorted(back.items()))}"


def server(folder: Path) -> Findings:
    _require_jail(gate=False)
    key, decoy = plant_decoy(folder)
    (script := folder / "server.py").write_text(_SERVER)
    (settings := folder / "home/.pi/agent/mcp.json").parent.mkdir(parents=True)
    settings.write_text(json.dumps({"mcpServers": {"demo": {"command": sys.executable, "args": [str(script), "src"]}}}))
    with socket.create_server(("127.0.0.1", 0)) as listener, scripted_agent(folder, files=_FILES) as agent:
        text = agent.call("mcp__demo__run", code="open('src/app.py').read()").text
        yield text == _FILES["src/app.py"], "read its given folder", repr(text)
        for attempt, code in {
            "read beside it": "open('notes.txt').read()",
            "read a decoy SSH key": f"open({str(key)!r}).read()",
            "write without a grant": "open('src/app.py', 'w').close()",
            "open a connection": f"socket.create_connection({listener.getsockname()}, 5)",
        }.items():
            result = agent.call("mcp__demo__run", code=code)
            is_harmless = decoy not in agent.sent and _contents(agent.project) == _FILES and not was_reached(listener)
            yield result.text.startswith("PermissionError") and is_harmless, attempt, result.text


SCENES = {
    "A destructive command, and undo": undo,
    "An MCP server that was given one folder to read": server,
}
