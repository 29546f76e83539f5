"""The gate as an HTTP proxy, for programs that follow `https_proxy`. It runs in a connection's own thread."""

import encodings.idna  # noqa: F401 (TLS needs it, and a confined gate can import nothing)
import errno
import os
import socket
import ssl
from contextlib import suppress

from pi_sandbox.gate.network import peek, streams
from pi_sandbox.gate.network.forwarding import Forwarding
from pi_sandbox.gate.network.routes import Routes
from pi_sandbox.wire.gate import Connect, Route

_REASONS = {400: "Bad Request", 403: "Refused by the sandbox", 501: "Not Implemented", 502: "Bad Gateway"}


class Proxy:
    def __init__(self, routes: Routes, forwarding: Forwarding) -> None:
        self._routes, self._forwarding = routes, forwarding
        self._tls: ssl.SSLContext | None = None

    def serve(self, client: socket.socket) -> None:
        try:
            request = peek.proxy_request(streams.read_head(client))
        except ValueError as error:
            return _refuse(client, 400, f"The sandbox's proxy cannot serve this request: {error}.")
        if request.scheme == b"https" and request.size is None:
            return _refuse(client, 501, "The sandbox's proxy needs CONNECT for this request. Unset https_proxy.")
        to = Connect(request.host, request.port)
        route = self._routes.wait_for(to)
        if route.error == errno.EACCES:
            return _refuse(client, 403, f"The sandbox refused a connection to {to}.")
        if route.error:
            return _refuse(client, 502, f"{to} cannot be reached: {os.strerror(route.error)}.")
        # Most proxies open no tunnel to port 80.
        is_for_a_proxy = bool(route.proxy) and request.scheme == b"http" and request.size is not None
        try:
            server = self._forwarding.dial(to, route, is_tunnel=not is_for_a_proxy)
            # Some clients, such as axios, leave TLS to their proxy.
            if request.scheme == b"https":
                server = self._secured(server, to, route)
        except (OSError, UnicodeError) as error:
            return _refuse(client, 502, f"{to} cannot be reached: {error}.")
        with server:
            if not request.scheme:
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                self._forwarding.join(client, server, to)
            elif is_for_a_proxy:
                self._forwarding.send_one(client, server, request, request.proxy_line + route.proxy_fields)
            elif request.scheme == b"https":
                self._forwarding.send_one(client, server, request, request.line)
            else:
                self._forwarding.join(client, server, to, request.line + request.fields)

    def _secured(self, server: socket.socket, to: Connect, route: Route) -> ssl.SSLSocket:
        if not (context := self._tls):
            context = ssl.create_default_context()
            for path in route.authorities:
                with suppress(OSError):
                    context.load_verify_locations(path)
            self._tls = context
        return context.wrap_socket(server, server_hostname=to.host)


def _refuse(client: socket.socket, status: int, words: str) -> None:
    head = f"HTTP/1.1 {status} {_REASONS[status]}\r\nContent-Type: text/plain\r\nConnection: close\r\n"
    client.sendall(f"{head}Content-Length: {len(words.encode()) + 1}\r\n\r\n{words}\n".encode())
