"""`bind` and `connect` for Unix sockets: the jail's own, and those that the host allows."""

import asyncio
import errno
import os
import socket
import stat
from concurrent.futures.thread import ThreadPoolExecutor
from functools import partial

from pi_sandbox.gate.call import AT_FDCWD, Call, Entry, Wait, failure
from pi_sandbox.gate.guards import Area
from pi_sandbox.gate.network.copies import connect_now
from pi_sandbox.gate.network.listeners import Listeners
from pi_sandbox.gate.network.routes import Routes
from pi_sandbox.gate.rules import Rules
from pi_sandbox.kernel import landlock, paths
from pi_sandbox.wire.gate import ConnectUnix, Listening

_MAX_NAME = 107
_RETRY_SECONDS = 0.005


class Unix:
    def __init__(self, rules: Rules, own: Listeners, routes: Routes, landlock_abi: int) -> None:
        self._rules, self._own, self._routes, self._abi = rules, own, routes, landlock_abi
        # Abstract names have no owner, so the jail's get a prefix: it can neither reach nor take another's.
        self._prefix = b"\0" + os.urandom(4).hex().encode()

    def bind(self, call: Call, sock: socket.socket, name: bytes) -> None:
        if not name or name[0] == 0:
            return sock.bind(self._private(name or b"\0" + os.urandom(4).hex().encode()))
        rules, entry = self._rules, call.entry(AT_FDCWD, os.fsdecode(name))
        if entry.status():
            raise failure(errno.EADDRINUSE)
        place = rules.place(entry.folder, entry.name)
        if place.area is Area.OUTSIDE:
            rules.report_outside(entry.path)
            raise failure(errno.EACCES)
        self._own.make_room()
        rules.check_new(entry, place)
        rules.record(place, entry.path, None)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._bind_in_folder, call.umask(), sock, entry, name.startswith(b"/")).result()
        made = call.target(AT_FDCWD, entry.path, follow=False)
        # In a folder that the job writes itself, it may have moved another server's socket there meanwhile.
        if stat.S_ISSOCK(made.status.st_mode) and _leads_to(made.handle, sock):
            self._own.add_file(made.handle)

    def _bind_in_folder(self, umask: int, sock: socket.socket, entry: Entry, is_absolute: bool) -> None:
        """Servers give clients the name that their socket reports, so it is bound by path and not by descriptor.

        A link put in that path meanwhile leads nowhere else: Landlock holds this short-lived thread to the folder.
        """
        landlock.restrict([(os.fsencode(entry.folder), paths.MAKE_SOCKET)], self._abi, allow_tcp=True)
        os.fchdir(entry.fd)
        before = os.umask(umask)
        try:
            sock.bind(entry.path if is_absolute and len(os.fsencode(entry.path)) <= _MAX_NAME else entry.name)
        finally:
            os.umask(before)
            os.chdir("/")

    def listen(self, inode: int, sock: socket.socket, backlog: int) -> None:
        self._own.make_room()
        sock.listen(backlog)
        self._own.add(inode, sock, Listening())

    def connect(self, call: Call, sock: socket.socket, name: bytes) -> int:
        address = self._private(name) if name[:1] == b"\0" else self._checked(call, os.fsdecode(name))
        code = connect_now(sock, address)
        if code == errno.EAGAIN and os.get_blocking(sock.fileno()):
            raise Wait(partial(asyncio.sleep, _RETRY_SECONDS))
        if code:
            raise failure(code)
        return 0

    def _checked(self, call: Call, path: str) -> str:
        """A name for that very socket file, if the jail may use it."""
        target = call.target(AT_FDCWD, path)
        handle, real, status = target.handle, target.path, target.status
        if not self._own.own_file(status):
            request = ConnectUnix(real.encode(errors="backslashreplace").decode(), (status.st_dev, status.st_ino))
            if not self._routes.knows(request):
                _check_alive(handle)
            self._routes.require(request)
        return handle

    def _private(self, name: bytes) -> bytes:
        return name if name.startswith(self._prefix) else (self._prefix + name).rstrip(b"\0")[: _MAX_NAME + 1]


def _leads_to(handle: str, sock: socket.socket) -> bool:
    """For a socket that has just been bound. It cannot listen yet, so a file that takes a connection is another's."""
    with socket.socket(socket.AF_UNIX, sock.type | socket.SOCK_NONBLOCK) as probe:
        if sock.type != socket.SOCK_DGRAM:
            return probe.connect_ex(handle) == errno.ECONNREFUSED
        try:
            probe.sendto(mark := os.urandom(8), handle)
            return sock.recv(len(mark), socket.MSG_DONTWAIT) == mark
        except OSError:
            return False


def _check_alive(handle: str) -> None:
    """Nobody is asked about a file that a dead server has left. A live server sees nothing of a datagram's attempt."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        if (code := probe.connect_ex(handle)) not in (0, errno.EPROTOTYPE):
            raise failure(code)
