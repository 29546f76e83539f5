"""Socket addresses as a caller wrote them, and the ones that mean something to the gate. No I/O."""

import errno
import sys
from socket import AF_INET, AF_INET6, AF_UNIX, inet_ntop
from typing import NamedTuple

from pi_sandbox.gate.call import failure

LOOPBACK: dict[int, str] = {AF_INET: "127.0.0.1", AF_INET6: "::1"}
ANY: dict[int, str] = {AF_INET: "0.0.0.0", AF_INET6: "::"}
NAME_SERVER_PORT = 53
_MAPPED = bytes(10) + b"\xff\xff"


class Address(NamedTuple):
    # An IPv4 address is always spelt as one, even if it came mapped into IPv6.
    ip: str
    port: int

    @property
    def family(self) -> int:
        return AF_INET6 if ":" in self.ip else AF_INET

    @property
    def is_loopback(self) -> bool:
        return self.ip == "::1" or self.ip.startswith("127.")

    def for_family(self, family: int) -> tuple[str, int]:
        return self if family == self.family else (f"::ffff:{self.ip}", self.port)


# Nothing listens there: a connection to it leads into the gate.
PROXY = Address("127.127.0.1", 3128)


def variables(inherited: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """These send the C library's look-ups over TCP, each name as it is, and other resolvers' programs to the proxy."""
    proxy, local = b"http://%s:%d" % (PROXY.ip.encode(), PROXY.port), b"localhost,.localhost,127.0.0.1,0.0.0.0,::1"
    proxies = {b"http_proxy": proxy, b"https_proxy": proxy, b"no_proxy": local}
    kept = {name: value for name, value in inherited.items() if name.lower() not in (*proxies, b"all_proxy")}
    upper = {name.upper(): value for name, value in proxies.items()}
    return kept | proxies | upper | {b"RES_OPTIONS": b"use-vc ndots:0"}


def internet(family: int, data: bytes) -> Address:
    """From a `sockaddr_in` or `sockaddr_in6`. Raises OSError as the kernel would."""
    if len(data) < (16 if family == AF_INET else 24):
        raise failure(errno.EINVAL)
    if int.from_bytes(data[:2], sys.byteorder) != family:
        raise failure(errno.EAFNOSUPPORT)
    return Address(spelt(data[4:8] if family == AF_INET else data[8:24]), int.from_bytes(data[2:4]))


def spelt(packed: bytes) -> str:
    packed = packed.removeprefix(_MAPPED)
    return inet_ntop(AF_INET if len(packed) == 4 else AF_INET6, packed)


def unix(data: bytes) -> bytes:
    """From a `sockaddr_un`: a path, an abstract name with its leading NUL, or nothing."""
    if not 2 <= len(data) <= 110 or int.from_bytes(data[:2], sys.byteorder) != AF_UNIX:
        raise failure(errno.EINVAL)
    return data[2:] if data[2:3] == b"\0" else data[2:].partition(b"\0")[0]
