"""The host is killed at random moments. PI_SANDBOX_TEST_KILLS sets how many."""

import json
import os
import random
import sys
from itertools import count
from pathlib import Path

from pi_core.sessions.session import Session
from rig import text_of
from scripted_model import render
from soak.project import OPTIONS, churn, prepare, tree

KILLS = int(os.environ.get("PI_SANDBOX_TEST_KILLS", 4))
KILLS_PER_SESSION = 4
NOTES = """
def setup(pi):
    pi.on("tool_call", lambda event, ctx: None)
    pi.on("turn_end", lambda event, ctx: pi.append_entry("note", "n" * 20_000))
"""
STUCK = """
import threading, time
def setup(pi):
    threading.Thread(target=time.sleep, args=(60,)).start()
"""


def undo(rig, before):
    """Whether the killed run had changed anything. It can be taken back, whatever the gate was doing."""
    if tree(rig.project) == before:
        return False
    status, out, err = rig.cli("undo", "--yes")
    assert status == 0 and tree(rig.project) == before, out + err
    return True


def test_each_session_reopens_whole_each_run_can_be_undone_and_no_process_is_left(rig):
    chance, numbers, host, last_body = random.Random(2), count(), rig.command, []
    rig.extension("notes.py", NOTES)
    rig.extension("stuck.py", STUCK)
    prepare(rig)
    before, undone = tree(rig.project), 0

    def reply(headers, body):
        last_body[:] = json.loads(body)["messages"]
        number = next(numbers)
        late = f"(sleep 0.01; echo {number} > late; sleep 60) >/dev/null 2>&1 &"
        command = f"setsid sleep 60 >/dev/null 2>&1 & {late} {churn(number)}; seq 2000"
        calls = [["bash", {"command": command}], ["mcp__t__write", {"path": f"notes/{number % 3}"}]]
        reply = {"text": ["some ", "words"], "calls": [] if text_of(last_body[-1]) == "stop" else calls}
        return {}, render(reply, number)

    rig.model.take, checked, torn = reply, 0, 0
    for number in range(KILLS // KILLS_PER_SESSION):
        path, shown = rig.root / f"{number}.jsonl", []
        for kill in range(KILLS_PER_SESSION):
            # One kill in four comes during start-up.
            moment = (chance.randrange(1, 80), chance.random() / 200) if kill != 1 else (0, chance.random() / 4)
            rig.command = [sys.executable, str(Path(__file__).with_name("killer.py")), *map(str, moment), *host]
            status, out, err = rig.run(*OPTIONS, "--mode", "json", "--session", str(path), "go")
            assert (status, err) == (0, "")
            rig.command = host
            undone += undo(rig, before)
            records = [json.loads(line) for line in out.split("\n")[:-1]]
            shown += [record["message"] for record in records if record["type"] == "message_end"]
        assert rig.run(*OPTIONS, "-p", "--session", str(path), "stop")[:2] == (0, "some words\n")

        # All that was shown as finished is stored, in order and on the branch, and every call has its result.
        session = Session.read(path)
        stored = iter(json.loads(bytes(session.raw(entry))).get("message") for entry in session.branch())
        assert all(message in stored for message in shown)
        asked = [call["id"] for message in last_body for call in message.get("tool_calls", ())]
        assert asked == [message["tool_call_id"] for message in last_body if message["role"] == "tool"]
        checked, torn = checked + len(shown), torn + len(session.damaged)
    print(f"\n{KILLS} kills: {checked} messages checked, {torn} lines torn and skipped, {undone} runs undone")
    assert checked and undone and not list((rig.agent / "sandbox/tmp").iterdir())
