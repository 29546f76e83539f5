"""Opt-in: prompts through llama.cpp's server, which speaks three of the APIs. docs/checks.md has the variables."""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress
from http.client import HTTPConnection

import pytest

from rig import write

SERVER, WEIGHTS = os.environ.get("PI_SANDBOX_TEST_LLAMA_SERVER"), os.environ.get("PI_SANDBOX_TEST_GGUF")
pytestmark = pytest.mark.skipif(
    not (SERVER and WEIGHTS), reason="set PI_SANDBOX_TEST_LLAMA_SERVER and PI_SANDBOX_TEST_GGUF"
)
KEY = "a-test-key"


@pytest.fixture(scope="module")
def url():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size 4096 --threads 1 --temp 0 --api-key {KEY}"
    with subprocess.Popen([SERVER, "--model", WEIGHTS, *options.split()]) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_up(port):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_up(port):
    with suppress(OSError):
        connection = HTTPConnection("127.0.0.1", port, timeout=5)
        connection.request("GET", "/health")
        return connection.getresponse().status == 200


def ask(rig, url, api, *prompts):
    provider = {"baseUrl": url, "api": api, "apiKey": KEY, "models": [{"id": "m", "maxTokens": 24}]}
    write(rig.agent / "models.json", json.dumps({"providers": {"scripted": provider}}))
    _, out, err = rig.run("--mode", "json", "--system-prompt", "Answer briefly.", *prompts, timeout=300)
    messages = [record["message"] for record in map(json.loads, out.splitlines()) if record["type"] == "message_end"]
    assert messages, err
    return [message for message in messages if message["role"] == "assistant"]


@pytest.mark.parametrize("api", ["openai-completions", "openai-responses", "anthropic-messages"])
def test_two_prompts(rig, url, api):
    first, second = ask(rig, url, api, "What is the capital of France?", "And the capital of Italy?")
    print(first, second)
    assert "Paris" in first["content"][0]["text"]
    assert second["stopReason"] in ("stop", "length")
    assert second["usage"]["totalTokens"] > first["usage"]["totalTokens"] > 0
