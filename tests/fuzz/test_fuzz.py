"""Each fuzz target on seeded bytes. With PI_SANDBOX_TEST_FUZZ=SECONDS, also that long under atheris."""

import json
import os
import random
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from fuzz import hosts, jails, network, parsers
from pi_core.errors import UserError
from pi_sandbox.host.brokers.programs import Pipe
from pi_sandbox.launcher.client import Stream
from rig import write

TARGETS = {
    "frame": hosts.frame,
    "requests": hosts.requests,
    "brokers": jails.brokers,
    "gate": jails.gate,
    "stream": parsers.stream,
    "manifest": parsers.manifest,
    "session": parsers.session,
    "look_up": network.look_up,
    "opening": network.opening,
    "proxy_request": network.proxy_request,
    "address": network.address,
    "response": network.response,
}
SECONDS = os.environ.get("PI_SANDBOX_TEST_FUZZ")


@pytest.mark.parametrize("name", TARGETS)
def test_seeded_bytes(name):
    for seed in range({"requests": 40, "brokers": 20, "gate": 20}.get(name, 300)):
        chance = random.Random(seed)
        data = chance.randbytes(chance.randrange(8 if name == "frame" else 600))
        try:
            TARGETS[name](data)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise


def test_the_targets_start_from_good_input():
    for number in range(len(parsers.STREAMS)):
        reply = parsers.stream(bytes([number]))
        assert reply.stop_reason == "toolUse" and {"text", "thinking"} <= {block.type for block in reply.content}
    assert parsers.manifest(b"\0\0\1").timeout == 5
    assert network.look_up(b"") == "site.test"
    assert network.response(b"") == (200, b"hello")
    # In large pieces: byte by byte, a hello with a post-quantum key is past the limit on pieces.
    assert network.opening(b"\2\0" + b"\x7f" * 100) == network.hello("site.test")
    assert not parsers.session(b"").damaged


def test_an_event_that_is_nested_too_deeply_is_a_garbled_reply(make_rig):
    event = {"choices": [{"delta": {"reasoning_details": [{"data": parsers.ODD[-1]}]}, "finish_reason": "stop"}]}
    rig = make_rig({"raw": f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n"})
    write(rig.agent / "settings.json", '{"retry": {"baseDelayMs": 1}}')
    assert rig.run("-p", "go")[:2] == (0, "done\n") and len(rig.model.requests) == 2


@pytest.mark.anyio
async def test_a_programs_pipe_goes_one_way():
    output, stdin = map(Pipe, os.pipe(), (Stream.OUT, Stream.IN))
    async with aclosing(output), aclosing(stdin):
        for backwards in (stdin.read(), output.write(b"x")):
            with pytest.raises(UserError, match="That stream cannot be"):
                await backwards
        await stdin.write(b"x")
        assert await output.read() == b"x"


@pytest.mark.skipif(not SECONDS, reason="set PI_SANDBOX_TEST_FUZZ=SECONDS, and install atheris")
@pytest.mark.parametrize("name", TARGETS)
def test_under_atheris(name, tmp_path):
    command = [sys.executable, Path(__file__).with_name("run.py"), name, SECONDS]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")[-6000:]
