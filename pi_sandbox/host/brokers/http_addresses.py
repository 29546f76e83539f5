"""Connects only to an address that was checked, so that a granted name cannot lead into the user's network."""

import socket
from collections.abc import Awaitable, Callable, Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import anyio
import httpcore

from pi_sandbox.host.caller.grants import Grants
from pi_sandbox.host.caller.need import Need
from pi_sandbox.trust.permissions import DEFAULT_PORTS, join_address

Resolver = Callable[[str, int], Awaitable[list[str]]]

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Counted as global by some versions of Python: protocol ranges, tunnels, and Azure's host service.
_SPECIAL = [ip_network(n) for n in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2002::/16", "2001::/23")]
_MAX_ADDRESSES = 8
_SECONDS_PER_ADDRESS = 5


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in network for network in _SPECIAL)


def literal(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def authority(host: str, port: int, scheme: str) -> str:
    """As written in a Host header, and in a grant."""
    return join_address(host, None if port == DEFAULT_PORTS[scheme] else port)


async def look_up(host: str, port: int) -> list[str]:
    return [answer[4][0] for answer in await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


class CheckedNetwork(httpcore.AsyncNetworkBackend):
    """Sits beneath the connection pool, which still has the name for TLS."""

    def __init__(self, grants: Grants, scheme: str, resolve: Resolver) -> None:
        self._grants, self._scheme, self._resolve = grants, scheme, resolve

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        found = [ip_address(answer) for answer in ([host] if literal(host) else await self._resolve(host, port))]
        if not found:
            raise httpcore.ConnectError(f"{host} has no address")
        # An address in the URL itself has been checked with the request.
        held, is_named = self._grants.held, bool(literal(host))
        allowed = [a for a in found if is_named or is_public(a) or held.allows_host(str(a), port, self._scheme)]
        if not allowed:
            nearest = min(found, key=lambda address: address.version)
            what = f"A request to {host}, which leads to the non-public address {nearest},"
            await self._grants.require(Need(f"net:{authority(str(nearest), port, self._scheme)}", what, lasting=True))
            allowed = [nearest]
        *earlier, last = allowed[:_MAX_ADDRESSES]
        network: Any = httpcore.AnyIOBackend()
        for address in earlier:
            try:
                return await network.connect_tcp(str(address), port, _SECONDS_PER_ADDRESS)  # type: ignore[no-any-return]
            except (httpcore.ConnectError, httpcore.ConnectTimeout):
                continue
        return await network.connect_tcp(str(last), port, timeout)  # type: ignore[no-any-return]
