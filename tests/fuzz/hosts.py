"""Targets for what a worker sends. Each takes bytes, and raises when the host breaks a promise."""

import json
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import msgspec
from msgspec.inspect import type_info

from faults.puppets import Host, Puppet, Screen
from fuzz.values import Source
from pi_core.agent.stats import session_stats
from pi_core.errors import UserError
from pi_core.events import RULES
from pi_core.frontends.jsonl import write_event
from pi_core.sessions.session import Session
from pi_core.tool import ToolResult
from pi_sandbox.host.extension.process import Process
from pi_sandbox.host.requests.table import REQUESTS
from pi_sandbox.wire import frames
from pi_sandbox.wire.history import ContextPatch

# No files, programs or network: nothing that the fuzzer makes up may leave this process.
POWERS = "wild=steer,tools,rewrite,provider,control,model,bus:a"
shape = cache(type_info)


def frame(data):
    """What `check` lets through is JSON within the limits, however the bytes are cut up."""
    splitter, stream = frames.Splitter(), len(data).to_bytes(4) + data
    cut = sum(data[:1]) % len(stream)
    splitter.feed(stream[:cut])
    assert splitter.take() is None
    splitter.feed(stream[cut:])
    assert splitter.take() == data and splitter.take() is None
    with suppress(frames.WireError):
        counted = frames.check(data)
        value = frames.decode(data, object)
        assert json.loads(json.dumps(value, allow_nan=False)) == value
        values, depth = _measure(value)
        assert values <= counted <= frames.MAX_VALUES and depth <= frames.MAX_DEPTH
        frames.decode(data, frames.Frame)


def _measure(value):
    if not isinstance(value, dict | list):
        return 1, 0
    sizes = [_measure(item) for item in (value if isinstance(value, list) else (*value, *value.values()))]
    return 1 + sum(values for values, _ in sizes), 1 + max((depth for _, depth in sizes), default=0)


class Wild(Puppet):
    """Hears every event, and answers and asks whatever the fuzzer's bytes say."""

    handlers = {name: [0] for name in RULES}
    kinds = list(REQUESTS)

    def answer(self, name, call):
        source = self.host.source
        if name == "Facts":
            return None
        for _ in range(source.pick([0, 0, 1, 3])):
            self.ask_something(source)
        if name == "RunTool":
            return source.like(shape(ToolResult))
        if name != "Handle" or not source.below(2):
            return None
        event = call["event"]
        rule = RULES[event["type"]]
        if source.rarely():
            raise ValueError(source.text())
        if (editable := [field for field in rule.in_place if field in event]) and source.below(2):
            field = source.pick(editable)
            return {field: source.mutated(event[field])}
        return rule.result and source.like(shape(ContextPatch if "history" in call else rule.result))

    def ask_something(self, source):
        kind = source.pick(self.kinds)
        source.words += [entry.id for entry in self.host.agent.session.entries[-1:]]
        call_id = source.below(64)
        data = frames.pack(frames.CALL, call_id, kind.__name__, source.like(shape(kind)))
        self._send(bytearray(source.damaged(data)) if source.rarely() and source.below(2) else data)
        if source.rarely():
            self.send("", None, call_id, frames.CANCEL)


class Terminal(Screen):
    mode, has_ui = "tui", True


def noting_crashes(process, name, error, answered, describe=Process.describe):
    if not isinstance(error, UserError | frames.WireError):
        process.child.host.crashes.append((name, error))
    return describe(process, name, error, answered)


def requests(data):
    """A project's extension, with every power over the agent or with none, through a run and a compaction."""
    source, expected = Source(data), _undisturbed()
    powerful = source.below(2)
    host = Host(Wild, own=(), project=["wild"], grants=[POWERS] * powerful, ui=Terminal())
    host.source = source
    with patch.object(Process, "describe", noting_crashes), host:
        agent = host.agent
        agent.subscribe(lambda event: write_event(SimpleNamespace(write=json.loads, lagging=False), event))
        agent.settings.compaction.keep_recent_tokens = 1
        bodies = host.prompt()
        if not powerful:
            assert host.probe.ran == [] or host.probe.ran[0][1]["strict"] is True
            assert len(host.probe.ran) <= 1 and len(bodies) == 2
            assert [_as_compared(body) for body in bodies] == expected
        _afterwards(host, source)
        reopens_whole(agent.session)


def reopens_whole(session):
    if session.path.exists():
        reopened = Session.read(session.path)
        assert not reopened.damaged
        assert [entry.id for entry in reopened.entries] == [entry.id for entry in session.entries]


def _afterwards(host, source):
    agent = host.agent
    first = next((entry.id for entry in agent.session.entries if entry.type == "message"), "none")
    lifecycle = agent.lifecycle
    steps = [(agent.compact,), (lifecycle.navigate_tree, first, True), (lifecycle.clone,), (lifecycle.reload,)]
    function, *arguments = source.pick(steps)

    async def step():
        with suppress(UserError):
            await function(*arguments)

    done = host.start(step)
    host.until(lambda: done and agent.idle)
    msgspec.json.encode(session_stats(agent.conversation))


def _as_compared(body):
    """Without what differs from run to run, and the tool's result, since blocking a call is free."""
    system, *rest = body["messages"]
    system = system["content"].split("\n")
    messages = [line for line in system if "/project" not in line] + [
        [message["role"], message.get("content"), [call | {"id": 0} for call in message.get("tool_calls", ())]]
        for message in rest
        if message["role"] != "tool"
    ]
    return json.dumps(body | {"messages": messages, "prompt_cache_key": None})


@cache
def _undisturbed():
    with Host(Puppet) as host:
        return [_as_compared(body) for body in host.prompt()]
