"""`bind`, `listen` and `connect` for TCP. The caller's socket only ever reaches loopback; `relay` goes further."""

import asyncio
import errno
import os
import select
import socket
from functools import partial

from pi_sandbox.gate.call import Call, Wait, failure
from pi_sandbox.gate.network import listeners
from pi_sandbox.gate.network.addresses import ANY, LOOPBACK, NAME_SERVER_PORT, PROXY, Address
from pi_sandbox.gate.network.copies import Copies, Copy, connect_now, process_of
from pi_sandbox.gate.network.listeners import Listeners
from pi_sandbox.gate.network.names import Names
from pi_sandbox.gate.network.relay import Relay
from pi_sandbox.gate.network.routes import Routes
from pi_sandbox.wire.gate import Connect, Listen, Listening

# How long the first `connect` to a host waits for the server, so that a closed port gives the usual error.
_DIAL_SECONDS = 2
_RETRY_SECONDS = 0.005
_TCP_CLOSE = 7


class Tcp:
    def __init__(self, copies: Copies, own: Listeners, routes: Routes, names: Names, relay: Relay) -> None:
        self._copies, self._own, self._routes, self._names, self._relay = copies, own, routes, names, relay
        # Hosts that have been reached before.
        self._reached: set[Connect] = set()

    def bind(self, sock: socket.socket, address: Address) -> None:
        # A socket for both families stays as it is, so that it serves both. It is tied to loopback all the same.
        if address.ip in ANY.values() and not _serves_both(sock, address):
            address = Address(LOOPBACK[address.family], address.port)
        elif not (address.is_loopback or address.ip in ANY.values()):
            raise failure(errno.EADDRNOTAVAIL)
        if address.port:
            self._routes.require(Listen(address.port))
            self._copies.sweep(address.port)
        sock.bind(address.for_family(sock.family))

    def listen(self, call: Call, inode: int, sock: socket.socket, backlog: int) -> None:
        if self._own.is_listening(inode):
            return sock.listen(backlog)
        self._own.make_room()
        if not sock.getsockname()[1]:
            self.bind(sock, Address(ANY[sock.family], 0))
        ip, port = sock.getsockname()[:2]
        self._routes.require(Listen(port))
        address = Address(ip.removeprefix("::ffff:"), port)
        if ip == "::" and not _serves_both(sock, address):
            address = Address("::1", port)
        # It would take a user's server's connections: from the other family, or with SO_REUSEPORT, which another
        # thread could set at any moment.
        if not all(map(self._own.is_listening, listeners.overlapping(address, by_name=True))):
            raise failure(errno.EADDRINUSE)
        sock.listen(backlog)
        if sock.getsockname()[1] != port:  # It had been connected before, and the kernel has chosen a port.
            sock.shutdown(socket.SHUT_RDWR)
            raise failure(errno.EINVAL)
        self._own.add(inode, sock, Listening(*address, process_of(call)))

    def connect(self, copy: Copy, address: Address) -> int:
        """Gives 0 or minus EINPROGRESS."""
        sock = copy.socket
        if copy.is_connecting:
            return _progress(copy)
        if sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != _TCP_CLOSE:
            raise failure(errno.EISCONN)
        if address.ip in ANY.values():
            address = Address(LOOPBACK[address.family], address.port)
        name = self._names.name_at(address.ip)
        if address.is_loopback and self._own.serve(address):
            return _connect_locally(copy, address)
        if address.port == NAME_SERVER_PORT:
            self._relay.to_name_stub(sock, address)
        elif address == PROXY:
            self._relay.to_proxy(sock, address)
        elif name or not address.is_loopback:
            self._connect_outside(copy, address, Connect(name or address.ip, address.port))
        else:
            # Nobody is asked about a port where nothing listens: commands often wait for their own server so.
            if not self._routes.knows(Connect(*address)) and not listeners.overlapping(address):
                raise failure(errno.ECONNREFUSED)
            self._routes.require(Connect(*address))
            return _connect_locally(copy, address)
        return 0

    def _connect_outside(self, copy: Copy, address: Address, request: Connect) -> None:
        route = self._routes.require(request)
        if copy.dialed != request:  # The address is read anew after each wait.
            copy.dialing = None
        if not copy.dialing and request not in self._reached:
            copy.dialing, copy.dialed = self._relay.start_dialing(request, route), request
            raise Wait(partial(_finished, copy))
        dialing, copy.dialing = copy.dialing, None
        if dialing and dialing.done():
            dialing.result()
            self._reached.add(request)
        self._relay.to_server(copy.socket, address, request, route, dialing)


def _serves_both(sock: socket.socket, address: Address) -> bool:
    return address.ip == "::" and not sock.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)


async def _finished(copy: Copy) -> None:
    if copy.dialing:
        await asyncio.wait([dialing := asyncio.wrap_future(copy.dialing)], timeout=_DIAL_SECONDS)
        dialing.add_done_callback(asyncio.Future.exception)


def _connect_locally(copy: Copy, address: Address) -> int:
    if (code := connect_now(copy.socket, address.for_family(copy.socket.family))) not in (0, errno.EINPROGRESS):
        raise failure(code)
    copy.is_connecting = True
    return _progress(copy)


def _progress(copy: Copy) -> int:
    """On loopback the outcome is known at once, unless the server's queue is full."""
    poller, sock = select.poll(), copy.socket
    poller.register(sock, select.POLLOUT)
    if not poller.poll(0):
        if os.get_blocking(sock.fileno()):
            raise Wait(partial(asyncio.sleep, _RETRY_SECONDS))
        return -errno.EINPROGRESS
    copy.is_connecting = False
    # A second attempt collects the outcome of the first. No connection can be made to port 0.
    if code := connect_now(sock, (LOOPBACK[sock.family], 0)):
        raise failure(code)
    return 0
