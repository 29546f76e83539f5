"""Opt-in checks against Pi itself: PI_SANDBOX_TEST_PI is its command, PI_SANDBOX_TEST_PI_PACKAGE its package folder."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from rig import COMMAND, Rig, Rpc, write

PI = os.environ.get("PI_SANDBOX_TEST_PI")
PACKAGE = os.environ.get("PI_SANDBOX_TEST_PI_PACKAGE")
REPLIES = [{"status": 500}, {"text": ["a", "b"], "calls": [["read", {"path": "file"}]]}, {"text": "c"}]
COMMANDS = [
    {"type": "get_last_assistant_text"},
    {"type": "prompt", "message": "hi"},
    {"type": "set_session_name", "name": "work"},
    {"type": "follow_up", "message": "later"},
    {"type": "bash", "command": "echo hi"},
    {"type": "unknown"},
    *({"type": name} for name in ("clear_queue", "abort", "cycle_model", "cycle_thinking_level", "get_state")),
    *({"type": f"get_{name}"} for name in ("last_assistant_text", "fork_messages", "entries", "tree", "session_stats")),
    {"type": "clone"},
    {"type": "new_session"},
]


def outline(record):
    """The record's type, its fields, and those of its data or update."""
    inner = record.get("data") or record.get("assistantMessageEvent") or {}
    fields = sorted(set(inner) - {"costUnknown"})  # Pi takes an unknown price for zero.
    return record["type"], record.get("success"), sorted(record), fields, inner.get("type")


@pytest.mark.skipif(not PI, reason="set PI_SANDBOX_TEST_PI")
def test_records_have_pis_order_and_fields():
    def observe(command):
        with Rig(command, REPLIES) as rig:
            write(rig.project / "file", "text")
            write(rig.agent / "settings.json", '{"retry": {"baseDelayMs": 1}}')
            rpc = Rpc(rig)
            for record in COMMANDS:
                rpc.call(record)
            assert rpc.close() == 0
        # Pi keeps its system prompt in the conversation, and hides a failed reply with an entry.
        return [
            outline(record)
            for record in rpc.records
            if record.get("message", {}).get("role") != "system" and record["type"] != "entry_appended"
        ]

    assert observe(COMMAND) == observe(PI)


@pytest.mark.skipif(not (PACKAGE and shutil.which("node")), reason="set PI_SANDBOX_TEST_PI_PACKAGE, with node on PATH")
def test_pis_rpc_client_drives_us(make_rig):
    rig = make_rig({"text": "a\u2028b"}, {"text": "partial", "stall": True})
    write(rig.agent / "settings.json", '{"compaction": {"keepRecentTokens": 1}}')
    # The client runs its command with node.
    launcher = (
        f"process.execve({json.dumps(COMMAND)}, [...{json.dumps(rig.command)}, ...process.argv.slice(2)], process.env);"
    )
    write(rig.root / "launch.js", launcher)
    client = Path(PACKAGE, "dist/modes/rpc/rpc-client.js")
    command = [shutil.which("node"), Path(__file__).with_name("drive_rpc_client.mjs"), client, rig.root / "launch.js"]
    done = subprocess.run(command, cwd=rig.project, env=rig.env, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stdout) == (0, "driven\n"), done.stderr
