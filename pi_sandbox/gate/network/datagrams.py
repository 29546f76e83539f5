"""UDP sockets for a job with no network of its own. They cannot send.

Java needs one to list the interfaces, and some build tools bind one before they start.
"""

import errno
import socket
from contextlib import suppress
from functools import cache

from pi_sandbox.gate.call import failure
from pi_sandbox.gate.network.addresses import LOOPBACK, Address


def make(family: int, protocol: int) -> socket.socket:
    if protocol not in (0, socket.IPPROTO_UDP) or not _stays_mute(family):
        raise failure(errno.EACCES)
    return _mute(family)


def bind(sock: socket.socket, address: Address) -> None:
    if address.port:  # It would get what is meant for another server.
        raise failure(errno.EACCES)
    sock.bind(address.for_family(sock.family))


def _mute(family: int) -> socket.socket:
    made = socket.socket(family, socket.SOCK_DGRAM)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    # Linux says ENOTCONN, but shuts it all the same, and nothing opens it again.
    with suppress(OSError):
        made.shutdown(socket.SHUT_WR)
    return made


@cache
def _stays_mute(family: int) -> bool:
    """Sending is not trapped, so this kernel is tried first."""
    try:
        with _mute(family) as probe:
            probe.bind((LOOPBACK[family], 0))
            probe.sendto(b"", probe.getsockname())
    except OSError as error:
        return error.errno == errno.EPIPE
    return False
