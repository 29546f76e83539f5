"""Finds where to sign in: from the server's challenge, its metadata (RFC 9728), and its authority's (RFC 8414)."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.host.mcp.oauth.web import Web
from pi_sandbox.packages.servers import Server


class Resource(Struct):
    resource: str
    authorization_servers: list[str] | None = None
    scopes_supported: list[str] | None = None


class Authority(Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    registration_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    authorization_response_iss_parameter_supported: bool | None = None


class Discovery(NamedTuple):
    resource: Resource
    authority: Authority


def parse_challenge(header: str) -> dict[str, str]:
    """The parameters of a WWW-Authenticate header."""
    found = re.findall(r'(?<![\w-])([\w-]+)=(?:"([^"]*)"|([^\s,]*))', header[:8000])
    return {name.lower(): quoted or bare for name, quoted, bare in reversed(found)}


async def discover(server: Server, challenge: dict[str, str], web: Web) -> Discovery:
    """Raises UserError."""
    resource = await _resource(server.url, challenge.get("resource_metadata"), web)
    if url := server.oauth.auth_server_metadata_url:
        authority = await web.get(url, Authority)
    elif resource and resource.authorization_servers:
        authority = await _authority(resource.authorization_servers[0], web)
    else:
        # MCP 2025-03-26: the server is its own authority, with the usual paths if it describes none.
        origin = _origin(server.url)
        usual = Authority(origin, f"{origin}/authorize", f"{origin}/token", f"{origin}/register")
        authority = await _authority(origin, web) or usual
    if not authority:
        raise UserError("Its authorization server does not describe itself. Set oauth.authServerMetadataUrl.")
    if "S256" not in (authority.code_challenge_methods_supported or ["S256"]):
        raise UserError("Its authorization server does not support PKCE, without which signing in is not safe.")
    for endpoint in (authority.authorization_endpoint, authority.token_endpoint):
        web.check(endpoint)
    return Discovery(resource or Resource(server.url.partition("#")[0]), authority)


async def _resource(url: str, named: str | None, web: Web) -> Resource | None:
    usual = f"{_origin(url)}/.well-known/oauth-protected-resource"
    for address in dict.fromkeys([named] if named else [usual + _path(url), usual]):
        if found := await web.get(address, Resource):
            # Or a server could collect a token that was issued for another.
            if _origin(found.resource) != _origin(url) or not f"{_path(url)}/".startswith(f"{_path(found.resource)}/"):
                raise UserError(f"It asks for a token for another server, {one_line(found.resource)}. Check its URL.")
            return found
    return None


async def _authority(issuer: str, web: Web) -> Authority | None:
    web.check(issuer)
    origin, path = _origin(issuer), _path(issuer)
    addresses = [
        f"{origin}/.well-known/{name}{path}" for name in ("oauth-authorization-server", "openid-configuration")
    ]
    for address in dict.fromkeys([*addresses, f"{origin}{path}/.well-known/openid-configuration"]):
        if found := await web.get(address, Authority):
            # Only the origin is compared, since servers with several tenants often give one issuer for them all.
            if _origin(found.issuer) != origin:
                raise UserError(
                    f"Its authorization server {one_line(issuer)} claims to be {one_line(found.issuer)}."
                    " If that is right, set oauth.authServerMetadataUrl."
                )
            return found
    return None


def _origin(url: str) -> str:
    found = re.match(r"\w+://[^/?#]*", url)
    return re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", found[0].lower()) if found else ""


def _path(url: str) -> str:
    return urlsplit(url).path.rstrip("/")
