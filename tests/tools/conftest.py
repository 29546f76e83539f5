import os
import shutil
import subprocess
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import msgspec
import pytest

from pi_core.abort import Signal
from pi_core.tool import ToolError, text_result
from pi_core.ui import Ui
from pi_sandbox.host.changes import Changes
from pi_sandbox.host.gates import Gates
from pi_sandbox.host.toolbox.tools import Toolbox
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.places import Places
from pi_sandbox.trust.policy import Policy, Rules
from rig import write


class Witness(Ui):
    """Stands for the person and the audit log."""

    def __init__(self, answers):
        self.has_ui = answers is not None
        self.answers, self.dialogs, self.notices, self.records = list(answers or []), [], [], []
        self.emitted, self.footer = [], None

    def notify(self, source, message, level="info"):
        self.notices.append(message)

    def emit(self, record):
        self.emitted.append(record)

    def set_footer(self, key, text):
        self.footer = text

    async def ask(self, source, dialog):
        self.dialogs.append(dialog)
        answer = self.answers.pop(0)
        return await answer() if callable(answer) else answer

    def record(self, kind, extension, detail="", **fields):
        self.records.append((kind, detail, fields.get("outcome")))


class Box:
    """A real toolbox, called the way the agent calls it."""

    def __init__(self, toolbox, gates, witness, places):
        self.toolbox, self.gates, self.witness, self.places = toolbox, gates, witness, places
        self.told = []
        self.changes = Changes(gates, places, witness, self.told.append)
        self.tools = {tool.spec.name: tool for tool in toolbox.tools}
        self.updates = []

    async def call(self, name, **arguments):
        tool = self.tools[name]
        try:
            result = await tool.run("id", tool.prepare(arguments), self.updates.append)
        except ToolError as error:
            result = text_result(str(error), is_error=True)
        self.last = result
        return result

    async def text(self, name, **arguments):
        return (await self.call(name, **arguments)).content[0].text

    async def sh(self, command, **arguments):
        return await self.text("bash", command=command, **arguments)

    async def run(self, *commands):
        """One run of the agent. Gives the last command's output."""
        self.changes.run_started(commands[0])
        output = [await self.sh(command) for command in commands][-1]
        await self.changes.run_ended(Signal())
        return output

    async def undo(self, arguments="--yes"):
        await self.changes.undo(arguments)
        return self.witness.notices[-1]

    async def works(self, command):
        return not (await self.call("bash", command=command)).is_error


@pytest.fixture(scope="session")
def zygote():
    zygote = Zygote(None)
    yield zygote
    zygote.close()


@pytest.fixture
def world():
    """A home and a project. Not in the temp folder, where tools may write anyway."""

    parent = Path.home() / ".cache" / "pi-sandbox-tests"
    parent.mkdir(parents=True, exist_ok=True)
    root = Path(tempfile.mkdtemp(dir=parent)).resolve()
    places = Places(root / "home", root / "home/.pi/agent", root / "project")
    places.agent_dir.mkdir(parents=True)
    places.project.mkdir()
    (places.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    yield places
    shutil.rmtree(root, ignore_errors=True)


@pytest.fixture
def project(world):
    return world.project


@pytest.fixture
def git(world):
    """Runs git as the user would, outside any jail."""

    def run(*arguments, cwd=world.project):
        environ = {"PATH": os.environ["PATH"], "HOME": str(world.home)}
        return subprocess.run(
            ["git", *arguments], cwd=cwd, env=environ, check=True, capture_output=True
        ).stdout.decode()

    return run


@pytest.fixture(params=["namespaces", "landlock"])
def mode(request, monkeypatch):
    """This machine's best jail, and that of stock Ubuntu 24.04: no namespaces, and Landlock 4."""
    if request.param == "landlock":
        monkeypatch.setenv("PI_SANDBOX_LANDLOCK_ABI", "4")
    elif subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        pytest.skip("this system refuses user namespaces")
    return request.param


@pytest.fixture
def repo(git, project):
    git("init", "-b", "main")
    write(project / "src/a", "a")
    git("add", ".")
    git("commit", "-m", "first")
    return project


@pytest.fixture
async def make_box(zygote, world):
    async with AsyncExitStack() as stack:

        def make(access="workspace", mode=None, *, places=world, answers=None, environ=(), **options):
            environ = {"PATH": os.environ["PATH"], "HOME": str(places.home), "LANG": "C.UTF-8", **dict(environ)}
            if mode == "landlock":
                environ["PI_SANDBOX_NO_NAMESPACES"] = "1"
            witness = Witness(answers)
            defaults = {"credential_variables": {"PROVIDER_HANDLE"}, "shell_path": None, "command_prefix": None}
            rules = options.pop("rules", {}) | {"tool_exceptions": options.pop("exceptions_allowed", True)}
            policy = Policy({Path("policy.toml"): msgspec.convert(rules, Rules)})
            options = defaults | {"unconfined": False, "policy": policy} | options
            stack.callback((gates := Gates(zygote, places)).close)
            toolbox = Toolbox(gates, places, access, ui=witness, audit=witness, environ=environ, **options)
            stack.push_async_callback(toolbox.aclose)
            return Box(toolbox, gates, witness, places)

        yield make


@pytest.fixture
def box(make_box):
    return make_box()


@pytest.fixture
def until():
    async def wait(condition):
        with anyio.fail_after(30):
            while not condition():
                await anyio.sleep(0.005)

    return wait
