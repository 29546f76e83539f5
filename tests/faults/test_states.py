"""Calls, answers, aborts, deadlines, deaths and reloads in any order: every call settles once, past every guard."""

import asyncio
import os
from collections import Counter
from itertools import count

import psutil
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from faults.puppets import Host, Puppet
from pi_core.messages import ToolCall
from pi_sandbox.wire import frames

NAMES = ("first", "last")
names = st.sampled_from(NAMES)
ANSWERS = {"allow": None, "block": {"block": True}, "wrong": 7}


class Guard(Puppet):
    """Knows its rules only from `session_start` on, and numbers its handler as no other worker does."""

    def __init__(self, host, *fds):
        super().__init__(host, *fds)
        self.number = len(host.puppets)
        self.handlers = {"tool_call": [self.number], "session_start": [0], "session_shutdown": [0]}
        self.armed = False

    def answer(self, name, call):
        events = call.get("events") or [call.get("event", {})]
        match events[-1].get("type"):
            case "tool_call" if self.armed and call["handler"] == self.number:
                return self.judge(events[-1]["toolCallId"])
            case "session_start":
                return self.arm()
            case "session_shutdown":
                self.armed = False

    async def arm(self):
        if self.host.slow_start:
            await asyncio.sleep(0.5)
        self.armed = True

    async def judge(self, call_id):
        verdict = self.host.verdict or await self.host.hold(self)
        if verdict == "raise":
            raise ValueError("no verdict")
        if verdict == "allow":
            self.host.allowed.add((self.name, call_id))
        return ANSWERS[verdict]

    def on_cancel(self, call_id, task):
        if not self.host.stubborn and self.armed:
            task.cancel()


class Stage(Host):
    slow_start = stubborn = False
    # The guards' answer. With None they wait to be told.
    verdict = None

    def __init__(self):
        super().__init__(Guard, own=NAMES)
        self.held, self.allowed = [], set()

    def hold(self, guard):
        self.held.append((guard, answer := self.loop.create_future()))
        return answer


class Supervision(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.descriptors = psutil.Process().num_fds()
        self.host = Stage().__enter__()
        self.agent, self.numbers = self.host.agent, count()
        self.calls, self.ended = {}, Counter()
        self.agent.subscribe(lambda e: e.type == "tool_execution_end" and self.ended.update([e.tool_call_id]))

    @rule(width=st.integers(1, 2))
    def call(self, width=1):
        calls = [ToolCall(f"call {next(self.numbers)}", "probe", {}) for _ in range(width)]

        async def run():
            with self.agent.operation() as signal:
                return await self.agent.calls.run(calls, signal)

        self.calls |= dict.fromkeys([call.id for call in calls], self.host.start(run))

    @rule(which=st.integers(0, 3), verdict=st.sampled_from(["allow", "allow", "allow", "block", "wrong", "raise"]))
    def reply(self, which, verdict):
        if waiting := [answer for _, answer in self.host.held if not answer.done()]:
            self.host.act(waiting[which % len(waiting)].set_result, verdict)

    @rule(name=names, kind=st.sampled_from([frames.REPLY, frames.ERROR, frames.CANCEL]), ahead=st.integers(1, 3))
    def answer_what_was_not_asked(self, name, kind, ahead):
        self.host.act(self.host.puppet(name).send, "", None, 1000 * ahead, kind)

    @rule(slow_start=st.booleans(), stubborn=st.booleans(), verdict=st.sampled_from([None, "allow"]))
    def change_habits(self, slow_start, stubborn, verdict):
        self.host.slow_start, self.host.stubborn, self.host.verdict = slow_start, stubborn, verdict

    @rule()
    def abort(self):
        # Escape in `session_start` is the user's choice to go on without it.
        if self.agent.session_state.guard_period:
            self.host.act(self.agent.abort)

    @rule(seconds=st.sampled_from([0.6, 1.1, 11, 61]))
    def wait(self, seconds):
        # In two steps, so that no `session_start` misses its deadline, which skips it.
        for _ in range(4):
            self.host.skip(0.6)
        self.host.skip(seconds)

    @rule(name=names)
    def die(self, name):
        self.host.act(self.host.puppet(name).kill)

    @rule(change=st.sampled_from(["reload", "new_session"]))
    def change(self, change):
        self.host.start(getattr(self.agent.lifecycle, change))

    @rule(name=names)
    def restart(self, name):
        self.host.start(self.host.extension(name).restart)

    @invariant()
    def no_guard_is_skipped(self):
        for call_id, _ in self.host.probe.ran:
            assert {(name, call_id) for name in NAMES} <= self.host.allowed

    @invariant()
    def nothing_settles_twice(self):
        assert max(self.ended.values(), default=1) == 1
        assert len(dict(self.host.probe.ran)) == len(self.host.probe.ran)

    def teardown(self):
        host = self.host
        try:
            host.until(lambda: all(self.calls.values()))
            assert self.ended == Counter(self.calls.keys())
            self.no_guard_is_skipped()
            # Whatever went before, a reload leaves working guards and one worker for each.
            self.change_habits(False, False, "allow")
            reloaded = host.start(self.agent.lifecycle.reload)
            host.until(lambda: reloaded)
            earlier = len(host.probe.ran)
            self.call()
            assert len(host.probe.ran) == earlier + 1
            assert sum(not puppet.is_closed for puppet in host.puppets) == len(NAMES)
        finally:
            host.__exit__()
        assert psutil.Process().num_fds() <= self.descriptors


TestSupervision = Supervision.TestCase
TestSupervision.settings = settings(
    max_examples=int(os.environ.get("PI_SANDBOX_TEST_STATES", 60)), stateful_step_count=30
)
