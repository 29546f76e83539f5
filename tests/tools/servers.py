"""Loopback servers under made-up names, and a toolbox that finds them through a stand-in resolver."""

import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pi_sandbox.host.network.outside import Outside
from pi_sandbox.host.network.router import Router
from rig import write

NAMES = ("site.test", "other.test")


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def parse_request(self):
        is_valid = super().parse_request()
        self.server.requests.append((self.requestline, dict(self.headers)))
        return is_valid

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Refused connections are cut off."""


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A key with its certificate for the made-up names, and the authority that signed it."""
    folder = tmp_path_factory.mktemp("certificate")
    new = "openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    authority = "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign"
    names = ",".join(f"DNS:{name}" for name in NAMES)
    script = f"""
        {new} -subj /CN=authority {authority} -keyout ca.key -out ca.pem
        {new} -subj /CN=site -CA ca.pem -CAkey ca.key -addext subjectAltName={names} -keyout site.pem -out site.crt
        cat site.crt >> site.pem
    """
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def site(world, certificate):
    """Starts a server for the folder `site.root`, which holds the file `hello`."""
    with ExitStack() as stack:

        def start(*, tls=False, handler=Handler):
            server = stack.enter_context(Server(("127.0.0.1", 0), partial(handler, directory=start.root)))
            if tls:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(certificate / "site.pem")
                server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
            server.requests, server.port = [], server.server_address[1]
            server.url = f"{'https' if tls else 'http'}://site.test:{server.port}"
            # The made-up name leads to loopback, so its address has to be allowed too.
            server.allowances = [f"net:site.test:{server.port}", f"net:localhost:{server.port}"]
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        start.root = world.project.parent / "site"
        write(start.root / "hello", "hello")
        write(world.project / "ca.pem", (certificate / "ca.pem").read_text())
        yield start


@pytest.fixture
def raw_server():
    """Starts a server that hands each connection to `serve`. Its `count` says how many came."""
    with ExitStack() as stack:

        class Raw:
            def __init__(self, serve=lambda connection: connection.sendall(b"hello"), address=("127.0.0.1", 0)):
                family = socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX
                self.socket, self.count = stack.enter_context(socket.create_server(address, family=family)), 0
                self.port = self.socket.getsockname()[1]
                stack.callback(self.socket.shutdown, socket.SHUT_RDWR)
                threading.Thread(target=self._accept, args=[serve], daemon=True).start()

            def _accept(self, serve):
                with suppress(OSError):
                    while True:
                        with self.socket.accept()[0] as connection, suppress(ConnectionError):
                            self.count += 1
                            serve(connection)

        yield Raw


@pytest.fixture
def online(make_box, mode):
    """Makes a toolbox with these allowances. Its `looked_up` lists the names that reached the resolver."""

    def make(*allowances, outside=(), providers=(), **options):
        async def resolve(host, port):
            box.looked_up.append(host)
            if host not in NAMES:
                raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
            return ["127.0.0.1"]

        box = make_box(mode=mode, allow=allowances, **options)
        box.looked_up = []
        box.gates.router = Router(Outside(dict(outside), lambda: providers, resolve), lambda: box.gates.run)
        return box

    return make


def python(source):
    prelude = "import errno, os, socket, sys, time\nfrom socket import *\n"
    return f"{sys.executable} -S - <<'END'\n{prelude}{source}\nEND"
