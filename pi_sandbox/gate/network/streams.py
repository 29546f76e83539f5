"""Moves bytes between sockets. Everything here blocks, and runs in a connection's own thread."""

import errno
import fcntl
import os
import re
import socket
import struct
import sys
import time
from contextlib import suppress

from pi_sandbox.gate.call import failure
from pi_sandbox.gate.network.peek import MAX_BYTES

_SECONDS_PER_ADDRESS, _CONNECT_SECONDS = 5, 30
_PIECE = 1 << 16
# Pipes count against a quota that all the user's programs share, so only so many transfers get one.
_PIPE_BYTES, _MAX_PIPES = 1 << 20, 8
_pipe_tickets = [None] * _MAX_PIPES
# Waking for each TLS record would cost more than moving it. Anything smaller is an exchange, and never waits.
_TRICKLE, _GATHER_SECONDS = range(1 << 14, 1 << 18), 0.0005


def dial(ips: list[str], port: int) -> socket.socket:
    """To the first address that answers."""
    for ip in ips:
        server = socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET)
        server.settimeout(_CONNECT_SECONDS if ip == ips[-1] else _SECONDS_PER_ADDRESS)
        try:
            server.connect((ip, port))
        except OSError:
            server.close()
            if ip == ips[-1]:
                raise
        else:
            server.settimeout(None)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            return server
    raise failure(errno.EHOSTUNREACH)


def open_tunnel(proxy: socket.socket, authority: bytes, fields: bytes) -> None:
    proxy.settimeout(_CONNECT_SECONDS)
    proxy.sendall(b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n" % (authority, authority, fields))
    status = None
    with suppress(ValueError):
        status = re.match(rb"HTTP/1\.\d (\d{3})", read_head(proxy))
    if not (status and status[1].startswith(b"2")):
        proxy.close()
        raise OSError(errno.EHOSTUNREACH, f"the proxy answered {status[1].decode() if status else 'with no HTTP'}")
    proxy.settimeout(None)


def read_head(source: socket.socket) -> bytes:
    """Up to the blank line, leaving what follows unread. Raises ValueError."""
    head = b""
    while len(head) < MAX_BYTES and (waiting := source.recv(_PIECE, socket.MSG_PEEK)):
        end = (head + waiting).find(b"\r\n\r\n", max(0, len(head) - 3))
        head += source.recv(len(waiting) if end < 0 else end + 4 - len(head))
        if end >= 0:
            return head[:end]
    raise ValueError("its head has no end")


def abort(sock: socket.socket) -> None:
    """Wakes its reader, and has it closed with a reset, so that a broken stream never looks complete."""
    with suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        # A TLS socket's own `shutdown` would have it send the rest unencrypted.
        socket.socket.shutdown(sock, socket.SHUT_RD)


def copy(source: socket.socket, sink: socket.socket, size: int = sys.maxsize) -> None:
    while size and (piece := source.recv(min(size, _PIECE))):
        sink.sendall(piece)
        size -= len(piece)


def pump(source: socket.socket, sink: socket.socket) -> None:
    """Until the source ends or either side fails."""
    try:
        moved = 0
        while piece := source.recv(_PIECE):
            sink.sendall(piece)
            if (moved := moved + len(piece)) > _PIPE_BYTES and _splice(source, sink):
                break
        if not _is_aborted(source):
            sink.shutdown(socket.SHUT_WR)
    except OSError:
        # The other direction still reads what has arrived.
        abort(source)
        abort(sink)


def _is_aborted(sock: socket.socket) -> bool:
    return bool(sock.getsockopt(socket.SOL_SOCKET, socket.SO_LINGER))


def _splice(source: socket.socket, sink: socket.socket) -> bool:
    """Moves the rest of a large transfer inside the kernel. False if no pipe is free."""
    try:
        _pipe_tickets.pop()
    except IndexError:
        return False
    try:
        reader, writer = os.pipe()
        with open(reader, "rb", buffering=0), open(writer, "wb", buffering=0):
            with suppress(OSError):
                fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            while size := os.splice(source.fileno(), writer, _PIPE_BYTES):
                is_trickle = size in _TRICKLE
                while size:
                    size -= os.splice(reader, sink.fileno(), size)
                if is_trickle:
                    time.sleep(_GATHER_SECONDS)
    finally:
        _pipe_tickets.append(None)
    return True
