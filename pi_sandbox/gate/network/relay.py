"""Connections that end in the gate: to the name stub, to its proxy, and on to a server.

Each has threads of its own, which hold the gate's lock only to report.
"""

import _thread
import errno
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from pi_sandbox.gate.approvals import Approvals
from pi_sandbox.gate.call import failure
from pi_sandbox.gate.network import peek, streams
from pi_sandbox.gate.network.addresses import LOOPBACK, Address
from pi_sandbox.gate.network.copies import connect_now
from pi_sandbox.gate.network.names import Names
from pi_sandbox.gate.network.peek import Peek, ProxyRequest
from pi_sandbox.gate.network.routes import Routes
from pi_sandbox.wire.gate import Connect, Refusal, Route

MAX_CONNECTIONS = 1024
_ACCEPT_SECONDS = 1


class Relay:
    def __init__(self, routes: Routes, names: Names, approvals: Approvals, lock: threading.Lock) -> None:
        self._routes, self._names, self._approvals, self._lock = routes, names, approvals, lock
        # By family.
        self._entrances: dict[int, socket.socket] = {}
        self._room = threading.Semaphore(MAX_CONNECTIONS)

    def to_name_stub(self, sock: socket.socket, address: Address) -> None:
        self._serve(sock, address, self._answer_queries)

    def to_proxy(self, sock: socket.socket, address: Address) -> None:
        self._serve(sock, address, self._be_a_proxy)

    def to_server(
        self, sock: socket.socket, address: Address, to: Connect, route: Route, dialing: Future[socket.socket] | None
    ) -> None:
        def forward(client: socket.socket) -> None:
            self._join(client, dialing.result() if dialing else self._dial(to, route), to)

        self._serve(sock, address, forward)

    def start_dialing(self, to: Connect, route: Route) -> Future[socket.socket]:
        def dial() -> None:
            try:
                dialing.set_result(self._dial(to, route))
            except OSError as error:
                dialing.set_exception(failure(error.errno or errno.ETIMEDOUT))

        dialing: Future[socket.socket] = Future()
        self._start(dial)
        return dialing

    def _serve(self, sock: socket.socket, address: Address, serve: Callable[[socket.socket], None]) -> None:
        def run() -> None:
            with client:
                try:
                    serve(client)
                except OSError:
                    streams.abort(client)

        client = self._connect_to_gate(sock, address.family)
        self._start(run)

    def _start(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            finally:
                self._room.release()

        if not self._room.acquire(blocking=False):
            raise failure(errno.ENOBUFS)
        try:
            _thread.start_new_thread(run, ())  # A `Thread` would make us wait until it runs.
        except RuntimeError:
            self._room.release()
            raise failure(errno.ENOBUFS) from None

    def _connect_to_gate(self, sock: socket.socket, family: int) -> socket.socket:
        """Gives the gate's end. Any program on this machine can connect to the entrance too, and is turned away."""
        if family not in self._entrances:
            self._entrances[family] = socket.create_server((LOOPBACK[family], 0), family=family, backlog=4096)
            self._entrances[family].settimeout(_ACCEPT_SECONDS)
        entrance = self._entrances[family]
        target = Address(*entrance.getsockname()[:2]).for_family(sock.family)
        if (code := connect_now(sock, target)) != errno.EINPROGRESS:
            raise failure(code or errno.EISCONN)
        ip, port = sock.getsockname()[:2]
        while (accepted := entrance.accept())[1][:2] != (ip.removeprefix("::ffff:"), port):
            accepted[0].close()
        connect_now(sock, target)  # Collects the outcome, as a call that had waited would have.
        accepted[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return accepted[0]

    # What follows runs in a connection's own thread.

    def _answer_queries(self, client: socket.socket) -> None:
        with client.makefile("rb") as queries:
            while size := int.from_bytes(queries.read(2)):
                answer = self._names.answer(queries.read(size))
                client.sendall(len(answer).to_bytes(2) + answer)

    def _be_a_proxy(self, client: socket.socket) -> None:
        try:
            request = peek.proxy_request(streams.read_head(client))
        except ValueError as error:
            return streams.refuse(client, 400, f"The sandbox's proxy cannot serve this request: {error}.")
        to = Connect(request.host, request.port)
        route = self._routes.wait_for(to)
        if route.error == errno.EACCES:
            return streams.refuse(client, 403, f"The sandbox refused a connection to {to}.")
        try:
            if route.error:
                raise failure(route.error)
            is_tunnel = request.scheme != b"http" or request.size is None
            server = self._dial(to, route, is_tunnel=is_tunnel)
        except OSError as error:
            return streams.refuse(client, 502, f"{to} cannot be reached: {error.strerror or error}.")
        if not request.scheme:
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            self._join(client, server, to)
        elif request.scheme == b"https":
            server.close()
            streams.refuse(client, 501, "The sandbox's proxy needs CONNECT for https. Unset https_proxy.")
        elif route.proxy and not is_tunnel:
            self._ask_users_proxy(client, server, request, route)
        else:
            self._join(client, server, to, request.line + request.fields)

    def _ask_users_proxy(
        self, client: socket.socket, proxy: socket.socket, request: ProxyRequest, route: Route
    ) -> None:
        """It gets this one request and not a byte more, since it would serve any host."""
        with proxy:
            if self._passes(Peek(request.host), Connect(request.host, request.port), request.line + request.fields):
                proxy.sendall(request.proxy_line + route.proxy_fields + request.fields)
                streams.copy_exactly(client, proxy, request.size or 0)
                streams.pump(proxy, client)

    def _dial(self, to: Connect, route: Route, *, is_tunnel: bool = True) -> socket.socket:
        try:
            server = streams.dial(route.addresses, route.port)
            if route.proxy and is_tunnel:
                streams.open_tunnel(server, str(to).encode(), route.proxy_fields)
        except OSError as error:
            through = f" through the proxy {route.proxy}" if route.proxy else ""
            self._report(Refusal("unreachable", f"{to}{through}", str(error.strerror or error)))
            raise
        return server

    def _join(self, client: socket.socket, server: socket.socket, to: Connect, first: bytes = b"") -> None:
        def send_requests() -> None:
            # An address was allowed as such, with whatever sites it serves.
            opening, piece = Peek(to.host), first
            with suppress(OSError):
                while not (opening.is_done or to.is_address) or piece:
                    if not (piece := piece or client.recv(peek.MAX_BYTES)):
                        break
                    if not (to.is_address or self._passes(opening, to, piece)):
                        streams.abort(client)
                        return streams.abort(server)
                    server.sendall(piece)
                    piece = b""
            streams.pump(client, server)

        with server:
            streams.run_both(send_requests, partial(streams.pump, server, client))

    def _passes(self, opening: Peek, to: Connect, piece: bytes) -> bool:
        try:
            opening.check(piece)
        except ValueError as error:
            self._report(Refusal("network", f"a connection to {to}", str(error)))
            return False
        return True

    def _report(self, refusal: Refusal) -> None:
        with self._lock:
            self._approvals.report(refusal)
