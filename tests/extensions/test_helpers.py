import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def test_the_todo_list_follows_the_branch(bundled):
    agent = bundled("todo")
    agent.call("todo", items=[{"text": "test"}, {"text": "ship"}])
    earlier = agent.entries[-1].id
    assert agent.call("todo", items=[{"text": "test", "status": "done"}, {"text": "ship"}]).text == "[x] test\n[ ] ship"
    agent.reload()
    assert agent.ui.widgets == {"todo": ["[ ] ship", "1 of 2 done"]}
    agent.go_to(earlier)
    agent.prompt("/todos")
    assert agent.call("todo").text == agent.notices[-1] == "[ ] test\n[ ] ship"
    assert "Invalid arguments" in agent.call("todo", items=[{"text": "a", "status": "lost"}]).text
    agent.new_session()
    assert agent.call("todo").text == "The list is empty." and not agent.ui.widgets


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        kind, body = {
            "/page": ("text/html; charset=latin-1", b"<script>no</script><h1>Caf\xe9</h1><a href=/b>A &amp; B</a> end"),
            "/long": ("text/plain", b"a" * 30_000 + b"rest"),
            "/huge": ("text/plain", b"a" * 2_100_000),
            "/image": ("image/png", b"x"),
        }.get(self.path, ("text/plain", b""))
        self.send_response(302 if self.path.startswith("/to/") else 200 if body else 404)
        self.send_header("location", self.path.removeprefix("/to/"))
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def servers():
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as one, ThreadingHTTPServer(("127.0.0.1", 0), Pages) as other:
        for server in (one, other):
            server.paths, server.host = [], f"127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield one, other
        one.shutdown()
        other.shutdown()


def test_web_fetch_reaches_only_granted_hosts(bundled, servers):
    granted, other = servers
    agent = bundled("web_fetch", grants=["tools", f"net:{granted.host}"])

    def fetch(path, **more):
        return agent.call("web_fetch", url=f"http://{granted.host}{path}", **more).text

    assert fetch("/page") == fetch("/to//page") == "Café\nA & B (/b) end"
    assert fetch("/long").endswith("offset=30000.]") and fetch("/long", offset=30_000) == "rest"
    assert "larger than" in fetch("/huge") and "not text" in fetch("/image") and "404" in fetch("/none")
    assert f"net:{other.host}" in fetch(f"/to/http://{other.host}/page")
    assert f"net:{other.host}" in agent.call("web_fetch", url=f"http://{other.host}/page").text
    assert agent.call("web_fetch", url="file:///nowhere").is_error and agent.call("web_fetch", url="no url").is_error
    assert other.paths == [] and all("net:" in error for error in agent.errors)
