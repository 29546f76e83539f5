"""Targets for what a gate, a tool server and an MCP server's worker send. No program runs: each has a stand-in."""

import asyncio
import json
import os
import socket
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import psutil
from msgspec import Struct

from faults.puppets import Host
from fuzz.hosts import Terminal, Wild, noting_crashes, reopens_whole, shape
from fuzz.values import Source
from pi_core.errors import UserError
from pi_core.frontends.jsonl import write_event
from pi_core.tool import ToolResult
from pi_sandbox.host.extension.process import Process
from pi_sandbox.wire import frames, mcp, tools
from pi_sandbox.wire import gate as gate_messages
from pi_sandbox.wire import requests as r
from pi_sandbox.wire.peer import Peer
from rig import write

PROGRAM = "/bin/true"
STREAMS = [r.StreamRead, r.StreamWrite, r.StreamClose]
PROGRAMS = [r.Spawn, r.Exec, r.WaitChild, r.SignalChild]
SUBAGENTS = [r.RunSubagent, r.SteerSubagent, r.AnswerSubagent, r.AbortSubagent]
SERVERS = [mcp.GetServer, mcp.StartServer, mcp.CallServer, mcp.OfferTools, mcp.ReportDisconnection, r.ReportProgress]
FROM_GATE = [
    kind
    for kind in vars(gate_messages).values()
    if isinstance(kind, type) and issubclass(kind, Struct) and str(kind.__doc__).startswith("From the gate")
]


class Program:
    """Prints a few bytes and ends. It has no process id, so no signal can be sent."""

    pid, failure = None, ""

    def __init__(self, source, fds):
        os.write(fds[1], source.take(source.below(16)))
        self.code = source.pick([0, 1, -9, -64])

    def kill(self):
        pass

    async def wait(self):
        return self.code


class Talker(Wild):
    """Says things of its own `kinds` whenever it is called."""

    def talk(self):
        for _ in range(self.host.source.pick([0, 1, 3, 8])):
            self.ask_something(self.host.source)


class Gate(Talker):
    kinds = FROM_GATE

    def answer(self, name, call):
        self.talk()
        if name == "ListListeners":
            return self.host.source.like(shape(list[gate_messages.Listening]))


class ToolServer(Talker):
    kinds, gate = [tools.Report], None

    def answer(self, name, call):
        if name != "Run":
            return None
        self.talk()
        if self.gate:
            self.gate.talk()
        if self.host.source.rarely():
            self.host.source.pick([self, self.gate or self]).kill()
        return self.host.source.like(shape(ToolResult))


class Worker(Talker):
    handlers = {"turn_start": [0]}

    def answer(self, name, call):
        self.kinds = STREAMS + PROGRAMS + (SERVERS if self.name == "mcp.t" else SUBAGENTS)
        if name in ("Handle", "RunTool"):
            self.talk()
        if name == "RunTool":
            return self.host.source.like(shape(ToolResult)) if self.host.source.below(2) else ToolResult([])


class Person(Terminal):
    """Answers as the bytes say. Only the gate's target has one, since there a yes lets nothing happen."""

    async def ask(self, source, dialog):
        return self.source.pick([None, *(dialog.options or (True, False))])


class Jails(Host):
    def spawn(self, job, fds):
        if not job.entry:
            return Program(self.source, fds)
        child = self._puppet(ToolServer if job.entry == "toolserver" else Worker, fds[3:5])
        if job.gate:
            child.gate = self._puppet(Gate, fds[-2:])
        return child

    def _puppet(self, kind, fds):
        self.puppets.append(kind(self, *map(os.dup, fds)))
        return self.puppets[-1]


class WithTools(Jails):
    script = [{"calls": [["bash", {"command": ":"}], ["write", {"path": "a", "content": ""}]]}, "done"] * 4

    def tools(self):
        return self.agent.toolset.builtin


class WithServer(Jails):
    script = [{"calls": [["mcp__t__a", {}], ["probe", {}]]}, *["done"] * 40]

    def _config(self):
        config = super()._config()
        write(config.places.agent_dir / "mcp.json", json.dumps({"mcpServers": {"t": {"command": PROGRAM}}}))
        return config


async def _at_once(function, *arguments, **_):
    """A thread would not keep up with the host's fast clock."""
    await asyncio.sleep(0)
    return function(*arguments)


@contextmanager
def _running(host, source):
    """The agent settles, its events are JSON, its session reopens whole, and it leaves no descriptor open."""
    host.source = host.ui.source = source
    before = psutil.Process().num_fds()
    with patch.object(Process, "describe", noting_crashes), patch("anyio.to_thread.run_sync", _at_once), host:
        host.agent.subscribe(lambda event: write_event(SimpleNamespace(write=json.loads, lagging=False), event))
        yield host
        reopens_whole(host.agent.session)
    assert psutil.Process().num_fds() <= before


def brokers(data):
    """An MCP server's worker, and an extension that may run a program and subagents, with the streams of all three."""
    source = Source(data)
    source.words += [PROGRAM] * 16 + ["SIGTERM", "aGk=", "a", "a"]
    grants = [f"wild=model,rewrite,tools,run:{PROGRAM}"]
    with _running(WithServer(None, own=(), project=["wild"], grants=grants, ui=Terminal()), source) as host:
        host.prompt()


def gate(data):
    """The tool server and its gate, through two runs. Every call gets a result."""
    source = Source(data)
    source.words += [
        "write",
        "guarded",
        "protected",
        "failed",
        "journal",
        "net",
        "socket",
        "a.test",
        "localhost",
        "::1",
    ]

    def describe(link, name, error, answered):
        if not isinstance(error, UserError | frames.WireError):
            host.crashes.append((name, error))
        return frames.Problem(str(error))

    async def resolve(name, port, *_, **__):
        """The host only passes these on to the gate, which here connects to nothing."""
        found = source.pick([[], ["127.0.0.1"], ["192.0.2.1", "::1"], ["10.0.0.1"]])
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, port)) for address in found]

    host = WithTools(None, own=(), ui=Person())
    with patch.object(Peer, "describe", describe), patch("anyio.getaddrinfo", resolve), _running(host, source):
        for _ in range(2):
            host.start(host.agent.submit, "go", None, "interactive", "followUp")
            # Half a frame holds up a call, as a command that never ends does. One abort ends the call, and
            # another the wait for the gate to record the run.
            for _ in range(2):
                if not host.agent.idle:
                    host.act(host.agent.abort)
            host.until(lambda: host.agent.idle)
        messages = [entry.message for entry in host.agent.session.entries if entry.type == "message"]
        roles, replies = [one.role for one in messages], [one for one in messages if one.role == "assistant"]
        assert roles.count("toolResult") == 2 * sum(message.stop_reason == "toolUse" for message in replies)
