"""The worker's client joined to the host's broker. Every name resolves to the test's own loopback server."""

import base64
import gzip
import json
import shutil
import subprocess
from contextlib import AsyncExitStack
from ipaddress import ip_address
from itertools import pairwise
from types import SimpleNamespace
from urllib.parse import quote

import anyio
import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_core.errors import UserError
from pi_core.net import tls
from pi_sandbox.host.brokers import http as http_broker
from pi_sandbox.host.brokers import http_checks
from pi_sandbox.host.brokers.http_secrets import Mask
from pi_sandbox.host.brokers.streams import Streams
from pi_sandbox.host.network.addresses import is_public
from pi_sandbox.trust.permissions import Permissions, Refused
from pi_sandbox.wire.requests import HttpOpen, StreamRead
from pi_sandbox.worker.http import make_client

pytestmark = pytest.mark.anyio
SECRET = "tok/en+0123456789"
STARS = "*" * len(SECRET)
AUTH = {"Authorization": "Bearer {{secret:TOKEN}}"}


@pytest.fixture
async def client_with():
    async with AsyncExitStack() as stack:

        def make(*grants, resolves_to="127.0.0.1"):
            async def resolve(host, port):
                client.lookups.append(host)
                return [resolves_to]

            async def require(need):
                raise need.refusal()

            async def open_checked(request):
                for need in http_checks.needs(request, held.held):
                    await require(need)
                return await broker.open(request)

            async def call(request, _):
                try:
                    if isinstance(request, HttpOpen):
                        return await open_checked(request)
                    return await (streams.read if isinstance(request, StreamRead) else streams.close)(request.stream)
                except Refused as refusal:
                    raise PermissionError(refusal.permission) from None
                except UserError as error:
                    raise RuntimeError(str(error)) from None

            client = make_client(call)
            client.lookups, client.audit = [], []
            environ = {"TOKEN": SECRET, "OTHER": "not granted"}
            held, streams = SimpleNamespace(held=Permissions(grants), require=require), Streams()
            broker = http_broker.HttpBroker(held, environ, streams, client.audit.append, resolve=resolve)
            client.broker, client.streams = broker, streams
            stack.callback(broker.close)
            stack.push_async_callback(streams.close_all)
            return client

        yield make


@pytest.fixture
def with_secret(client_with):
    return lambda server, *more: client_with(f"net:{server.address}", f"secret:TOKEN@{server.address}", *more)


async def refusal(request):
    with pytest.raises(PermissionError) as caught:
        await request
    return str(caught.value)


async def test_only_a_request_that_changes_nothing_is_repeated_when_a_kept_connection_ends(serve, client_with):
    def answer_once(request):
        if request.client_address in answered:
            request.close_connection = True
        else:
            answered.add(request.client_address)
            request.reply([b"hello"])

    answered, server = set(), serve(answer_once)
    client = client_with(f"net:{server.address}")
    assert [(await client.get(server.url)).text for _ in range(2)] == ["hello", "hello"]
    with pytest.raises(httpx.TransportError, match="broke off"):
        await client.post(server.url)
    assert [method for method, *_ in server.requests] == ["GET", "GET", "GET", "POST"]


async def test_a_request_needs_its_host_and_port(serve, client_with):
    server = serve()
    assert await refusal(client_with("net:127.0.0.1").get(server.url)) == f"net:{server.address}"
    assert not server.requests
    client = client_with(f"net:{server.address}")
    assert (await client.post(f"{server.url}/a b", params={"q": "é"}, content=b"\xff\0")).text == "hello"
    assert server.requests[0][:2] + server.requests[0][3:] == ("POST", "/a%20b?q=%C3%A9", b"\xff\0")
    assert client.audit == [f"POST {server.url}/a%20b"]


@pytest.mark.parametrize(
    ("name", "answer"), [("api.test", "127.0.0.1"), ("2130706433", "127.0.0.1"), ("api.test", "::ffff:127.0.0.1")]
)
async def test_a_name_that_leads_inside_is_refused(serve, client_with, name, answer):
    server = serve()
    client = client_with(f"net:{name}:{server.port}", resolves_to=answer)
    assert str(ip_address(answer)) in await refusal(client.get(f"http://{name}:{server.port}"))
    assert not server.requests


async def test_unless_that_address_is_granted(serve, client_with):
    server = serve()
    client = client_with(f"net:api.test:{server.port}", f"net:{server.address}")
    assert (await client.get(f"http://api.test:{server.port}")).text == "hello"
    assert (client.lookups, server.requests[0][2]["host"]) == (["api.test"], f"api.test:{server.port}")


def test_which_addresses_are_public():
    inside = "0.0.0.0 127.0.0.1 10.1.1.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.100 224.0.0.1 240.0.0.1"
    inside += (
        " :: ::1 fe80::1 fc00::1 fec0::1 ff0e::1 ::10.0.0.1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1::"
    )
    assert [text for text in inside.split() if is_public(ip_address(text))] == []
    assert all(is_public(ip_address(text)) for text in ("11.0.0.1", "2600::1", "64:ff9b::11.0.0.1"))


async def test_each_redirect_is_checked_and_the_secret_stays_behind(serve, with_secret):
    second = serve()
    first = serve(lambda request: request.reply([], 302, location=second.url))
    assert await refusal(with_secret(first).get(first.url, follow_redirects=True)) == f"net:{second.address}"
    client = with_secret(first, f"net:{second.address}")
    keyed = client.get(first.url, headers={"X-Api-Key": "{{secret:TOKEN}}"}, follow_redirects=True)
    assert await refusal(keyed) == f"secret:TOKEN@{second.address}"
    assert not second.requests
    assert (await client.get(first.url, headers=AUTH, follow_redirects=True)).text == "hello"
    assert "authorization" not in second.requests[0][2]


@pytest.mark.parametrize(
    "change",
    [
        {"headers": [("Host", "other.test")]},
        {"headers": [("X_Forwarded_Host", "other.test")]},
        {"headers": [("X-HTTP-Method-Override", "TRACE")]},
        {"headers": [("x-a", "1\r\nHost: other.test")]},
        {"headers": [("x-a", "1" * 70_000)]},
        {"headers": [("User-Agent", "{{secret:TOKEN}}")]},
        {"headers": [("Authorization", "{{secret:OTHER}}")]},
        {"headers": [("Range", "bytes=0-3")]},
        {"method": "CONNECT"},
        {"method": "TRACE"},
        {"url": "http://user@{}/"},
        {"url": "http://{}/ HTTP/1.1\r\nHost: other.test"},
        {"url": "ftp://{}/"},
        {"body": "not base64"},
    ],
)
async def test_raw_requests_gain_nothing(serve, with_secret, change):
    server = serve()
    fields = {"stream": 1, "method": "GET", "url": "http://{}/"} | change
    with pytest.raises(UserError):
        await with_secret(server).broker.open(HttpOpen(**fields | {"url": fields["url"].format(server.address)}))
    assert not server.requests


async def test_the_host_does_the_framing(serve, with_secret):
    server = serve()
    headers = [("Content-Length", "0"), ("Transfer-Encoding", "chunked"), ("Upgrade", "websocket")]
    await with_secret(server).broker.open(HttpOpen(1, "POST", server.url, headers, "QUJD"))
    assert (set(server.requests[0][2]), server.requests[0][3]) == (
        {"host", "accept-encoding", "content-length"},
        b"ABC",
    )


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_an_echoed_secret_is_masked(serve, with_secret, encoding):
    def echo(request):
        said = request.headers["authorization"]
        body = gzip.compress(said.encode()) * 2 if encoding == "gzip" else said.encode() * 2
        request.reply([bytes([byte]) for byte in body], x_echo=said, content_encoding=encoding)

    server = serve(echo)
    client = with_secret(server)
    response = await client.get(server.url, headers=AUTH)
    assert server.requests[0][2]["authorization"] == f"Bearer {SECRET}"
    assert (response.text, response.headers["x-echo"]) == (f"Bearer {STARS}" * 2, f"Bearer {STARS}")
    assert client.audit == [f"GET {server.url}/ with TOKEN"]


@pytest.mark.parametrize(
    "respond",
    [
        lambda request: request.reply([SECRET.encode()], content_encoding="br"),
        lambda request: request.reply([gzip.compress(SECRET.encode())[:-9]], content_encoding="gzip"),
        lambda request: request.wfile.write(f"{SECRET}\r\n\r\n".encode()),
    ],
    ids=["unreadable", "cut short", "not HTTP"],
)
async def test_a_response_that_cannot_be_masked_is_an_error(serve, with_secret, respond):
    server = serve(respond)
    with pytest.raises(httpx.TransportError) as caught:
        await with_secret(server).get(server.url, headers=AUTH)
    assert SECRET not in str(caught.value)


@given(st.sets(st.integers(1, 120)), st.binary(max_size=3))
def test_the_mask_knows_common_encodings_across_any_reads(cuts, prefix):
    forms = [SECRET, SECRET.upper(), quote(SECRET, ""), json.dumps(SECRET).replace("/", r"\/")]
    body = " ".join(forms).encode() + b"\n" + base64.b64encode(prefix + SECRET.encode())
    mask = Mask([SECRET])
    shown = b"".join(mask.feed(body[start:end]) for start, end in pairwise([0, *sorted(cuts), None])) + mask.flush()
    assert len(shown) == len(body) and b"0123" not in shown and shown.split(b"\n")[1].count(b"*") >= 20


def test_what_is_held_back_tells_nothing_of_the_secret():
    assert Mask([SECRET]).feed(b"x" * 50 + b"tok/") == Mask([SECRET]).feed(b"x" * 50 + b"zzzz")


async def test_a_secret_needs_tls_which_checks_the_name(serve, client_with, tmp_path, monkeypatch, request):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    pem = tmp_path / "server.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api.test"
    command += " -addext subjectAltName=DNS:api.test -keyout /dev/stdout"
    pem.write_bytes(subprocess.run(command.split(), check=True, capture_output=True).stdout)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    tls._load.cache_clear()
    request.addfinalizer(tls._load.cache_clear)
    server = serve(certificate=pem)
    right, wrong = f"api.test:{server.port}", f"wrong.test:{server.port}"
    client = client_with(f"net:{right}", f"net:{wrong}", f"net:{server.address}", f"secret:TOKEN@{right}")
    with pytest.raises(httpx.ConnectError, match="only over https"):
        await client.get(f"http://{right}", headers=AUTH)
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        await client.get(f"https://{wrong}")
    assert (await client.get(f"https://{right}", headers=AUTH)).text == "hello"
    assert (server.names[-1], server.requests[0][2]["authorization"]) == ("api.test", f"Bearer {SECRET}")


def held_open(request):
    def pieces():
        yield b"first\n"
        request.server.release.wait(60)
        yield b"second\n"

    request.reply(pieces())


async def test_lines_stream_as_they_come(serve, with_secret):
    server = serve(held_open)
    async with with_secret(server).stream("GET", server.url, headers=AUTH) as response:
        lines = response.aiter_lines()
        assert await anext(lines) == "first"
        server.release.set()
        assert [line async for line in lines] == ["second"]


async def test_open_streams_are_limited_and_every_ending_frees_one(serve, with_secret, monkeypatch):
    monkeypatch.setattr(http_broker, "MAX_STREAMS", 1)
    server, silent = serve(held_open), serve(lambda request: request.server.release.wait(60))
    client = with_secret(server, f"net:{silent.address}")
    async with client.stream("GET", server.url):
        with pytest.raises(httpx.ConnectError, match="open already"):
            await client.get(server.url)
    for url in (server.url, silent.url):
        with pytest.raises(httpx.ReadTimeout):
            await client.get(url, timeout=0.05)
        with anyio.move_on_after(0.05):
            await client.get(url)
    server.release.set()
    assert (await client.get(server.url)).text == "first\nsecond\n"


async def test_requests_past_the_limit_wait_their_turn(serve, with_secret):
    server = serve()
    server.socket.listen(64)
    client = with_secret(server)
    async with anyio.create_task_group() as group:
        for _ in range(http_broker.MAX_STREAMS + 8):
            group.start_soon(client.get, server.url)
    assert len(server.requests) == http_broker.MAX_STREAMS + 8


async def test_closing_stops_a_waiting_read(serve, with_secret):
    server = serve(held_open)
    client = with_secret(server)
    await client.broker.open(HttpOpen(1, "GET", server.url))

    async def drain():
        with pytest.raises(UserError, match="closed"):
            while await client.streams.read(1):
                group.start_soon(client.streams.close, 1)

    async with anyio.create_task_group() as group:
        group.start_soon(drain)


async def test_the_host_bounds_time_and_sizes(serve, with_secret, monkeypatch):
    bomb = serve(lambda request: request.reply([gzip.compress(bytes(3 * 2**20))], content_encoding="gzip"))
    client = with_secret(bomb)
    async with client.stream("GET", bomb.url) as response:
        sizes = [len(data) async for data in response.aiter_bytes()]
    assert sum(sizes) == 3 * 2**20 and max(sizes) <= 2**16
    monkeypatch.setattr(http_broker, "MAX_RESPONSE_BYTES", 2**20)
    monkeypatch.setattr(http_checks, "MAX_BODY_BYTES", 2**20)
    with pytest.raises(httpx.ReadError, match="larger than 1 MB"):
        await client.get(bomb.url)
    with pytest.raises(httpx.ConnectError, match="larger than 1 MB"):
        await client.post(bomb.url, content=bytes(2**20 + 9))
    monkeypatch.setattr(http_broker, "SILENT_SECONDS", 0.05)
    slow = serve(held_open)
    with pytest.raises(httpx.TransportError, match="ran out of time"):
        await with_secret(slow).get(slow.url, timeout=None)


async def test_only_a_granted_host_is_looked_up(client_with):
    held = Permissions(["net:api.test:8443", "net:*.wide.test"])
    names = ("API.test.", "a.wide.test", "wide.test", "other.test")
    needed = [[need.permission for need in http_checks.look_up_needs(name, held)] for name in names]
    assert needed == [[], [], ["net:wide.test"], ["net:other.test"]]
    client = client_with("net:api.test")
    assert await client.broker.look_up("API.test.") == ["127.0.0.1"]
    assert (client.lookups, client.audit) == (["api.test"], ["look-up of api.test"])
    with pytest.raises(UserError, match="not a host name"):
        await client.broker.look_up("a b/c")
