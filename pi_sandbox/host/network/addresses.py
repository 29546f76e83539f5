"""Which addresses an allowed name may lead to, for the HTTP broker and the gates alike."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import anyio

Resolver = Callable[[str, int], Awaitable[list[str]]]

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Counted as global by some versions of Python: protocol ranges, tunnels, and Azure's host service.
_SPECIAL = [ip_network(n) for n in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2002::/16", "2001::/23")]
_MAX_ADDRESSES = 8
_PROXIED_LOOK_UP_SECONDS = 1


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


async def look_up(host: str, port: int) -> list[str]:
    return [answer[4][0] for answer in await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


async def look_up_behind_proxy(resolve: Resolver, host: str, port: int) -> list[str]:
    """Nothing if the look-up fails or is slow: where all goes through a proxy, there may be no name server."""
    with anyio.move_on_after(_PROXIED_LOOK_UP_SECONDS), suppress(OSError):
        return await resolve(host, port)
    return []


async def permitted(
    answers: list[str], holds: Callable[[str], bool], ask: Callable[[str], Awaitable[object]]
) -> list[str]:
    """Those of a name's addresses that may be used, so that it cannot lead into the user's own network.

    One that is not public must be allowed as an address too. With none left, `ask` gets one, and raises for a no.
    """
    found = list(dict.fromkeys(map(ip_address, answers)))
    if not (allowed := [str(address) for address in found if is_public(address) or holds(str(address))]):
        allowed = [str(min(found, key=lambda address: address.version))]
        await ask(allowed[0])
    return allowed[:_MAX_ADDRESSES]
