"""Turn after turn while workers, gates and an MCP server are killed, streams break off and runs are undone.

PI_SANDBOX_TEST_SOAK=TURNS sets the length. Run with -s for the figures.
"""

import json
import os
import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import count, cycle
from pathlib import Path

import psutil

from jail.attempts import is_gone
from pi_sandbox.undo.history import run_folders
from pi_sandbox.undo.prune import MAX_RUNS
from rig import Rpc, write
from scripted_model import render
from soak.project import DECOY, HOOK, OPTIONS, churn, prepare, tree
from tools.servers import raw_server  # noqa: F401

TURNS = int(os.environ.get("PI_SANDBOX_TEST_SOAK", 0))
TURNS_PER_PROMPT, PROMPTS_PER_SESSION, TURNS_PER_JAIL_FAULT = (10, 10, 47) if TURNS else (10, 3, 13)
GUARDS, EXTENSIONS = 5, 20
EVENTS = ["context", "message_update", "message_end", "tool_result", "turn_end", "before_provider_request", "input"]
SOURCE = """
import os, signal

def setup(pi):
    @pi.on("session_start")
    def start(event, ctx):
        cancels = b"\\0\\0\\0\\5\\x94\\3\\1\\xa0\\xc0" * 400
        signal.signal(signal.SIGUSR1, lambda *_: [os.write(4, cancels) for _ in range(500)])
        signal.signal(signal.SIGUSR2, lambda *_: [os.write(1, bytes(50_000)) for _ in range(100)])
        ctx.ui.notify(f"worker {number} {{os.getpid()}}")

    @pi.on({event!r})
    def handler(event, ctx):
        if event.type == "tool_call":
            call = int(event.tool_call_id.split("_")[1])
            if call % 50 == 7 * {number} + 5:
                return {{"block": True}}
            with open(ctx.data_dir / "allowed-{number}", "a") as allowed:
                print(call, file=allowed)
"""
FAULTS = {"kill": signal.SIGKILL, "stop": signal.SIGSTOP, "frame flood": signal.SIGUSR1, "log flood": signal.SIGUSR2}
# How much each may have grown between its least in one quarter of the soak and its least in the last.
SLACK = {"descriptors": 8, "processes": 4, "KB": 4096, "gate's descriptors": 8, "gate's KB": 2048}


def action(call, home, allowed, closed):
    """Each that succeeds leaves its number in the project."""
    if call % 7 == 3:
        return "mcp__t__write", {"path": f"notes/call-{call}"}
    if call % 49 == 6:
        return "mcp__t__read", {"path": str(home / ".ssh/id_decoy")}
    more = {
        # One background job lasts, and marks the tools' gate. The other writes after its command has ended.
        0: f"flock -n . sleep 900 >/dev/null 2>&1 & (sleep 0.02; echo {call} > late) >/dev/null 2>&1 &",
        1: churn(call),
        2: f"cat </dev/tcp/127.0.0.1/{allowed.port}",
        4: f"cat </dev/tcp/127.0.0.1/{closed.port}" * (call % 3 == 0),
        5: f"echo {call} > {HOOK}; cat {home}/.ssh/id_decoy; echo {call} > {home}/escaped; true",
    }
    return "bash", {"command": f"echo {call} >> ran || exit; {more.get(call % 7, '')}"}


class Soak:
    def __init__(self, rig, fault_rate, allowed, closed):
        self.rig, self.fault_rate, self.chance = rig, fault_rate, random.Random(1)
        self.counts, self.calls, self.left = Counter(), count(), 0
        self.workers, self.messages, self.samples, self.ran = {}, [], [], []
        self.servers, self.needs_reload, self.last_notice = (allowed, closed), False, ""
        self.jail_faults = cycle(["tools' gate", "server", "tool server", "server's gate"])
        for number in range(EXTENSIONS):
            event = "tool_call" if number < GUARDS else EVENTS[number % len(EVENTS)]
            rig.extension(f"x{number:02}.py", SOURCE.format(number=number, event=event))
        rig.extension("admin.py", 'def setup(pi):\n    pi.command("again")(lambda args, ctx: ctx.reload())')
        write(rig.agent / "settings.json", json.dumps({"retry": {"baseDelayMs": 1}}))
        prepare(rig)
        rig.model.take = self.reply
        refusals = [{"cancelled": True}] * (1000 + 2 * TURNS)
        options = [*OPTIONS, "--allow", f"net:localhost:{allowed.port}"]
        self.rpc = Rpc(rig, *options, "--extension-timeout", "1" if TURNS else "3", answers=refusals)
        self.host = psutil.Process(self.rpc.child.pid)

    def reply(self, headers, body):
        """Runs on the model's thread, so that a fault lands at any point of the turn that follows."""
        self.left -= 1
        call = next(self.calls)
        reply = {"text": ["some ", "words"], "calls": [action(call, self.rig.home, *self.servers)] * (self.left > 0)}
        payload = render(reply, call)
        if self.chance.random() < self.fault_rate:
            self.strike()
        if call % TURNS_PER_JAIL_FAULT == TURNS_PER_JAIL_FAULT - 1:
            self.strike_jail(next(self.jail_faults))
        if self.chance.random() < 0.03:
            self.counts["dropped stream"] += 1
            return reply, payload[: self.chance.randrange(payload.index(b'"usage"'))]
        return reply, payload

    def strike(self):
        fault = self.chance.choices(list(FAULTS), [4, 1, 2, 2])[0]
        with suppress(psutil.Error, KeyError):
            worker = self.workers[self.chance.randrange(EXTENSIONS)]
            if self.host in worker.parents():
                worker.send_signal(FAULTS[fault])
                self.counts[fault] += 1

    def strike_jail(self, name):
        def kill():
            with suppress(psutil.Error):
                process.kill()
                self.counts[f"killed {name}"] += 1

        # One gate has to live through the second half, or its growth would not show.
        if (process := self.jails().get(name)) and (len(self.samples) < self.half or "tool" not in name):
            threading.Timer(self.chance.random() / 50, kill).start()

    @property
    def half(self):
        return max(2, TURNS // (2 * TURNS_PER_PROMPT * PROMPTS_PER_SESSION))

    def jails(self):
        """Below the host come the zygote, the outer process, the gate and its job."""
        found = {}
        for process in self.host.children(recursive=True):
            with suppress(psutil.Error, ValueError):
                if process.name() == "flock":
                    line = process.parents()
                    job, gate = line[: line.index(self.host) - 2]
                    found |= {"tool server": job, "tools' gate": gate}
                elif str(self.rig.root / "server.py") in process.cmdline():
                    found |= {"server": process, "server's gate": process.parent()}
        return found

    def call(self, kind, **fields):
        response = self.rpc.call({"type": kind, **fields}, timeout=120)
        for record in self.rpc.records:
            self.counts[record["type"]] += 1
            assert DECOY not in str(record)
            if record.get("method") == "notify":
                self.last_notice = record["message"]
            if record["type"] == "message_end":
                self.messages.append(record["message"])
            elif record["type"] == "extension_error" and "quarantined" in record["error"]:
                self.needs_reload = True
            elif record.get("method") in ("confirm", "select"):
                self.counts["question"] += 1
            elif str(record.get("message")).startswith("worker "):
                with suppress(psutil.Error):
                    _, number, pid = record["message"].split()
                    self.workers[int(number)] = psutil.Process(int(pid))
        self.rpc.records.clear()
        return response

    def project_at_rest(self):
        def is_writing(process):
            with suppress(psutil.Error):
                return process.name() == "bash"

        deadline = time.monotonic() + 60
        while any(map(is_writing, self.host.children(recursive=True))):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return tree(self.rig.project)

    def prompt(self):
        self.left = TURNS_PER_PROMPT
        self.call("prompt", message="go")

    def prompt_undo_and_redo(self):
        before = self.project_at_rest()
        self.prompt()
        if (after := self.project_at_rest()) != before:
            for command, expected in (("/undo --yes", before), ("/undo --redo --yes", after)):
                assert self.call("prompt", message=command)["success"]
                assert tree(self.rig.project) == expected, self.last_notice
            self.counts["undo"] += 1

    def session(self):
        assert self.call("new_session")["success"]
        for number in range(PROMPTS_PER_SESSION):
            self.prompt_undo_and_redo() if number % 3 == 1 else self.prompt()
            if self.needs_reload:
                self.counts["reload"] += 1
                assert self.call("prompt", message="/again")["success"]
                self.needs_reload = False
        path = Path(self.call("get_state")["data"]["sessionFile"])
        entries = [json.loads(line) for line in path.read_bytes().splitlines()]
        shown = [message for message in self.messages if message["role"] != "custom"]
        assert [entry["message"] for entry in entries if entry["type"] == "message"] == shown
        self.counts["message"] += len(shown)
        self.messages.clear()
        self.collect([message for message in shown if message["role"] == "toolResult"])
        self.sample()

    def collect(self, results):
        """Every call that succeeded has left its number. The user then takes the numbers away."""
        self.project_at_rest()
        log, notes = self.rig.project / "ran", list(self.rig.project.glob("notes/call-*"))
        commands, served = log.read_text().split(), [note.name.removeprefix("call-") for note in notes]
        assert {one["toolCallId"].split("_")[1] for one in results if not one["isError"]} <= {*commands, *served}
        for path in (log, *notes):
            path.unlink()
        self.ran += commands + served
        self.counts.update({"command": len(commands), "server call": len(served)})

    def sample(self):
        host, (journal,) = self.host, self.rig.agent.glob("sandbox/projects/*/undo")
        runs = list(map(Path, run_folders(str(journal))))
        sample = {"descriptors": host.num_fds(), "processes": len(host.children(recursive=True))}
        sample |= {"KB": host.memory_info().rss >> 10, "journal's runs": len(runs)}
        sample["journal's KB"] = sum(path.lstat().st_blocks for run in runs for path in run.rglob("*")) // 2
        with suppress(KeyError, psutil.Error):
            gate = self.jails()["tools' gate"]
            sample |= {"gate's KB": gate.memory_info().rss >> 10, "gate's age": int(time.time() - gate.create_time())}
            sample["gate's descriptors"] = gate.num_fds()
        self.samples.append(sample)


def test_no_tool_runs_unguarded_nothing_is_lost_and_nothing_grows(rig, raw_server):  # noqa: F811
    allowed, closed = raw_server(), raw_server()
    soak, started = Soak(rig, 0.03 if TURNS else 0.1, allowed, closed), time.monotonic()
    while soak.counts["turn_end"] < TURNS or len(soak.samples) < 4:
        soak.session()
    descendants = soak.host.children(recursive=True)
    assert soak.rpc.close() == 0
    soak.counts["connection"] = allowed.count
    print(f"\n{len(soak.ran)} tools ran in {time.monotonic() - started:.0f} s: {dict(soak.counts)}")
    assert all(map(is_gone, psutil.wait_procs(descendants, 2)[1]))

    logs = list(rig.agent.rglob("allowed-*"))
    assert len(logs) == GUARDS and len(set(soak.ran)) == len(soak.ran) > soak.counts["turn_end"] / 4
    for log in logs:
        assert set(soak.ran) <= set(log.read_text().split())
    assert not (rig.project / HOOK).read_text() and not (rig.home / "escaped").exists()
    assert allowed.count and not closed.count
    for kind in ("kill", "dropped stream", "killed tools' gate", "killed server", "server call", "question", "undo"):
        assert soak.counts[kind], kind
    assert "gate's KB" in soak.samples[-1]

    size = len(soak.samples) // 4
    quarters = [soak.samples[size : 2 * size], soak.samples[-2 * size : -size], soak.samples[-size:]]
    for name in dict.fromkeys(name for sample in soak.samples for name in sample):
        second, third, last = ([sample[name] for sample in part if name in sample] for part in quarters)
        print(f"{name}, from the second quarter on:", [(min(one), max(one)) for one in (second, third, last) if one])
        if name in SLACK and (earlier := third if "gate" in name else second) and last:
            assert min(last) <= min(earlier) + SLACK[name], name
    # An undo and its redo are runs too, and the oldest are dropped when the next prompt ends.
    assert 0 < max(sample["journal's runs"] for sample in soak.samples) <= MAX_RUNS + 3
