"""Turns an extension's request into the one that is sent, or refuses it. No I/O."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from pi_core.errors import UserError
from pi_core.net.pool import Origin, Request
from pi_core.net.proxy import DEFAULT_PORTS
from pi_core.providers.headers import FRAMING, REROUTING, canonical, is_valid
from pi_core.text import one_line
from pi_sandbox.host.brokers.http_addresses import authority
from pi_sandbox.host.brokers.http_secrets import Mask, fill, names_in
from pi_sandbox.host.brokers.streams import decode
from pi_sandbox.host.caller.need import Need
from pi_sandbox.host.network.addresses import literal
from pi_sandbox.trust.permissions import (
    Permissions,
    host_matches,
    join_address,
    split_address,
    split_pattern,
)
from pi_sandbox.wire.requests import HttpOpen

MAX_BODY_BYTES = 16 * 2**20
MAX_HEADER_BYTES = 64 * 1024
# CONNECT would be a raw socket, and TRACE asks for the headers back.
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


class Target(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str

    @property
    def authority(self) -> str:
        return authority(self.host, self.port, self.scheme)


class Checked(NamedTuple):
    request: Request
    mask: Mask
    summary: str


def needs(asked: HttpOpen, held: Permissions) -> Iterator[Need]:
    target = _target(asked.url)
    scheme, host, port, _ = target
    if not held.allows_host(host, port, scheme):
        yield Need(f"net:{target.authority}", f"A request to {target.authority}")
    for name in dict.fromkeys(name for header, value in asked.headers for name in names_in(header, value)):
        if need := _secret_need(name, target, held):
            yield need


def look_up_needs(name: str, held: Permissions) -> Iterator[Need]:
    """A grant for any port of a host covers looking it up."""
    host = host_name(name)
    if not any(host_matches(split_pattern(address)[0], host) for address in held.values("net")):
        yield Need(f"net:{join_address(host, None)}", f"Looking up {host}", lasting=True)


def host_name(name: str) -> str:
    try:
        return split_address(f"[{name}]" if ":" in name else name)[0]
    except ValueError:
        raise UserError(f"{one_line(name)} is not a host name.") from None


def check(
    asked: HttpOpen, permissions: Permissions, environ: Mapping[str, str], hidden: Collection[str] = ()
) -> Checked:
    """For a request whose `needs` are met."""
    target = _target(asked.url)
    scheme, host, port, path = target
    method = asked.method.upper()
    if method not in _METHODS:
        raise UserError(f"The HTTP method must be one of {', '.join(_METHODS)}.")
    used: list[str] = []

    def secret(name: str) -> str:
        used.append(name)
        return _secret(name, target, permissions, environ)

    # Every secret is masked, used here or not: a server can give back what an earlier request left with it.
    names = [grant.partition("@")[0] for grant in permissions.values("secret")]
    mask = Mask([*hidden, *(environ.get(name, "").strip() for name in names)])
    knows_secret = bool(hidden or permissions.secrets_for(host, port, scheme))
    # The size of a compressed echo tells how much of a guess was right.
    headers = [("host", target.authority), ("accept-encoding", "identity" if knows_secret else "gzip")]
    for name, value in _own_headers(asked.headers, target):
        if knows_secret and canonical(name).endswith("range"):
            raise UserError(f"A Range header cannot go to {host}, as a secret could be read back in pieces.")
        headers.append((name, fill(name, value, secret)))
    body = _body(asked.body)
    if body or method in ("POST", "PUT", "PATCH"):
        headers.append(("content-length", str(len(body))))
    # The query is left out, as it often holds a token.
    summary = f"{method} {scheme}://{target.authority}{one_line(path.partition('?')[0])}"
    summary += f" with {', '.join(dict.fromkeys(used))}" if used else ""
    return Checked(Request(method, Origin(scheme, host, port), path, headers, [body]), mask, summary)


def _target(url: str) -> Target:
    try:
        if not (url.isascii() and url.isprintable()) or " " in url:
            raise ValueError("percent-encode its spaces and characters outside ASCII")
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.netloc:
            raise ValueError("it must start with https:// or http:// and a host")
        if "@" in parts.netloc or "%" in parts.netloc:
            raise ValueError("its host cannot have a user, a password or a zone")
        # Parsed as grants are, so that the host checked is the host used.
        host, port = split_address(parts.netloc)
    except ValueError as error:
        raise UserError(f"The URL cannot be used: {one_line(str(error))}.") from None
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Target(parts.scheme, host, port or DEFAULT_PORTS[parts.scheme], path)


def _own_headers(headers: list[tuple[str, str]], target: Target) -> list[tuple[str, str]]:
    if sum(len(name) + len(value) for name, value in headers) > MAX_HEADER_BYTES:
        raise UserError(f"The request's headers are larger than {MAX_HEADER_BYTES >> 10} KB.")
    kept = []
    for name, value in headers:
        key = canonical(name)
        if not is_valid(name, value):
            raise UserError(f"The header {one_line(name)} has a name or value that HTTP does not allow.")
        names_method = key.startswith("x-") and "method" in key
        overrides = key.startswith((*REROUTING, "x-http-method", "x-method"))
        if overrides or (key == "host" and _target(f"{target.scheme}://{value}")[:3] != target[:3]):
            raise UserError(f"The header {name} could send the request elsewhere. Put the destination in the URL.")
        # Vendors' SDKs name their own functions in such headers. A server might still obey one, so it is left out.
        if key not in FRAMING and key != "accept-encoding" and not names_method:
            kept.append((name, value.strip()))
    return kept


def _secret_need(name: str, target: Target, held: Permissions) -> Need | None:
    scheme, host, port, _ = target
    address = literal(host)
    if scheme != "https" and not (address and address.is_loopback):
        raise UserError(f"The secret {name} is sent only over https, or to a loopback address such as 127.0.0.1.")
    if name in held.secrets_for(host, port, scheme):
        return None
    # Without TLS the grant always names the port. The server keeps what it is sent, so a yes lasts.
    return Need(f"secret:{name}@{authority(host, port, 'https')}", f"Sending {name} to {target.authority}", True)


def _secret(name: str, target: Target, held: Permissions, environ: Mapping[str, str]) -> str:
    if need := _secret_need(name, target, held):
        raise need.refusal()
    value = environ.get(name, "").strip()
    if not (value and value.isascii() and value.isprintable()):
        raise UserError(f"The variable {name} is not set to one line of ASCII. Export it, then start the agent again.")
    return value


def _body(encoded: str) -> bytes:
    if len(encoded) // 4 * 3 > MAX_BODY_BYTES + 2:
        raise UserError(f"The request's body is larger than {MAX_BODY_BYTES >> 20} MB.")
    return decode(encoded)
