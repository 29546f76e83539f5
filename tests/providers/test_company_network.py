import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from pi_core.errors import UserError
from pi_core.net import tls
from pi_core.net.proxy import Proxy, proxy_for, with_proxy_setting
from scripted_model import ScriptedModel


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("*.corp", "llm.eu.corp", True),
        ("*.corp", "corp", False),
        ("*.corp", "evilcorp", False),
        ("a.test .Corp.com", "CORP.com.", True),
        ("a.test, corp.com", "llm.corp.com", True),
        ("corp.com", "notcorp.com", False),
        ("a.test,*", "llm.test", True),
        ("llm.test:443", "llm.test", True),
        ("llm.test:8443", "llm.test", False),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("2.7", "192.0.2.7", False),
        ("[2001:db8::1]:443", "[2001:db8::1]", True),
        ("2001:db8::1", "2001:db8::2", False),
        (",,.", "llm.test", False),
        ("", "localhost", True),
    ],
)
def test_no_proxy(no_proxy, host, direct):
    assert (proxy_for("https", host, None, {"HTTPS_PROXY": "p:3128", "NO_PROXY": no_proxy}) is None) == direct


def test_the_setting_stands_in_for_variables_that_are_not_set():
    environ = with_proxy_setting({"http_proxy": "plain"}, " https://me:p%23w@set:8443/ ")
    assert proxy_for("https", "llm.test", None, environ) == Proxy("https", "set", 8443, ("me", "p#w"))
    assert proxy_for("http", "llm.test", None, environ) == Proxy("http", "plain", 80, None)
    assert proxy_for("https", "llm.test", None, {"HTTP_PROXY": "plain"}).host == "plain"


@pytest.mark.parametrize("address", ["socks5://me:secret@p", "http://me:12#secret@p", "me:secret@p:port", "http://"])
def test_a_bad_proxy_is_refused_without_being_quoted(address):
    with pytest.raises(UserError, match="HTTPS_PROXY") as caught:
        proxy_for("https", "llm.test", None, {"HTTPS_PROXY": address})
    assert "secret" not in str(caught.value)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A CA with no key usage extension, as inspecting proxies have, and its certificate for llm.test."""
    folder = tmp_path_factory.mktemp("ca")
    (folder / "empty.cnf").write_text("[req]\ndistinguished_name=name\n[name]\n")
    new = "openssl req -config empty.cnf -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for options in (
        "-subj /CN=Company -addext basicConstraints=CA:TRUE -keyout ca.key -out ca.pem",
        "-subj /CN=llm.test -addext subjectAltName=DNS:llm.test -CA ca.pem -CAkey ca.key -keyout llm.key -out llm.pem",
    ):
        subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
    return folder


@contextmanager
def inspecting_proxy(authority, model_url, status="200 OK"):
    """Answers CONNECT, ends TLS itself, and hands what is inside to the scripted model. Yields its address."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority / "llm.pem", authority / "llm.key")

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(f"HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n".encode())
            with (
                context.wrap_socket(self.request, server_side=True) as client,
                socket.create_connection(("127.0.0.1", urlsplit(model_url).port)) as model,
            ):
                for source in iter(lambda: select.select([client, model], [], [])[0][0], None):
                    if not (data := source.recv(65536)):
                        break
                    (model if source is client else client).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.handle_error = True, lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@pytest.fixture
def fresh_trust():
    tls._load.cache_clear()
    yield
    tls._load.cache_clear()


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("variable", "file", "host", "advice"),
    [
        ("NODE_EXTRA_CA_CERTS", "ca.pem", "llm.test", None),
        ("SSL_CERT_FILE", "ca.pem", "llm.test", None),
        ("NODE_EXTRA_CA_CERTS", "ca.pem", "other.test", "for another name"),
        ("NODE_EXTRA_CA_CERTS", "gone.pem", "llm.test", "gone.pem, which cannot be read"),
        ("UNRELATED", "ca.pem", "llm.test", "name its CA's PEM file"),
    ],
)
async def test_an_inspecting_proxy(connect, authority, fresh_trust, monkeypatch, variable, file, host, advice):
    monkeypatch.delenv("NODE_EXTRA_CA_CERTS", raising=False)
    monkeypatch.setenv(variable, str(authority / file))
    with ScriptedModel([{"text": "through"}]) as model, inspecting_proxy(authority, model.url) as proxy:
        line = connect(provider={"baseUrl": f"https://{host}/v1"}, environ={"HTTPS_PROXY": proxy})
        if advice:
            error = await line.fail()
            assert advice in str(error) and not error.retryable and not model.requests
        else:
            assert (await line.ask()).content[0].text == "through"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("scheme", "login", "status", "advice", "retryable"),
    [
        ("https", "", "407 Who", "needs a login", False),
        ("http", "me:secret@", "407 Who", "refused the user name and password", False),
        ("https", "", "403 Forbidden", "NO_PROXY", False),
        ("https", "", "502 Bad Gateway", "through the proxy", True),
    ],
)
async def test_a_proxys_refusal(connect, authority, scheme, login, status, advice, retryable):
    with inspecting_proxy(authority, None, status) as proxy:
        error = await connect(provider={"baseUrl": f"{scheme}://llm.test"}, environ={"ALL_PROXY": login + proxy}).fail()
    assert advice in str(error) and "secret" not in str(error) and error.retryable == retryable


def test_the_command_obeys_the_setting(make_rig, authority):
    rig = make_rig({"text": "through"})
    models = rig.agent / "models.json"
    models.write_text(models.read_text().replace(rig.model.url, "https://llm.test/v1"))
    rig.env["NODE_EXTRA_CA_CERTS"] = str(authority / "ca.pem")
    with inspecting_proxy(authority, rig.model.url) as proxy:
        (rig.agent / "settings.json").write_text(f'{{"httpProxy": "http://{proxy}"}}')
        assert rig.run("-p", "hi")[:2] == (0, "through\n")
