"""The gate's own copy of each socket that it has handed in, until that socket connects or listens.

A descriptor's number could mean another socket a moment later, so every call is made on the copy. Taking one from the
caller needs `pidfd_getfd`, which Docker refuses.
"""

import asyncio
import errno
import os
import socket
import stat
import threading
from concurrent.futures import Future
from contextlib import suppress

from pi_sandbox.gate.call import Call, Handover, failure, signed
from pi_sandbox.kernel import libc, seccomp
from pi_sandbox.wire.gate import Connect

# Past this, the oldest is taken to have been closed unused.
MAX_COPIES = 2048
_SWEEP_SECONDS = 0.25


class Copy:
    def __init__(self, fd: int) -> None:
        # Given its number alone, this changes none of the flags that the caller shares.
        self.socket = socket.socket(fileno=fd)
        # Where the caller has it, in /proc, once the copy holds a port or an error that should end with the caller's.
        self.origin = ""
        # The gate's connection to the server, while `connect` waits for it.
        self.dialing: Future[socket.socket] | None = None
        self.dialed: Connect | None = None
        self.is_connecting = False


class Copies:
    def __init__(self, loop: asyncio.AbstractEventLoop, lock: threading.Lock, *, can_take: bool) -> None:
        self._loop, self._lock, self._can_take = loop, lock, can_take
        # By inode.
        self._copies: dict[int, Copy] = {}
        self._is_sweep_due = False

    def hand_in(self, made: socket.socket, flags: int) -> Handover:
        if len(self._copies) >= MAX_COPIES:
            self.drop(next(iter(self._copies)))
        os.set_blocking(made.fileno(), not flags & socket.SOCK_NONBLOCK)
        self._copies[os.fstat(made.fileno()).st_ino] = Copy(os.dup(made.fileno()))
        return Handover(made.detach(), flags & socket.SOCK_CLOEXEC)

    def find(self, call: Call, fd: int) -> tuple[int, Copy | None]:
        """The socket's inode, and its copy if there is one."""
        try:
            status = os.stat(f"/proc/{call.thread}/fd/{signed(fd)}")
        except FileNotFoundError:
            raise failure(errno.EBADF) from None
        if not stat.S_ISSOCK(status.st_mode):
            raise failure(errno.ENOTSOCK)
        if status.st_ino in self._copies or not self._can_take:
            return status.st_ino, self._copies.get(status.st_ino)
        # A Python built for old C libraries, such as conda's, has no os.pidfd_open.
        process = libc.call("syscall", seccomp.number("pidfd_open"), process_of(call), 0)
        try:
            taken = libc.call("syscall", seccomp.number("pidfd_getfd"), process, signed(fd), 0)
        finally:
            os.close(process)
        try:
            copy, inode = Copy(taken), os.fstat(taken).st_ino
        except OSError:
            os.close(taken)
            raise
        return inode, self._copies.setdefault(inode, copy)

    def drop(self, inode: int) -> None:
        if copy := self._copies.pop(inode, None):
            copy.socket.close()

    def watch(self, copy: Copy, call: Call, fd: int) -> None:
        """Drops the copy soon after the caller has closed the socket. `close` is not trapped."""
        copy.origin = f"/proc/{process_of(call)}/fd/{signed(fd)}"
        if not self._is_sweep_due:
            self._is_sweep_due = True
            self._loop.call_soon_threadsafe(self._loop.call_later, _SWEEP_SECONDS, self._sweep_again)

    def sweep(self, port: int | None = None) -> None:
        """Drops what has been closed: all of it, or what holds this port."""
        for inode, copy in list(self._copies.items()):
            if copy.origin and (port is None or copy.socket.getsockname()[1:2] == (port,)):
                with suppress(OSError):
                    if os.stat(copy.origin).st_ino == inode:
                        continue
                self.drop(inode)

    def _sweep_again(self) -> None:
        with self._lock:
            self.sweep()
            self._is_sweep_due = any(copy.origin for copy in self._copies.values())
            if self._is_sweep_due:
                self._loop.call_later(_SWEEP_SECONDS, self._sweep_again)


def process_of(call: Call) -> int:
    with open(f"/proc/{call.thread}/status", "rb", buffering=0) as status:
        return int(status.read(200).partition(b"\nTgid:")[2].split()[0])


def connect_now(sock: socket.socket, address: object) -> int:
    """The error number of an attempt that does not wait, as the gate must not."""
    is_blocking = os.get_blocking(sock.fileno())
    os.set_blocking(sock.fileno(), False)
    try:
        return sock.connect_ex(address)  # type: ignore[arg-type]
    finally:
        os.set_blocking(sock.fileno(), is_blocking)
