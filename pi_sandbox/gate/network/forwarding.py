"""Joins a job's connection to an allowed server. It runs in the connection's own threads, and locks only to report."""

import socket
import threading
from contextlib import suppress
from functools import partial

from pi_sandbox.gate.approvals import Approvals
from pi_sandbox.gate.network import streams
from pi_sandbox.gate.network.peek import MAX_BYTES, Peek, ProxyRequest
from pi_sandbox.gate.network.threads import Threads
from pi_sandbox.gate.network.uploads import Uploads
from pi_sandbox.wire.gate import Connect, Refusal, Route


class Forwarding:
    def __init__(self, threads: Threads, uploads: Uploads, approvals: Approvals, lock: threading.Lock) -> None:
        self._threads, self._uploads, self._approvals, self._lock = threads, uploads, approvals, lock

    def dial(self, to: Connect, route: Route, *, is_tunnel: bool = True) -> socket.socket:
        try:
            server = streams.dial(route.addresses, route.port)
            if route.proxy and is_tunnel:
                streams.open_tunnel(server, str(to).encode(), route.proxy_fields)
        except OSError as error:
            through = f" through the proxy {route.proxy}" if route.proxy else ""
            self._report(Refusal("unreachable", f"{to}{through}", str(error.strerror or error)))
            raise
        return server

    def join(self, client: socket.socket, server: socket.socket, to: Connect, first: bytes = b"") -> None:
        """Until both directions have ended. `first` has been read from the client already."""

        def send() -> None:
            self._send_checked(client, server, to, first)
            self._uploads.end(client)

        self._uploads.begin(client, server)
        self._threads.run_both(send, partial(streams.pump, server, client))

    def send_one(self, client: socket.socket, server: socket.socket, request: ProxyRequest, start: bytes) -> None:
        """This request and not a byte more: the user's proxy would serve the next one for any host."""
        to = Connect(request.host, request.port)
        if self._passes(Peek(to.host), to, request.line + request.fields):
            self._uploads.begin(client, server)
            server.sendall(start + request.fields)
            streams.copy(client, server, request.size or 0)
            self._uploads.end(client)
            streams.copy(server, client)

    def _send_checked(self, client: socket.socket, server: socket.socket, to: Connect, first: bytes) -> None:
        opening = Peek(to.host)
        with suppress(OSError):
            piece = first or client.recv(MAX_BYTES)
            while piece and self._passes(opening, to, piece):
                server.sendall(piece)
                if opening.is_done or to.is_address:
                    return streams.pump(client, server)
                piece = client.recv(MAX_BYTES)
            if not piece:
                return streams.pump(client, server)
        streams.abort(client)
        streams.abort(server)

    def _passes(self, opening: Peek, to: Connect, piece: bytes) -> bool:
        try:
            # An address was allowed as such, with whatever sites it serves.
            if not to.is_address:
                opening.check(piece)
        except ValueError as error:
            self._report(Refusal("network", f"a connection to {to}", str(error)))
            return False
        return True

    def _report(self, refusal: Refusal) -> None:
        with self._lock:
            self._approvals.report(refusal)
