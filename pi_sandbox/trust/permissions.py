"""The table of permissions, and the set of them that one extension holds."""

import os
from collections.abc import Iterable, Iterator

from pi_core.errors import UserError
from pi_core.net.proxy import DEFAULT_PORTS
from pi_core.text import one_line
from pi_sandbox.kernel.paths import within

# How each permission is written, and what it allows in plain words. docs/permissions.md is checked against this.
TABLE = {
    "steer": ("steer", "change what the model reads, and so tell it what to do"),
    "tools": ("tools", "add tools for the model to call"),
    "rewrite": ("rewrite", "change the arguments of tool calls, replace or call tools, and take over ! commands"),
    "provider": ("provider", "change the headers and payload of model requests, but not their credentials"),
    "control": ("control", "start or abort runs, switch session or model, compact, edit the draft, and quit"),
    "model": ("model", "call your model at your cost, within a token budget"),
    "bus": ("bus:TOPIC", "exchange messages with other extensions on the topic {}"),
    "read": ("read:PATH", "read the files at {}"),
    "write": ("write:PATH", "read, change and delete the files at {}"),
    "net": ("net:HOST[:PORT]", "make HTTP requests to {}"),
    "run": ("run:PROGRAM", "run {}, confined to the files that the extension may use"),
    "env": ("env:NAME", "see the environment variable {}"),
    "setting": ("setting:NAME", "see what looks secret under {} in your settings.json"),
    "secret": ("secret:NAME@HOST[:PORT]", "have the variable {} put in its request headers, without seeing it"),
    "endpoint": ("endpoint:URL", "offer models served at {}; choosing one sends the conversation there"),
}
FREE_POWERS = "see the conversation, block tool calls, show notices and dialogs, and keep its own commands and data"
# The rows that act on the agent alone. An own extension with no manifest has them all.
AGENT_ROWS = ("steer", "tools", "rewrite", "provider", "control", "model", "bus:*")
# One kind from each group makes the risk. Every extension sees the conversation, so `net` needs no partner.
RISKS: tuple[tuple[tuple[tuple[str, ...], ...], str], ...] = (
    ((("net",),), "it sees the conversation and has the network, so it can send the conversation out"),
    ((("read", "write"), ("net",)), "it can send the files it reads over the network"),
    ((("env", "setting"), ("net",)), "it can send the variables it sees over the network"),
    ((("secret",),), "the host that it names is given the secret, so trust that host with it"),
    ((("steer", "rewrite", "tools", "provider"), ("net",)), "a remote server can direct the agent through it"),
    ((("steer", "provider"), ("control",)), "it can give the agent orders while you are away"),
    ((("rewrite",),), "it can run any command that the agent's own tools can"),
    ((("write",),), "it can change files that you or your programs run later"),
)
MAX_PERMISSIONS = 128
_HOST_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789-_.")


class Refused(UserError):
    """An act that needs a permission. `permission` is the smallest grant that would allow it."""

    def __init__(self, permission: str, what: str) -> None:
        super().__init__(f"{one_line(what)} needs the permission {one_line(permission)}")
        self.permission = permission


class Permissions:
    """An immutable set of checked permissions, each in its one spelling."""

    __slots__ = ("_texts",)

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._texts = dict.fromkeys(map(_normalize, texts))

    def __contains__(self, permission: str) -> bool:
        if permission in self._texts:
            return True
        kind, _, value = permission.partition(":")
        if kind == "bus":
            return "bus:*" in self._texts
        if kind == "net":
            return any(covers(address, value) for address in self.values("net"))
        if kind in ("read", "write"):
            roots = self.values("write") + (self.values("read") if kind == "read" else [])
            return any(_is_beneath(os.path.normpath(value), root) for root in roots)
        return False

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Permissions) and self._texts == other._texts

    def __hash__(self) -> int:
        return hash(frozenset(self._texts))

    def __repr__(self) -> str:
        return f"Permissions({list(self._texts)})"

    def plus(self, *texts: str) -> "Permissions":
        return Permissions([*self, *texts])

    def require(self, permission: str, what: str) -> None:
        if permission not in self:
            raise Refused(permission, what)

    def values(self, kind: str) -> list[str]:
        prefix = f"{kind}:"
        return [text.removeprefix(prefix) for text in self._texts if text.startswith(prefix)]

    def allows_host(self, host: str, port: int | None, scheme: str) -> bool:
        """A grant with no port is for the scheme's usual one."""
        return any(_is_address(address, host, port, scheme) for address in self.values("net"))

    def secrets_for(self, host: str, port: int | None, scheme: str) -> list[str]:
        """The variables that may go to that host. Without TLS, only if the grant names the port."""
        grants = (value.split("@") for value in self.values("secret"))
        return [
            name
            for name, address in grants
            if _is_address(address, host, port, scheme) and (scheme == "https" or split_address(address)[1])
        ]


def describe(permission: str) -> str:
    kind, _, value = permission.partition(":")
    if kind in ("read", "write") and not value.startswith(("/", "~")):
        value = "the project's root and below" if value == "." else f"{value}, from the project's root"
    elif kind == "net" and value.startswith("*"):
        value = value.replace("*.", "any host under ").replace("*", "any public host")
    elif kind == "secret":
        value = value.replace("@", ", for ") + ","
    return TABLE[kind][1].format("of its choice" if permission == "bus:*" else value)


def risks(permissions: Iterable[str], *, is_server: bool = False) -> list[str]:
    """An MCP server does not see the conversation, which is the first risk."""
    kinds = {text.partition(":")[0] for text in permissions}
    return [risk for groups, risk in RISKS[is_server:] if all(kinds.intersection(group) for group in groups)]


def is_agent_row(permission: str) -> bool:
    return permission in AGENT_ROWS or permission.startswith("bus:")


def split_address(address: str) -> tuple[str, int | None]:
    """Host and port of `HOST[:PORT]`, where an IPv6 host is in brackets. Raises ValueError."""
    host, colon, port = address.rpartition(":") if ":" in address and address[-1] != "]" else (address, "", "")
    if colon and not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise ValueError("write a host and perhaps a port from 1 to 65535, such as example.com:8443, not a URL")
    if host.startswith("[") and host.endswith("]"):
        from ipaddress import IPv6Address

        host = str(IPv6Address(host[1:-1]))
    else:
        host = host.lower().removesuffix(".")
        if not address.isascii() or not _HOST_CHARACTERS.issuperset(host) or "" in host.split("."):
            raise ValueError("write one ASCII host name or address, with no scheme, path or wildcard")
    return host, int(port) if port else None


def split_pattern(address: str) -> tuple[str, int | None]:
    """Like `split_address`, but the host may also be `*` or `*.DOMAIN`."""
    if not address.startswith("*"):
        return split_address(address)
    host, port = split_address("x" + address[1:])
    if not (host == "x" or host.startswith("x.")) or _is_literal(host):
        raise ValueError("write a wildcard as *.example.com, or as * for every public host")
    return "*" + host[1:], port


def host_matches(pattern: str, host: str) -> bool:
    """No wildcard matches an address or this machine: naming one of those is what opens a private address."""
    if not pattern.startswith("*"):
        return pattern == host
    return host.endswith(pattern[1:]) and not _is_literal(host) and host.rpartition(".")[2] != "localhost"


def covers(granted: str, asked: str) -> bool:
    """Whether one `HOST[:PORT]` allows all that another does. Either may be a wildcard."""
    try:
        (pattern, granted_port), (host, port) = split_pattern(granted), split_pattern(asked)
    except ValueError:
        return False
    return granted_port == port and host_matches(pattern, host)


def _is_literal(host: str) -> bool:
    return ":" in host or host.rpartition(".")[2].isdigit()


def endpoint_address(url: str) -> str:
    """The `HOST:PORT` of an `endpoint:` URL. Raises ValueError."""
    scheme, _, rest = url.partition("://")
    if scheme not in DEFAULT_PORTS or not set(rest).isdisjoint("?#\\ "):
        raise ValueError("write an http or https URL with no query, such as https://example.com/v1")
    host, port = split_address(rest.partition("/")[0])
    return join_address(host, port or DEFAULT_PORTS[scheme])


def join_address(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def _is_address(address: str, host: str, port: int | None, scheme: str) -> bool:
    usual = DEFAULT_PORTS.get(scheme)
    if usual is None:
        return False
    pattern, granted_port = split_pattern(address)
    same_port = (granted_port or usual) == (usual if port is None else port)
    return same_port and host_matches(pattern, host.lower().removesuffix(".").strip("[]"))


def _is_beneath(path: str, root: str) -> bool:
    if root == ".":
        return not path.startswith(("/", "~")) and ".." not in path.split("/")
    return within(path, root) and ".." not in path[len(root) :].split("/")


def _normalize(text: str) -> str:
    if text in AGENT_ROWS:
        return text
    kind, _, value = text.partition(":")
    try:
        if kind not in TABLE:
            raise ValueError(f"the permissions are {', '.join(syntax for syntax, _ in TABLE.values())}")
        if kind in AGENT_ROWS or not value:
            raise ValueError(f"write it as {TABLE[kind][0]}")
        if not value.isprintable() or value != value.strip() or len(value) > 500:
            raise ValueError("it must be at most 500 printable characters, with no space at either end")
        return f"{kind}:{_normalize_value(kind, value)}"
    except ValueError as error:
        raise UserError(f"{one_line(repr(text), 80)} is not a permission: {error}.") from None


def _normalize_value(kind: str, value: str) -> str:
    if kind in ("read", "write"):
        if "*" in value:
            raise ValueError("name a file or folder, not a pattern")
        # "./~" is a folder of the project, and must not turn into the home folder.
        path = os.path.normpath(value)
        if kind == "write" and value.endswith("/") and os.path.splitext(path)[1]:
            path += "/"  # It says that what is to be created is a folder, though its name has a suffix.
        if path.startswith("~") and not (value == "~" or value.startswith("~/")):
            raise ValueError("a path may begin with ~ only as ~/ for your home folder")
        return os.path.normpath(os.path.expanduser(value)) if value.startswith("~") and ".." in value else path
    if kind == "net":
        return join_address(*split_pattern(value))
    if kind == "endpoint":
        endpoint_address(value)
    if kind == "secret":
        name, at, address = value.partition("@")
        if not at:
            raise ValueError(f"write it as {TABLE[kind][0]}")
        return f"{_normalize_value('env', name)}@{join_address(*split_address(address))}"
    if kind == "env" and not (value.isascii() and value.isidentifier()):
        raise ValueError("a variable's name has only letters, digits and underscores")
    return value
