"""Which proxy, if any, the user wants between this machine and a host."""

import re
from base64 import b64encode
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from pi_core.errors import UserError

DEFAULT_PORTS = {"http": 80, "https": 443}
# The variables that can name a proxy for each scheme. The first that is set counts, in lower case before upper.
_VARIABLES = {"http": ("http_proxy", "all_proxy"), "https": ("https_proxy", "all_proxy", "http_proxy")}


class Proxy(NamedTuple):
    # How the proxy itself is spoken to: "http" or "https".
    scheme: str
    host: str
    port: int
    # The user name and password, for Basic authentication.
    login: tuple[str, str] | None

    @property
    def authorization(self) -> str:
        """The value of Proxy-Authorization, or empty with no login."""
        return f"Basic {b64encode(':'.join(self.login).encode()).decode()}" if self.login else ""

    def __repr__(self) -> str:
        """Its URL, without the password."""
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


def with_proxy_setting(environ: Mapping[str, str], http_proxy: str | None) -> dict[str, str]:
    """The environment with the `httpProxy` setting in the place of the variables that are not set."""
    address = (http_proxy or "").strip()
    unset = [name for name in ("http_proxy", "https_proxy") if address and not _value(environ, name)]
    return {**environ, **{name.upper(): address for name in unset}}


def proxy_for(scheme: str, host: str, port: int | None, environ: Mapping[str, str]) -> Proxy | None:
    """None means a direct connection. Looks up no name. Raises UserError if the proxy's address cannot be used."""
    host = host.lower().strip("[]").removesuffix(".")
    exempt = ["localhost", "127.0.0.1", "::1", *re.split(r"[,\s]+", _value(environ, "no_proxy").lower())]
    if any(_covers(entry, host, port or DEFAULT_PORTS[scheme]) for entry in exempt if entry):
        return None
    return configured_proxy(scheme, environ)


def configured_proxy(scheme: str, environ: Mapping[str, str]) -> Proxy | None:
    """For the hosts that are not exempt. Raises UserError."""
    variable = next((name for name in _VARIABLES[scheme] if _value(environ, name)), None)
    return _parse(_value(environ, variable), variable.upper()) if variable else None


def _value(environ: Mapping[str, str], name: str) -> str:
    return (environ.get(name) or environ.get(name.upper(), "")).strip()


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY exempts the host."""
    if found := re.fullmatch(r"(\[.*\]|[^:]*):(\d{1,5})", entry):
        return int(found[2]) == port and _covers(found[1], host, port)
    if entry == "*":
        return True
    import ipaddress

    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = entry.removeprefix("*").strip(".")
        return host.endswith(f".{domain}") or (host == domain and not entry.startswith("*"))
    try:
        return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False


def _parse(address: str, variable: str) -> Proxy:
    """No message quotes the address, which may hold a password."""
    where = f"{variable} or the httpProxy setting"
    try:
        parts = urlsplit(address if "://" in address else f"http://{address}")
        host, port = parts.hostname, parts.port
        if not host or not host.isascii() or "@" in parts.path + parts.query + parts.fragment:
            raise ValueError
    except ValueError:
        raise UserError(
            f"The proxy in {where} is not of the form http://USER:PASSWORD@HOST:PORT. "
            "In a password, write # as %23, / as %2F and ? as %3F."
        ) from None
    if parts.scheme not in DEFAULT_PORTS:
        raise UserError(f"The proxy in {where} is not an HTTP proxy, the only kind supported. Name one that is.")
    login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    return Proxy(parts.scheme, host, port or DEFAULT_PORTS[parts.scheme], login)
