"""The real host, in this process, with puppets at the far end of its workers' pipes.

A test then decides what each worker sends and when, and can move the clock. Nothing is forked.
"""

import asyncio
import json
import os
import time
from contextlib import ExitStack
from contextvars import copy_context
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import msgspec

from pi_core.tool import ToolSpec, text_result
from pi_core.ui import Ui
from pi_sandbox.assembly import Config, assemble
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.places import Places
from pi_sandbox.trust.admission import AdmissionOptions
from pi_sandbox.wire import frames
from pi_sandbox.wire.peer import Peer
from rig import write

SCRIPT = [{"text": "Looking.", "calls": [["probe", {"strict": True}]]}, *["done"] * 8]


class Puppet(Peer):
    """Registers `handlers` when loaded, and answers every call with nil. It is also the zygote's `Child`."""

    handlers = {}
    pid, failure = None, ""

    def __init__(self, host, read_fd, write_fd):
        super().__init__(read_fd, write_fd, distrust=False)
        os.set_blocking(write_fd, False)
        self.host, self.name = host, None
        self._ended = asyncio.Event()

    def serve(self, call_id, name, body):
        call = msgspec.msgpack.decode(body)
        if name == "Load":
            self.name = call["name"]
        if name in ("Load", "Renew"):
            self.send("Register", {"handlers": self.handlers})
        return self.answer(name, call)

    def answer(self, name, call):
        """The answer, or a coroutine for it."""

    def send(self, name, body, call_id=0, kind=frames.CALL):
        self._send(frames.pack(kind, call_id, name, body))

    def on_close(self, violation):
        self._ended.set()

    def kill(self):
        self.close()

    async def wait(self):
        await self._ended.wait()
        return -9


class Nursery(Zygote):
    """Makes a puppet where the zygote would fork."""

    def __init__(self, host):
        super().__init__()
        self._host = host

    def _spawn(self, job, fds):
        return self._host.spawn(job, fds)

    def close(self):
        for puppet in self._host.puppets:
            puppet.kill()


class Probe:
    """The agent's only tool. It notes each call."""

    spec = ToolSpec("probe", "Notes the call.", {"type": "object"})

    def __init__(self):
        self.ran = []

    def prepare(self, arguments):
        return arguments

    async def run(self, call_id, arguments, progress):
        self.ran.append((call_id, arguments))
        return text_result("probed")


class Screen(Ui):
    def __init__(self):
        self.notices = []

    def notify(self, source, message, level="info"):
        self.notices.append(message)


class Host:
    """A context manager. `own` and `project` name the extensions, and `make_puppet` stands in for each worker."""

    script = SCRIPT

    def __init__(self, make_puppet, own=("a",), project=(), grants=(), ui=None):
        self.make_puppet, self._own, self._project, self._grants = make_puppet, own, project, list(grants)
        self.ui, self.probe = ui or Screen(), Probe()
        self.puppets, self.crashes, self._skipped = [], [], 0.0

    def __enter__(self):
        with ExitStack() as stack:
            self.root = Path(stack.enter_context(TemporaryDirectory())).resolve()
            # With no key in reach, no request can name a real provider.
            stack.enter_context(patch.dict(os.environ, {"HOME": str(self.root / "home")}, clear=True))
            stack.enter_context(patch("pi_sandbox.host.supervisor.unavailable", lambda: None))
            stack.enter_context(patch("time.monotonic", lambda real=time.monotonic: real() + self._skipped))
            self.loop = stack.enter_context(asyncio.Runner()).get_loop()
            self.loop.set_exception_handler(lambda _, details: self.crashes.append(details))
            self._leave, self._started = asyncio.Event(), False
            self._main = self.loop.create_task(self._live(self._config()))
            stack.callback(self._stop)
            self.until(lambda: self._started)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _config(self):
        places = Places(self.root / "home", self.root / "home/.pi/agent", self.root / "project")
        places.project.mkdir()
        for folder, names in ((places.agent_dir, self._own), (places.project / ".pi", self._project)):
            for name in names:
                write(folder / "extensions" / f"{name}.py", "")
        write(self.root / "script.json", json.dumps(self.script))
        admission = AdmissionOptions(approve=True, grants=self._grants)
        return Config(places=places, model=f"replay:{self.root}/script.json", admission=admission)

    async def _live(self, config):
        async with assemble(config, lambda _: self.ui, Nursery(self)) as (self.agent, self.supervisor):
            self.agent.toolset.builtin = self.tools()
            self._context = copy_context()
            try:
                await self.agent.lifecycle.start()
                self._started = True
                await self._leave.wait()
            finally:
                await self.agent.lifecycle.shutdown()

    def _stop(self):
        self._leave.set()
        self.until(self._main.done)
        self._main.result()
        self.settle()

    def tools(self):
        return {"probe": self.probe}

    def spawn(self, job, fds):
        self.puppets.append(self.make_puppet(self, os.dup(fds[3]), os.dup(fds[4])))
        return self.puppets[-1]

    # For tests.

    def puppet(self, name):
        return next(puppet for puppet in reversed(self.puppets) if puppet.name == name)

    def extension(self, name):
        return next(extension for extension in self.supervisor.loaded if extension.name == name)

    def act(self, function, *arguments):
        """Call a plain function inside the loop, and let what follows from it happen."""
        self.loop.call_soon(function, *arguments, context=self._context)
        self.settle()

    def start(self, function, *arguments):
        """Run a coroutine function as the agent's own work. The list given back receives its result."""
        results = []

        async def work():
            results.append(await function(*arguments))

        self.act(self.agent.spawn, work)
        return results

    def settle(self):
        """Run the loop until nothing is ready."""

        async def turns():
            idle = 0
            for _ in range(2000):
                await asyncio.sleep(0)
                if (idle := 0 if self.loop._ready else idle + 1) == 3:
                    break

        self.loop.run_until_complete(turns())
        assert not self.crashes, self.crashes
        if self._main.done():
            self._main.result()

    def skip(self, seconds):
        """In steps, since a deadline does not count the time in which the host does not run."""
        for _ in range(steps := min(12, 1 + int(seconds * 20))):
            self.suspend(seconds / steps)

    def suspend(self, seconds):
        self._skipped += seconds
        self.settle()

    def until(self, condition):
        """Let time pass, much faster than it does. Fails when an hour is not enough."""
        self.settle()
        for step in range(120):
            if condition():
                return
            self.skip(0.01 * 1.1**step)
        raise AssertionError("it never settled")

    def prompt(self, text="go"):
        """One run of the script. Gives the request bodies that reached the model."""
        replay = self.agent.models.replay
        earlier = len(replay.bodies)
        self.start(self.agent.submit, text, None, "interactive", "followUp")
        self.until(lambda: self.agent.idle)
        return replay.bodies[earlier:]
