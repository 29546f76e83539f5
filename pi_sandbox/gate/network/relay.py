"""Connections that end in the gate: to the name stub, to its proxy, and on to a server. Each gets a thread."""

import errno
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future

from pi_sandbox.gate.approvals import Approvals
from pi_sandbox.gate.call import failure
from pi_sandbox.gate.network import streams
from pi_sandbox.gate.network.addresses import LOOPBACK, Address
from pi_sandbox.gate.network.copies import connect_now
from pi_sandbox.gate.network.forwarding import Forwarding
from pi_sandbox.gate.network.names import Names
from pi_sandbox.gate.network.proxy import Proxy
from pi_sandbox.gate.network.routes import Routes
from pi_sandbox.gate.network.threads import Threads
from pi_sandbox.gate.network.uploads import Uploads
from pi_sandbox.wire.gate import Connect, Route

_ACCEPT_SECONDS = 1


class Relay:
    def __init__(self, routes: Routes, names: Names, approvals: Approvals, lock: threading.Lock) -> None:
        self._names, self._threads, self.uploads = names, Threads(), Uploads()
        self._forwarding = Forwarding(self._threads, self.uploads, approvals, lock)
        self._proxy = Proxy(routes, self._forwarding)
        # By family.
        self._entrances: dict[int, socket.socket] = {}

    def to_name_stub(self, sock: socket.socket, address: Address) -> None:
        self._serve(sock, address, self._answer_queries)

    def to_proxy(self, sock: socket.socket, address: Address) -> None:
        self._serve(sock, address, self._proxy.serve)

    def to_server(
        self, sock: socket.socket, address: Address, to: Connect, route: Route, dialing: Future[socket.socket] | None
    ) -> None:
        def forward(client: socket.socket) -> None:
            with dialing.result() if dialing else self._forwarding.dial(to, route) as server:
                self._forwarding.join(client, server, to)

        self._serve(sock, address, forward)

    def start_dialing(self, to: Connect, route: Route) -> Future[socket.socket]:
        def dial() -> None:
            try:
                dialing.set_result(self._forwarding.dial(to, route))
            except OSError as error:
                dialing.set_exception(failure(error.errno or errno.ETIMEDOUT))

        dialing: Future[socket.socket] = Future()
        self._threads.start(dial)
        return dialing

    def _serve(self, sock: socket.socket, address: Address, serve: Callable[[socket.socket], None]) -> None:
        def run() -> None:
            with client:
                try:
                    serve(client)
                except OSError:
                    streams.abort(client)
                finally:
                    self.uploads.end(client)

        client = self._connect_to_gate(sock, address.family)
        self.uploads.begin(client)  # Not in its thread: the job may send and exit before that runs.
        try:
            self._threads.start(run)
        except OSError:
            self.uploads.end(client)
            raise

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

    def _answer_queries(self, client: socket.socket) -> None:
        with client.makefile("rb") as queries:
            while size := int.from_bytes(queries.read(2)):
                answer = self._names.answer(queries.read(size))
                client.sendall(len(answer).to_bytes(2) + answer)
