"""A server on loopback, which is also its own authorization server."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from urllib.parse import parse_qsl, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_rig import browser, calls, configure, offered, results
from mcp_server import Server
from pi_sandbox.worker.mcp.http import Events


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Page)
        self.url = f"http://localhost:{self.server_port}"
        self.options, self.seen, self.sessions = {}, [], 0
        # With a token, only that one is let in. `statuses` answer the next tool calls.
        self.token, self.issued, self.statuses, self.metadata = None, 0, [], {}
        # The statuses with which something on the way answers the next requests for a token.
        self.outages = []


class Page(BaseHTTPRequestHandler):
    def reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"content_type": "application/json"} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        site, (path, _, query) = self.server, self.path.partition("?")
        if path == "/.well-known/oauth-protected-resource/mcp":
            return self.reply(200, {"resource": f"{site.url}/mcp", "authorization_servers": [site.url]} | site.metadata)
        if path == "/.well-known/oauth-authorization-server":
            endpoints = {
                f"{name}_endpoint": f"{site.url}/{name}" for name in ("authorization", "token", "registration")
            }
            return self.reply(200, {"issuer": site.url} | endpoints | site.metadata)
        if path == "/authorization":
            site.asked = dict(parse_qsl(query))
            back = urlencode({"code": "code", "state": site.asked["state"]})
            return self.reply(302, location=f"{site.asked['redirect_uri']}?{back}")
        self.reply(405)

    def do_DELETE(self):
        self.reply(200)

    def do_POST(self):
        site, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/registration":
            return self.reply(201, {"client_id": "client"})
        if self.path == "/token":
            return self.issue(dict(parse_qsl(body.decode())))
        message, sent = json.loads(body), []
        site.seen.append((message.get("method"), dict(self.headers)))
        if site.token and self.headers["authorization"] != f"Bearer {site.token}":
            return self.reply(401, www_authenticate='Bearer scope="read"')
        if message.get("method") == "tools/call" and site.statuses:
            return self.reply(site.statuses.pop(0), location=f"{site.url}/elsewhere")
        site.sessions += message.get("method") == "initialize"
        Server(sent.append, site.options).take(message)
        if (message.get("params") or {}).get("name") == "env":
            sent = [{"id": message["id"], "result": {"content": [{"type": "text", "text": str(self.headers)}]}}]
        events = "".join(f"event: message\r\ndata: {json.dumps(one)}\r\n\r\n" for one in sent).encode()
        self.reply(200 if sent else 202, events, content_type="text/event-stream", mcp_session_id=str(site.sessions))

    def issue(self, form):
        site = self.server
        if site.outages:
            return self.reply(site.outages.pop(0), b"<html>Sign in to the hotel's network</html>")
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest()).rstrip(b"=")
        if proof.decode() != site.asked["code_challenge"] and form.get("refresh_token") != f"refresh-{site.issued}":
            return self.reply(400, {"error": "invalid_grant"})
        site.issued += 1
        site.token = f"decoy-token-{site.issued}"
        self.reply(200, {"access_token": site.token, "refresh_token": f"refresh-{site.issued}", "expires_in": 3600})

    def log_message(self, *_): ...


@pytest.fixture
def site():
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_secret_header_goes_to_the_server_and_never_comes_back(make_rig, site):
    rig = make_rig(*calls("echo", "env"))
    rig.env["DOCS_TOKEN"] = "decoy-0123456789"
    assert rig.cli("mcp", "add", "t", "--url", f"{site.url}/mcp", "--bearer-token-env-var", "DOCS_TOKEN")[0] == 0
    site.token = rig.env["DOCS_TOKEN"]
    (echo, headers), said = results(rig)
    assert (echo, said) == ("echo {}", "") and "Bearer ****" in headers and "mcp-session-id: 1" in headers
    assert "decoy" not in json.dumps(rig.bodies()) + rig.cli("audit", "--json")[1]


def test_a_call_is_sent_again_only_when_the_server_cannot_have_run_it(make_rig, site):
    rig = make_rig(*calls("echo", "echo", "echo"))
    configure(rig, t={"url": f"{site.url}/mcp"})
    site.statuses = [503, 307, 404]
    (busy, moved, expired), _ = results(rig)
    assert "HTTP 503" in busy and "redirects to" in moved and expired == "echo {}"
    assert [method for method, _ in site.seen].count("tools/call") == 4 and site.sessions == 2


def test_the_stateless_revision_names_each_request(make_rig, site):
    rig = make_rig(*calls("echo"))
    site.options["stateless"] = True
    configure(rig, t={"url": f"{site.url}/mcp", "protocol": "2026-07-28"})
    assert results(rig)[0] == ["echo {}"]
    headers = dict(site.seen)["tools/call"]
    assert (headers["mcp-method"], headers["mcp-name"]) == ("tools/call", "echo") and "initialize" not in dict(
        site.seen
    )


def test_signing_in_refreshing_and_signing_out(make_rig, site):
    rig = make_rig(
        {"text": "none"}, *calls("env"), {"calls": [["bash", {"command": "grep -rh decoy-tok[e]n ../home"}]]}
    )
    browser(rig)
    site.token = "unknown"
    configure(rig, t={"url": f"{site.url}/mcp"})
    assert "mcp login t" in results(rig)[1] and "mcp__t__echo" not in offered(rig)
    code, out, err = rig.cli("mcp", "login", "t")
    assert code == 0 and "which has 18 tools" in out, err
    assert (site.asked["scope"], site.asked["resource"]) == ("read", f"{site.url}/mcp")
    (saved,) = rig.agent.glob("sandbox/mcp/logins/*.json")
    assert saved.stat().st_mode & 0o077 == 0 and "decoy-token-1" in saved.read_text()
    site.token = "expired"
    assert "Bearer ****" in results(rig)[0][0] and site.issued == 2 and "decoy-token" not in json.dumps(rig.bodies())
    configure(rig, t={"url": f"{site.url}/other"})
    assert "mcp login t" in results(rig)[1] and "authorization" not in site.seen[-1][1]
    configure(rig, t={"url": f"{site.url}/mcp"})
    assert rig.cli("mcp", "logout", "t")[0] == 0 and not saved.exists()
    assert "needs sign-in" in rig.cli("mcp", "list")[1]


def test_a_sign_in_outlasts_an_outage_and_goes_with_its_entry(rig, site):
    browser(rig)
    site.token, entry = "unknown", {"url": f"{site.url}/mcp"}
    configure(rig, t=entry)
    assert rig.cli("mcp", "login", "t")[0] == 0
    (saved,) = rig.agent.glob("sandbox/mcp/logins/*.json")
    login, site.token, site.outages = saved.read_text(), "expired", [200]
    assert "HTTP 200" in rig.cli("mcp", "list")[1] and saved.read_text() == login
    configure(rig, t=entry | {"enabled": False})
    assert rig.cli("mcp", "logout", "t")[0] == 0 and not saved.exists()
    saved.write_text(login)
    configure(rig, t=entry, project=True)
    assert rig.cli("mcp", "remove", "-l", "t")[0] == 0 and saved.exists()
    assert rig.cli("mcp", "remove", "t")[0] == 0 and not saved.exists()


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"resource": "https://other.test/mcp"}, "another server"),
        ({"issuer": "https://other.test"}, "claims to be"),
        ({"authorization_endpoint": "file:///etc/hostname"}, "for signing in"),
        ({"code_challenge_methods_supported": ["plain"]}, "PKCE"),
    ],
)
def test_signing_in_stops_at_metadata_that_cannot_be_trusted(rig, site, metadata, cause):
    browser(rig)
    site.token, site.metadata = "unknown", metadata
    configure(rig, t={"url": f"{site.url}/mcp"})
    code, _, err = rig.cli("mcp", "login", "t")
    assert code == 1 and cause in err and not site.issued


@given(st.sampled_from(["\n", "\r", "\r\n"]), st.lists(st.integers(0, 80), max_size=6))
def test_events_do_not_depend_on_how_they_are_cut(ending, cuts):
    stream = "\ufeff: hi\nid: 7\nretry: 500\ndata:\n\ndata: a\u2028\ndata:b\n\nid: 8\ndata: half".replace(
        "\n", ending
    ).encode()
    edges, events = [0, *sorted(cuts), len(stream)], Events()
    found = [event for start, end in pairwise(edges) if stream[start:end] for event in events.feed(stream[start:end])]
    assert (found, events.last_id, events.retry_seconds) == ([" a\u2028\nb\n".encode()], "7", 0.5)


def test_a_server_is_reached_through_the_users_proxy(make_rig, site):
    rig = make_rig(*calls("echo"))
    (rig.agent / "settings.json").write_text(json.dumps({"httpProxy": f"http://me:pw@127.0.0.1:{site.server_port}"}))
    address = f"127.0.0.2:{site.server_port}"  # Only the proxy, which plays the server too, listens on that port.
    configure(rig, t={"url": f"http://{address}/mcp"})
    assert results(rig) == (["echo {}"], "")
    headers = {name.lower(): value for name, value in dict(site.seen)["tools/call"].items()}
    assert (headers["host"], headers["proxy-authorization"]) == (address, "Basic bWU6cHc=")
