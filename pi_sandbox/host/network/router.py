"""Decides a gate's requests to connect and to listen. No name is looked up before it is allowed."""

import errno
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.net.proxy import DEFAULT_PORTS, Proxy, configured_proxy, proxy_for
from pi_sandbox.host.gate_owner import GateOwner
from pi_sandbox.host.network import addresses
from pi_sandbox.host.network.outside import Outside
from pi_sandbox.trust.permissions import join_address, split_address
from pi_sandbox.wire.gate import Connect, ConnectUnix, Listen, Listening, Question, Refusal, Route, RouteRequest

# Libraries try these unasked, and do without them. They can be allowed, but nobody is asked or told.
_TRIED_UNASKED = re.compile(
    r"(/var)?/run/(nscd|dbus|avahi-daemon|systemd/(resolve|userdb|journal|io\.systemd\.\w+)|user/\d+/(bus|pulse|at-spi))"
    r"(/.*)?|/var/lib/sss/pipes/.*|/dev/log"
)
_AUTHORITIES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")
_LOCALHOST = ("127.0.0.1", "::1")
# The jail's own listener may close at any time, and another program take its port.
_BRIEFLY = 0.25

Listeners = Callable[[], Awaitable[list[Listening]]]


class _Refused(Exception):
    """The owner has said no, and has told whoever should know."""


class Router:
    def __init__(self, outside: Outside, run: Callable[[], object]) -> None:
        self._outside, self._run = outside, run
        self._resolve = outside.resolve or addresses.look_up
        # With the run for which they were worked out.
        self._reserved: tuple[object, dict[int | None, str]] = None, {}

    async def route(self, request: RouteRequest, owner: GateOwner, listeners: Listeners) -> Route:
        """`listeners` gives those of all the owner's gates."""
        try:
            if isinstance(request, Listen):
                return self._listen(request.port, owner)
            if isinstance(request, ConnectUnix):
                return await _connect_unix(request, owner, listeners)
            return await self._connect(request, owner, listeners)
        except _Refused:
            return Route(error=errno.EACCES)

    def _listen(self, port: int, owner: GateOwner) -> Route:
        if self._reserved[0] != self._run():
            self._reserved = self._run(), self._reserved_ports()
        if why := self._reserved[1].get(port):
            owner.refusal(Refusal("network", f"listening on port {port}", why))
            raise _Refused
        return Route()

    def _reserved_ports(self) -> dict[int | None, str]:
        why = "a model provider is set up there, and its key and the conversation would go to the listener"
        ports = dict.fromkeys(map(_local_port, self._outside.provider_urls()), why)
        why = "an MCP server is set up there, and its token and calls would go to the listener"
        ports |= dict.fromkeys(map(_local_port, self._outside.server_urls()), why)
        for scheme in ("http", "https"):
            with suppress(UserError):
                # A company's proxy often has a port, such as 8080, that a development server wants too.
                if (proxy := configured_proxy(scheme, self._outside.environ)) and _is_local(proxy.host):
                    ports[proxy.port] = "your proxy is set up there, and the listener would take its place"
        return ports

    async def _connect(self, request: Connect, owner: GateOwner, listeners: Listeners) -> Route:
        try:
            host, port = split_address(str(request))[0], request.port
        except ValueError:
            return Route(error=errno.EINVAL)
        address = addresses.literal(host)
        if request.is_address and not address:  # Such as 127.1, which the C library would take for one.
            return Route(error=errno.EINVAL)
        if _is_local(host):
            candidates = [host] if address and address.is_loopback else list(_LOCALHOST)
            return await _connect_locally(candidates, port, owner, listeners)
        await _require(owner, host, port)
        try:
            authorities = [path for name in _AUTHORITIES if (path := self._outside.environ.get(name))]
            return replace(await self._find(host, port, owner), authorities=authorities)
        except (OSError, UnicodeError, UserError) as error:
            owner.refusal(Refusal("unreachable", str(request), getattr(error, "strerror", None) or str(error)))
            return Route(error=errno.EHOSTUNREACH, seconds=1)

    async def _find(self, host: str, port: int, owner: GateOwner) -> Route:
        proxy = proxy_for("http" if port == DEFAULT_PORTS["http"] else "https", host, port, self._outside.environ)
        if addresses.literal(host):
            return await self._through(proxy) if proxy else Route(addresses=[host], port=port)
        if proxy:
            found = await addresses.look_up_behind_proxy(self._resolve, host, port)
        elif not (found := await self._resolve(host, port)):
            raise UserError("the name has no address")
        if found:
            ask = partial(_require, owner, port=port, reason=f"{host} leads to this address, which is not public")
            found = await addresses.permitted(found, lambda address: _holds(owner, address, port), ask)
        return await self._through(proxy) if proxy else Route(addresses=found, port=port)

    async def _through(self, proxy: Proxy) -> Route:
        if proxy.scheme != "http":
            raise UserError(f"commands cannot use a proxy that is itself reached by https ({proxy!r})")
        found = [proxy.host] if addresses.literal(proxy.host) else await self._resolve(proxy.host, proxy.port)
        login = proxy.login and f"Proxy-Authorization: {proxy.authorization}\r\n".encode()
        return Route(addresses=found, port=proxy.port, proxy=repr(proxy), proxy_fields=login or b"")


async def _connect_locally(candidates: list[str], port: int, owner: GateOwner, listeners: Listeners) -> Route:
    if not _holds(owner, candidates[0], port):
        own = await listeners()
        if served := [address for address in candidates if any(one.serves(address, port) for one in own)]:
            return Route(addresses=served, port=port, seconds=_BRIEFLY)
        await _require(owner, candidates[0], port)
    return Route(addresses=candidates, port=port)


async def _connect_unix(request: ConnectUnix, owner: GateOwner, listeners: Listeners) -> Route:
    path = request.path
    if owner.holds(f"socket:{path}"):
        return Route()
    if _TRIED_UNASKED.fullmatch(path):
        return Route(error=errno.ENOENT)
    if any(one.file == request.file for one in await listeners()):
        return Route(seconds=_BRIEFLY)
    if not await owner.question(Question("socket", path)):
        raise _Refused
    return Route()


def _is_local(host: str) -> bool:
    address = addresses.literal(host)
    return host.rpartition(".")[2] == "localhost" or host == "0.0.0.0" or bool(address and address.is_loopback)


def _spellings(host: str, port: int) -> list[str]:
    """The allowances that each cover it, the usual one first. One with no port is for the web's two."""
    hosts = ("localhost", host) if host in _LOCALHOST else (host,)
    ports = (None, port) if port in DEFAULT_PORTS.values() else (port,)
    return [join_address(one, number) for one in hosts for number in ports]


def _holds(owner: GateOwner, host: str, port: int) -> bool:
    return any(owner.holds(f"net:{spelling}") for spelling in _spellings(host, port))


async def _require(owner: GateOwner, host: str, port: int, reason: str = "") -> None:
    if not (_holds(owner, host, port) or await owner.question(Question("net", _spellings(host, port)[0], reason))):
        raise _Refused


def _local_port(url: str) -> int | None:
    """The port of a URL that may lead to this machine. No name is looked up for it: any with a port of its own may."""
    with suppress(ValueError):
        parts = urlsplit(url)
        address = addresses.literal(parts.hostname or "")
        if address and not (address.is_loopback or address.is_unspecified):
            return None
        return parts.port or (DEFAULT_PORTS.get(parts.scheme) if address or parts.hostname == "localhost" else None)
    return None
