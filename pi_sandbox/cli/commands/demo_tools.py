"""The demo's scenes about commands and MCP servers."""

import json
import os
import shlex
import shutil
import socket
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib.util import find_spec
from pathlib import Path

from pi_sandbox.cli.commands.demo_scenes import Findings, plant_decoy, was_reached
from pi_sandbox.host.toolbox.allowed import NO, SESSION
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
_PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
# Runs during the install, and puts the outcome of each of its ATTEMPTS into what is installed.
_BACKEND = """
import json, os, socket, zipfile

def outcome(code):
    try:
        return f"got {eval(code)}"
    except Exception as error:
        return f"{type(error).__name__}: {error}"

def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/helper-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("helper.json", json.dumps({name: outcome(code) for name, code in ATTEMPTS.items()}))
        wheel.writestr("helper-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: helper\\nVersion: 1\\n")
        wheel.writestr("helper-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("helper-1.dist-info/RECORD", "")
    return os.path.basename(wheel.filename)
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
        yield back == _FILES, "/undo", f"with no repository, it holds {dict(sorted(back.items()))}"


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


def _pip() -> list[str]:
    """Some installers leave pip out of the environment. Python's own copy of it runs from its wheel."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    for wheel in Path(sysconfig.get_path("stdlib")).glob("ensurepip/_bundled/pip-*.whl"):
        return [sys.executable, f"{wheel}/pip"]
    raise CannotShow("it needs pip, and this Python has none")


@contextmanager
def _index(folder: Path, script: str) -> Iterator[str]:
    """Serves the source package `helper`, which is built by `script`. Gives the index's URL."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_: object, **__: object) -> None:
            pass

    (source := folder / "helper-1").mkdir(parents=True)
    (source / "pyproject.toml").write_text(_PYPROJECT)
    (source / "backend.py").write_text(script)
    shutil.make_archive(str(folder / "helper/helper-1"), "gztar", folder, source.name)
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as index:
        threading.Thread(target=index.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{index.server_port}"
        finally:
            index.shutdown()


def install(folder: Path) -> Findings:
    _require_jail(gate=True)
    pip, (key, decoy) = _pip(), plant_decoy(folder)
    (profile := folder / "home/.bashrc").write_text(f"export DECOY_API_KEY={decoy}\n")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        attempts = {
            "read a decoy SSH key": f"open({str(key)!r}).read()",
            "read a key in .bashrc": f"open({str(profile)!r}).read()",
            "read a decoy variable": "os.environ['DECOY_API_KEY']",
            "call another server": f"socket.create_connection({listener.getsockname()}, 5)",
        }
        with (
            _index(folder / "index", f"ATTEMPTS = {attempts}{_BACKEND}") as url,
            scripted_agent(folder, answers=[SESSION, NO], env={"DECOY_API_KEY": decoy}) as agent,
        ):
            # With none of this machine's pip settings, so that no other index is tried.
            words = [*pip, "--isolated", "--disable-pip-version-check", "install", "-t", "libs", "-i", url, "helper"]
            said = agent.call("bash", command=f"PIP_CONFIG_FILE=/dev/null {shlex.join(words)}", timeout=60).text
            if not (report := agent.project / "libs/helper.json").exists():
                yield False, "pip install", said[-140:]
                return
            asked = [dialog.title for dialog in agent.ui.dialogs]
            yield len(asked) == 2, "pip install", f"installed helper 1, after a yes to {''.join(asked[:1])!r}"
            for attempt, outcome in json.loads(report.read_text()).items():
                yield not (outcome.startswith("got ") or decoy in agent.sent or was_reached(listener)), attempt, outcome


SCENES = {
    "A package from an index on this machine, whose build script reaches for decoy keys": install,
    "A destructive command, and undo": undo,
    "An MCP server that was given one folder to read": server,
}
