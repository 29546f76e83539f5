"""The jail's own listeners. A port counts as its own only while that very socket listens there."""

import errno
import os
import select
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress

from pi_sandbox.gate.call import failure
from pi_sandbox.gate.network import addresses
from pi_sandbox.gate.network.addresses import ANY, LOOPBACK, Address
from pi_sandbox.wire.gate import Listening

MAX_LISTENERS = 512
_LISTEN = "0A"


class Listeners:
    def __init__(self) -> None:
        # By inode. An epoll set watches a socket without keeping it open, as a copy would.
        self._watched: dict[int, tuple[Listening, select.epoll]] = {}
        # The files of Unix sockets, by device and inode. Each is held open, so that no other file gets its number.
        self._files: dict[tuple[int, int], int] = {}

    def add(self, inode: int, sock: socket.socket, listening: Listening) -> None:
        watcher = select.epoll()
        watcher.register(sock, 0)
        self._watched[inode] = listening, watcher

    def add_file(self, handle: str) -> None:
        status = os.fstat(fd := os.open(handle, os.O_PATH))
        self._files[status.st_dev, status.st_ino] = fd

    def make_room(self) -> None:
        if len(self._watched) + len(self._files) >= MAX_LISTENERS and len(self.all()) >= 2 * MAX_LISTENERS:
            raise failure(errno.ENOBUFS)

    def is_listening(self, inode: int) -> bool:
        if inode not in self._watched:
            return False
        watcher = self._watched[inode][1]
        with open(f"/proc/self/fdinfo/{watcher.fileno()}", "rb", buffering=0) as info:
            # A closed socket has left the set, and one that was shut down reports a hang-up.
            if b"tfd:" in info.read(4096) and not watcher.poll(0):
                return True
        self._watched.pop(inode)[1].close()
        return False

    def serve(self, address: Address) -> bool:
        near = [inode for inode, (listening, _) in self._watched.items() if listening.serves(*address)]
        return any(map(self.is_listening, near))

    def own_file(self, status: os.stat_result) -> bool:
        return (status.st_dev, status.st_ino) in self._files

    def all(self) -> list[Listening]:
        for file, fd in list(self._files.items()):
            if not os.fstat(fd).st_nlink:
                os.close(self._files.pop(file))
        live = [self._watched[inode][0] for inode in list(self._watched) if self.is_listening(inode)]
        return [*live, *(Listening(file=file) for file in self._files)]


def overlapping(address: Address, *, by_name: bool = False) -> list[int]:
    """The inodes of the listeners, in the jail or outside, that may get connections to that address.

    `by_name` adds those that share the name localhost with it.
    """
    near = [address.ip, ANY[address.family], "::"]
    if by_name and address.ip in LOOPBACK.values():
        near += [*LOOPBACK.values(), *ANY.values()]
    return [inode for ip, inode in _on_port(address.port) if ip in near or address.ip == "::"]


def _on_port(port: int) -> Iterator[tuple[str, int]]:
    """Each address and inode. See proc_net(5)."""
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/self/net/{table}") as rows:
            next(rows)
            for row in map(str.split, rows):
                if row[3] != _LISTEN:
                    break  # Listeners come first.
                ip, _, its_port = row[1].partition(":")
                if int(its_port, 16) == port:
                    words = (int(ip[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(ip), 8))
                    yield addresses.spelt(b"".join(words)), int(row[9])
