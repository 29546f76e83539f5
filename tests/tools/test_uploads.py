"""What a job wrote to a host arrives although the job has ended. Every server is a loopback one of the test's own."""

import queue
import socket
import ssl
import threading
import time

import pytest

from jail.attempts import attempt, install
from pi_sandbox.gate.network import streams
from pi_sandbox.gate.network.addresses import PROXY
from tools.servers import certificate, online, raw_server, site  # noqa: F401

# ruff: noqa: F811

# More than the kernel's buffers take between the gate and the server.
SIZE = 30_000_000
OPEN_THE_PROXY = f"exec 3<>/dev/tcp/{PROXY.ip}/{PROXY.port}"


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
    tunnel = rf"{OPEN_THE_PROXY}; printf 'CONNECT localhost:{port} HTTP/1.1\r\n\r\n' >&3"
    return f"{tunnel}; read <&3; read <&3; head -c {SIZE} /dev/zero >&3"


def post(host, size):
    """To the proxy, with no wait for the response."""
    head = rf"POST http://{host}/ HTTP/1.1\r\nHost: {host}\r\nContent-Length: {size}\r\n\r\n"
    return f"{OPEN_THE_PROXY}; printf '{head}' >&3; head -c {size} /dev/zero >&3"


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
async def test_a_request_to_the_users_proxy_arrives_when_the_tools_end(online, sink):
    box = online("net:far.test", outside={"ALL_PROXY": f"http://127.0.0.1:{sink.port}"})
    assert await box.works(post("far.test", SIZE))
    await box.toolbox.aclose()
    assert sink.outcomes.get(timeout=30) > SIZE


def test_a_request_arrives_when_its_sender_exits_before_the_server_is_reached(rig, sink):
    acts = {"send": f"result = (await pi.exec('bash', ['-c', {post(f'localhost:{sink.port}', 1000)!r}])).code"}
    assert attempt(rig, acts, permissions=["run:bash", f"net:localhost:{sink.port}"]) == {"send": 0}
    assert sink.outcomes.get(timeout=30) > 1000


def test_a_connection_that_fails_after_its_sender_has_exited_is_reported(rig):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{not_listening.getsockname()[1]}"
        script = rf"{OPEN_THE_PROXY}; printf 'CONNECT {host} HTTP/1.1\r\n\r\n' >&3"
        install(rig, {"send": f"await pi.exec('bash', ['-c', {script!r}])"}, ["run:bash", f"net:{host}"])
        assert f"{host} is allowed, but cannot be reached" in rig.run("--print", "/try")[2]


@pytest.mark.anyio
async def test_a_server_that_takes_nothing_sees_a_reset_and_not_an_end(online, sink):
    sink.reading.clear()
    box = online(f"net:site.test:{sink.port}", f"net:localhost:{sink.port}")
    await box.sh(f"timeout 1 head -c {4 * SIZE} /dev/zero > /dev/tcp/site.test/{sink.port}")
    await box.toolbox.aclose()
    sink.reading.set()
    assert sink.outcomes.get(timeout=30) == "reset"


def test_the_upload_of_a_killed_program_ends_in_a_reset(rig, sink):
    sink.reading.clear()
    script = f"{through_the_proxy(sink.port)} & sleep 1; kill -KILL $$"
    acts = {"send": f"result = (await pi.exec('bash', ['-c', {script!r}])).code"}
    assert attempt(rig, acts, permissions=["run:bash", f"net:localhost:{sink.port}"]) != {"send": 0}
    sink.reading.set()
    assert sink.outcomes.get(timeout=30) == "reset"


@pytest.mark.anyio
async def test_a_tls_connection_that_is_being_reset_stays_encrypted(site, certificate, until):
    server, context = site(tls=True), ssl.create_default_context(cafile=certificate / "ca.pem")
    with context.wrap_socket(socket.create_connection(("127.0.0.1", server.port)), server_hostname="site.test") as sock:
        streams.abort(sock)
        sock.sendall(b"GET /hello HTTP/1.1\r\n\r\n")
        await until(lambda: server.requests)
        assert [line for line, _ in server.requests] == ["GET /hello HTTP/1.1"]
