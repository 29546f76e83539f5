"""Moments at which a guard could be missed: while extensions load, sessions change and workers restart."""

import asyncio
import os
import resource

import psutil
import pytest

from faults.puppets import Host, Puppet
from pi_core.errors import UserError
from rig import Rpc

LATE_GUARD = """
import asyncio
def setup(pi):
    @pi.on("session_start")
    async def arm(event, ctx):
        ctx.ui.notify(f"arming {event.reason}")
        await asyncio.sleep(0.3)
        pi.on("user_bash", lambda event, ctx: {"block": True, "reason": "guarded"})
"""


def test_a_shell_command_during_a_session_change_waits_for_the_guards(rig):
    rig.extension("guard.py", LATE_GUARD)
    rpc = Rpc(rig)
    rpc.send({"type": "new_session"})
    rpc.until(lambda record: record.get("message") == "arming new")
    assert "guarded" in rpc.call({"type": "bash", "command": "touch ran"})["error"]
    assert not (rig.project / "ran").exists()


class Eager(Puppet):
    """Calls a tool and the model as soon as it is asked to load."""

    def answer(self, name, call):
        if name == "Load":
            return self.call_both()

    async def call_both(self):
        self.send("CallTool", {"name": "probe", "arguments": {}})
        self.send("CallModel", {"messages": []})
        for _ in range(20):
            await asyncio.sleep(0)


def test_neither_tools_nor_the_model_can_be_called_before_the_guards_have_loaded():
    with Host(Eager) as host:
        replay = host.agent.models.replay
        assert not host.probe.ran and not replay.requests
        host.start(host.agent.lifecycle.reload)
        assert len(host.puppets) == 2 and not host.probe.ran and not replay.requests
        host.start(host.puppet("a").call_both)
        assert len(host.probe.ran) == len(replay.requests) == 1


class Renumbered(Puppet):
    """A guard that is slow to load again, and then gives its handler another number."""

    def __init__(self, host, *fds):
        super().__init__(host, *fds)
        self.handlers = {"tool_call": [len(host.puppets)]}

    def answer(self, name, call):
        if name == "Load":
            return asyncio.sleep(2)
        if name == "Handle" and [call["handler"]] == self.handlers["tool_call"]:
            return {"block": True}


def test_a_restarted_guard_is_not_asked_by_its_old_number():
    with Host(Renumbered) as host:
        host.act(host.puppet("a").kill)
        assert "restarted meanwhile" in host.prompt()[1]["messages"][-1]["content"]
        assert not host.probe.ran


def test_a_restart_goes_on_when_nobody_waits_for_it():
    with Host(Renumbered) as host:
        extension = host.extension("a")
        waiting = host.loop.create_task(extension.restart())
        host.settle()
        host.act(waiting.cancel)
        host.until(lambda: extension.state == "running")


def test_a_restart_during_a_restart_leaves_one_worker():
    with Host(Renumbered) as host:
        extension = host.extension("a")
        host.act(host.puppet("a").kill)

        async def change_mind():
            extension.disable()
            await extension.restart()

        done = host.start(change_mind)
        host.until(lambda: done)
        assert extension.state == "running" and sum(not puppet.is_closed for puppet in host.puppets) == 1


class Slow(Puppet):
    handlers = {"tool_call": [0]}

    def answer(self, name, call):
        if name == "Handle":
            self.verdict = self.loop.create_future()
            return asyncio.wait_for(self.verdict, None)


@pytest.mark.parametrize("before", [0.1, 5, 8])
def test_a_guard_is_not_blamed_for_the_time_that_the_host_was_suspended(before):
    with Host(Slow) as host:
        host.start(host.agent.submit, "go")
        host.until(lambda: hasattr(host.puppet("a"), "verdict"))
        host.skip(before)
        host.suspend(3600)
        host.skip(0.5)
        host.act(host.puppet("a").verdict.set_result, None)
        host.until(lambda: host.agent.idle)
        assert len(host.probe.ran) == 1 and not host.ui.notices


def test_a_suspension_does_not_lift_the_deadline():
    with Host(Slow) as host:
        host.start(host.agent.submit, "go")
        host.until(lambda: hasattr(host.puppet("a"), "verdict"))
        host.suspend(3600)
        for _ in range(21):
            host.skip(0.5)
        assert "deadline of 10 s" in host.ui.notices[0] and not host.probe.ran


class Undying(Puppet):
    handlers = {"tool_call": [0]}

    def answer(self, name, call):
        if name == "Handle":
            self.close()

    async def wait(self):
        await asyncio.Event().wait()


def test_a_worker_that_outlasts_its_kill_holds_nobody_up():
    with Host(Undying) as host:
        assert "has not ended" in host.prompt()[1]["messages"][-1]["content"]
        assert not host.probe.ran


@pytest.mark.parametrize("room", range(6))
def test_a_start_that_runs_out_of_descriptors_leaks_none(room):
    with Host(Puppet) as host:
        extension, limits = host.extension("a"), resource.getrlimit(resource.RLIMIT_NOFILE)
        host.act(extension.disable)
        before = psutil.Process().num_fds()

        async def start():
            spare = [os.dup(0) for _ in range(room + 1)]
            for fd in spare:
                os.close(fd)
            resource.setrlimit(resource.RLIMIT_NOFILE, (spare[-1], limits[1]))
            try:
                with pytest.raises((OSError, UserError)):
                    await extension.runner.load()
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)

        assert host.start(start)
        assert psutil.Process().num_fds() <= before
