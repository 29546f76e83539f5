"""The MCP servers in `mcp.json`, in Pi's format. Unknown keys are passed over, as other clients add their own."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.files import MEGABYTE, convert, read_json
from pi_core.text import one_line

NAME = r"[A-Za-z0-9_-]{1,48}"
LOOPBACK = ("localhost", "127.0.0.1", "::1")
Exposure = Literal["direct", "hidden", "deferred", "codemode", "codemode-deferred"]
_Word = Annotated[str, Meta(max_length=10_000, pattern=r"\A[^\x00]*\Z")]
_FEW = Meta(max_length=128)


class OAuth(Struct, frozen=True, rename="camel"):
    client_id: str | None = None
    client_secret: str | None = None
    callback_port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    callback_url: str | None = None
    scope: str | None = None
    client_name: str | None = None
    client_registration: Literal["auto", "dcr", "cimd"] = "auto"
    auth_server_metadata_url: str | None = None


class Server(Struct, frozen=True, rename="camel"):
    # Not from the entry, but its key.
    name: str = ""
    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    command: _Word = ""
    args: Annotated[list[_Word], _FEW] = []
    env: Annotated[dict[_Word, _Word], _FEW] = {}
    cwd: _Word = ""
    url: _Word = ""
    headers: Annotated[dict[_Word, _Word], _FEW] = {}
    oauth: OAuth = field(default_factory=OAuth)
    enabled: bool = True
    timeout: Annotated[float, Meta(gt=0)] = 60
    protocol: Literal["auto", "2026-07-28"] = "auto"
    exposure: Exposure = "codemode"
    tool_exposure: Annotated[dict[_Word, Exposure], Meta(max_length=1000)] = {}
    description: str = ""
    # A trusted project's choices for one of the user's servers. Never read from the entry.
    override: "Override | None" = None

    @property
    def identity(self) -> bytes:
        """All that decides what runs, or where data and secrets go."""
        parts = (self.command, self.args, self.env, self.cwd, self.url, self.headers, self.oauth)
        return msgspec.json.encode(parts, order="sorted")

    @property
    def templates(self) -> list[str]:
        """The values that may name a variable or a command."""
        return [*self.headers.values(), self.oauth.client_secret or ""] if self.url else list(self.env.values())

    @property
    def uses_oauth(self) -> bool:
        return bool(self.url) and "authorization" not in map(str.lower, self.headers)

    @property
    def is_enabled(self) -> bool:
        """A project cannot start what the user has turned off: its file is not pinned, and the model can write it."""
        return self.enabled and not (self.override and self.override.enabled is False)

    def exposure_of(self, tool: str) -> Exposure:
        """A project cannot bring back what the user has hidden."""
        own = _match(self.tool_exposure, tool) or self.exposure
        if own == "hidden" or not self.override:
            return own
        return _match(self.override.tool_exposure, tool) or self.override.exposure or own


class Override(Struct, frozen=True, rename="camel"):
    """A project's entry with no command or URL."""

    enabled: bool | None = None
    exposure: Exposure | None = None
    tool_exposure: Annotated[dict[_Word, Exposure], Meta(max_length=1000)] = {}


class _File(Struct, rename="camel"):
    mcp_servers: Annotated[dict[str, Any], _FEW] | None = None
    # Where VS Code has them.
    servers: Any = None


def read_entries(file: Path, project: Path | None) -> dict[str, Any]:
    """`project` is given for a project's file, which may not lead out of it. Raises UserError."""
    content = read_json(file, _File, root=project, limit=MEGABYTE)
    if content.mcp_servers is None and content.servers:
        raise UserError('its entries are under "servers". Rename that key to "mcpServers".')
    return content.mcp_servers or {}


def is_override(entry: Any) -> bool:
    return isinstance(entry, dict) and entry.keys().isdisjoint(("command", "url", "type"))


def parse_override(entry: Any) -> Override:
    return convert(entry, Override)


def parse(name: str, entry: Any) -> Server:
    """Raises UserError."""
    if not re.fullmatch(NAME, name):
        raise UserError("a server's name has up to 48 letters, digits, _ and -. Rename it.")
    if isinstance(entry, dict):
        entry = {key: value for key, value in entry.items() if key not in ("name", "override")}
    server: Server = replace(convert(entry, Server), name=name)
    if server.type == "sse":
        raise UserError("the old SSE transport is not supported. Most such servers also answer at /mcp; use that URL.")
    is_http = server.type != "stdio" if server.type else bool(server.url)
    if not (server.url if is_http else server.command) or (not server.type and server.url and server.command):
        raise UserError('give it either a "command" or a "url".')
    if not is_http:
        if bad := [key for key in server.env if not key or "=" in key]:
            raise UserError(f"{one_line(bad[0])!r} under env is not a variable's name. Correct it.")
        return replace(server, url="", headers={})
    _check_url(server.url, "url", secure=False)
    if "auth" in entry:
        raise UserError('"auth" is not supported: a model key goes only to its provider. Use an Authorization header.')
    if server.oauth.auth_server_metadata_url:
        _check_url(server.oauth.auth_server_metadata_url, "authServerMetadataUrl", secure=True)
    if (callback := server.oauth.callback_url) and not (
        _check_url(callback, "callbackUrl", secure=False) in LOOPBACK and callback.startswith("http://")
    ):
        raise UserError("callbackUrl must be an http URL on localhost, 127.0.0.1 or [::1]. Correct it.")
    return replace(server, command="", args=[], env={})


def expand_home(text: str, home: Path) -> str:
    return f"{home}{text[1:]}" if text == "~" or text.startswith("~/") else text


def working_folder(server: Server, home: Path, project: Path) -> str:
    return os.path.normpath(os.path.join(project, expand_home(server.cwd, home)))


def _check_url(url: str, key: str, *, secure: bool) -> str:
    """Gives its host."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        valid = False
    if not (valid and url.isascii() and url.isprintable() and " " not in url):
        raise UserError(f"{key} must be an http or https URL with no login in it, and in ASCII. Correct it.")
    if secure and parts.scheme != "https" and parts.hostname not in LOOPBACK:
        raise UserError(f"{key} must use https, unless it is on this machine. Correct it.")
    return parts.hostname or ""


def _match(exposures: dict[str, Exposure], tool: str) -> Exposure | None:
    """An exact name wins, and then the first pattern. Only * is special."""
    patterns = (value for key, value in exposures.items() if fnmatchcase(tool, re.sub(r"[?[]", r"[\g<0>]", key)))
    return exposures.get(tool) or next(patterns, None)
