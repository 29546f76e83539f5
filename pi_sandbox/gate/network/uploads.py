"""Connections on which the job may have sent more than has been passed on.

The kernel delivers what a program wrote even after it has exited. Relayed bytes need the gate to stay for that.
"""

import socket
import threading
import time
from contextlib import suppress

from pi_sandbox.gate.network import streams

_STALL_SECONDS = 2
# Of `tcpi_bytes_acked` in `struct tcp_info`.
_BYTES_ACKED = slice(120, 128)


class Uploads:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        # The gate's end towards the job, and its end towards the server once there is one.
        self._open: dict[socket.socket, socket.socket | None] = {}

    def begin(self, client: socket.socket, server: socket.socket | None = None) -> None:
        with self._changed:
            self._open[client] = server

    def end(self, client: socket.socket) -> None:
        with self._changed:
            self._open.pop(client, None)
            self._changed.notify()

    def flush(self, seconds: float) -> None:
        """Once the job has ended. Waits while servers take bytes, and resets those that have not got them all."""
        deadline, before = time.monotonic() + seconds, None
        with self._changed:
            while (progress := self._progress()) != before and (left := deadline - time.monotonic()) > 0:
                self._changed.wait_for(lambda: not self._open, min(left, _STALL_SECONDS))
                before = progress
            for server in filter(None, self._open.values()):
                streams.abort(server)

    def _progress(self) -> list[bytes]:
        counts = []
        for server in filter(None, self._open.values()):
            with suppress(OSError):
                counts.append(server.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_ACKED.stop)[_BYTES_ACKED])
        return counts
