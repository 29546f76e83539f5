"""The calls that make a socket or give it an address.

The gate makes each socket and acts on its own copy, with an address that it has read once. The kernel never makes
such a call for the job.
"""

import errno
import resource
import socket
import threading
from socket import AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, SOCK_DGRAM, SOCK_SEQPACKET, SOCK_STREAM

from pi_sandbox.gate.approvals import Approvals
from pi_sandbox.gate.call import PROCEED, Call, Result, failure, signed
from pi_sandbox.gate.network import addresses, datagrams
from pi_sandbox.gate.network.copies import Copies, Copy
from pi_sandbox.gate.network.listeners import Listeners
from pi_sandbox.gate.network.names import Names
from pi_sandbox.gate.network.relay import Relay
from pi_sandbox.gate.network.routes import Routes
from pi_sandbox.gate.network.tcp import Tcp
from pi_sandbox.gate.network.unix import Unix
from pi_sandbox.gate.rules import Rules
from pi_sandbox.kernel import landlock, libc
from pi_sandbox.kernel.spec import Spec
from pi_sandbox.wire.peer import Peer

_KIND = 0xF
_MAX_ADDRESS = 128


class Network:
    def __init__(self, jail: Spec, host: Peer, lock: threading.Lock, approvals: Approvals, rules: Rules) -> None:
        self._jail = jail
        self.routes, self.listeners, names = Routes(host, approvals), Listeners(), Names()
        # With namespaces the job has sockets of its own too, and Docker's filter is not in the way.
        self._copies = Copies(host.loop, lock, can_take=jail.namespaces)
        self.relay = Relay(self.routes, names, approvals, lock)
        self._tcp = Tcp(self._copies, self.listeners, self.routes, names, self.relay)
        self._unix = Unix(rules, self.listeners, self.routes, jail.landlock_abi)
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def make_socket(self, family: int, flags: int, protocol: int) -> Result:
        """Its arguments are in registers, so the kernel may be left to make what the job's own network contains."""
        family, flags, protocol = signed(family), signed(flags), signed(protocol)
        kind, jail = flags & _KIND, self._jail
        if family in (AF_INET, AF_INET6) and kind == SOCK_STREAM:
            if protocol not in (0, socket.IPPROTO_TCP):
                raise failure(errno.EPROTONOSUPPORT)
            made = socket.socket(family, kind)
            # Undoing this takes a capability. So whatever else goes wrong, the socket stays on this machine.
            made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        elif family == AF_UNIX and kind in (SOCK_STREAM, SOCK_SEQPACKET):
            made = socket.socket(family, kind, protocol)
        elif family == AF_NETLINK and protocol == socket.NETLINK_ROUTE:
            made = socket.socket(family, kind, protocol)  # With no capability, it only lists the interfaces.
        elif jail.namespaces and _is_contained(family, kind, jail.landlock_abi):
            return PROCEED
        elif family in (AF_INET, AF_INET6) and kind == SOCK_DGRAM:
            made = datagrams.make(family, protocol)
        else:
            raise failure(errno.EACCES if kind == SOCK_DGRAM else errno.EPERM)
        return self._copies.hand_in(made, flags)

    def bind(self, call: Call, fd: int, pointer: int, size: int) -> Result:
        inode, copy = self._copies.find(call, fd)
        if not copy:
            raise failure(errno.EINVAL)
        sock, data = self._watched(copy, call, fd), _address(call, pointer, size)
        if _is_tcp(sock):
            self._tcp.bind(sock, addresses.internet(sock.family, data))
        elif sock.family == AF_UNIX:
            self._unix.bind(call, sock, addresses.unix(data))
        elif self._is_mute(sock):
            datagrams.bind(sock, addresses.internet(sock.family, data))
            self._copies.drop(inode)
        else:
            self._pass_on("bind", inode, sock, data)
        return 0

    def listen(self, call: Call, fd: int, backlog: int) -> Result:
        inode, copy = self._copies.find(call, fd)
        if not copy:
            return 0 if self.listeners.is_listening(inode) else -errno.EINVAL
        sock = self._watched(copy, call, fd)
        if _is_tcp(sock):
            self._tcp.listen(call, inode, sock, signed(backlog))
        else:
            self._unix.listen(inode, sock, signed(backlog))
        self._copies.drop(inode)
        return 0

    def connect(self, call: Call, fd: int, pointer: int, size: int) -> Result:
        inode, copy = self._copies.find(call, fd)
        if not copy:
            raise failure(errno.EISCONN)
        sock, result = copy.socket, -1
        try:
            data = _address(call, pointer, size)
            if _is_tcp(sock):
                result = self._tcp.connect(copy, addresses.internet(sock.family, data))
            elif sock.family == AF_UNIX:
                result = self._unix.connect(call, sock, addresses.unix(data))
            elif self._is_mute(sock):
                raise failure(errno.EACCES)
            else:
                result = self._pass_on("connect", inode, sock, data)
        finally:
            if result:
                self._watched(copy, call, fd)  # It may be tried again.
            else:
                self._copies.drop(inode)
        return result

    def _is_mute(self, sock: socket.socket) -> bool:
        return sock.family in (AF_INET, AF_INET6) and not self._jail.namespaces

    def _watched(self, copy: Copy, call: Call, fd: int) -> socket.socket:
        self._copies.watch(copy, call, fd)
        return copy.socket

    def _pass_on(self, name: str, inode: int, sock: socket.socket, data: bytes) -> int:
        """For netlink, and for UDP in the job's own network, where any address is harmless."""
        try:
            return libc.call(name, sock.fileno(), data, len(data))
        finally:
            self._copies.drop(inode)


def _is_contained(family: int, kind: int, landlock_abi: int) -> bool:
    """By the job's own network. Other kinds, such as SCTP's, could keep the gate waiting in `connect`."""
    if family == AF_UNIX:
        return landlock_abi >= landlock.UNIX_ABI
    return family == AF_NETLINK or kind == SOCK_DGRAM


def _is_tcp(sock: socket.socket) -> bool:
    return sock.family in (AF_INET, AF_INET6) and sock.type == SOCK_STREAM


def _address(call: Call, pointer: int, size: int) -> bytes:
    if not 0 <= signed(size) <= _MAX_ADDRESS:
        raise failure(errno.EINVAL)
    return call.data(pointer, signed(size))
