"""What a job wrote to a host arrives although the job has ended. Every server is a loopback one of the test's own."""

import queue
import threading
import time

import pytest

from jail.attempts import attempt
from tools.servers import online, raw_server  # noqa: F401

# ruff: noqa: F811

# More than the kernel's buffers take between the gate and the server.
SIZE = 30_000_000


@pytest.fixture
def sink(raw_server):
    """A server that reads slowly. Its `outcomes` has the count of bytes for each connection, or "reset"."""

    def serve(connection):
        server.reading.wait(30)
        count = 0
        try:
            while piece := connection.recv(1 << 18):
                count += len(piece)
                time.sleep(0.002)
        except ConnectionResetError:
            count = "reset"
        server.outcomes.put(count)

    server = raw_server(serve)
    server.outcomes, server.reading = queue.Queue(), threading.Event()
    server.reading.set()
    return server


def through_the_proxy(port):
    tunnel = rf"exec 3<>/dev/tcp/127.127.0.1/3128; printf 'CONNECT localhost:{port} HTTP/1.1\r\n\r\n' >&3"
    return f"{tunnel}; read <&3; read <&3; head -c {SIZE} /dev/zero >&3"


@pytest.mark.anyio
async def test_the_last_bytes_arrive_when_the_tools_end(online, sink):
    box = online(f"net:site.test:{sink.port}", f"net:localhost:{sink.port}")
    assert await box.works(f"head -c {SIZE} /dev/zero > /dev/tcp/site.test/{sink.port}")
    await box.toolbox.aclose()
    assert sink.outcomes.get(timeout=30) == SIZE


def test_the_last_bytes_arrive_when_the_agent_exits(make_rig, sink):
    rig = make_rig({"calls": [["bash", {"command": through_the_proxy(sink.port)}]]}, {"text": "done"})
    assert rig.run("-p", "go", "--allow", f"net:localhost:{sink.port}")[0] == 0
    assert sink.outcomes.get(timeout=30) == SIZE


def test_the_last_bytes_arrive_when_an_extensions_program_exits(rig, sink):
    acts = {"send": f"result = (await pi.exec('bash', ['-c', {through_the_proxy(sink.port)!r}])).code"}
    assert attempt(rig, acts, permissions=["run:bash", f"net:localhost:{sink.port}"]) == {"send": 0}
    assert sink.outcomes.get(timeout=30) == SIZE


@pytest.mark.anyio
async def test_a_server_that_takes_nothing_sees_a_reset_and_not_an_end(online, sink):
    sink.reading.clear()
    box = online(f"net:site.test:{sink.port}", f"net:localhost:{sink.port}")
    await box.sh(f"timeout 1 head -c {4 * SIZE} /dev/zero > /dev/tcp/site.test/{sink.port}")
    await box.toolbox.aclose()
    sink.reading.set()
    assert sink.outcomes.get(timeout=30) == "reset"
