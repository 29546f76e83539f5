"""Which site the first bytes of a connection name, and what a request to the gate's proxy asks for. No I/O.

Servers share addresses, so a connection to an allowed name could ask for another site. Each function raises
ValueError for what it cannot vouch for.
"""

import re
from typing import NamedTuple

MAX_BYTES = 1 << 16
_MAX_PIECES = 1024
_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME = 22, 1, 0
_MAX_RECORDS = 64
# A record of any kind, since a server may pass over others and then obey a hello.
_TLS_RECORD = re.compile(rb"\x16|[\x14-\x18]\x03")
# Servers forgive blank lines before a request, and any kind of space within its first line.
_METHOD = re.compile(rb"\s*+[\w!#$%&'*+.^`|~-]*+(?:[ \t\v\f]|\Z)")
_VERSION = re.compile(rb"(?i)\sHTTP/\d")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_URL = re.compile(rb"(?i)([a-z][a-z0-9+.-]{0,31})://([^/?#]*)(.*)")
_AUTHORITY = re.compile(rb"(?:([\w.-]{1,254})|\[([0-9A-Fa-f:.]{2,45})\])(?::(\d{0,5}))?")
_REQUEST_LINE = re.compile(rb"([A-Z-]{1,32}) ([!-~\x80-\xff]+) (HTTP/1\.[01])")
_FIELD = re.compile(rb"([\w!#$%&'*+.^`|~-]+):([^\0\r\n]*)")
_PORTS = {b"http": 80, b"ws": 80, b"https": 443}
_FOR_THE_PROXY = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
# TRACE would have the user's proxy send its password back.
_PLAIN_METHODS = (b"GET", b"HEAD", b"POST", b"PUT", b"PATCH", b"DELETE")


class Peek:
    """Is shown each piece before it is sent on. A server cannot act before the piece that completes the opening."""

    def __init__(self, host: str) -> None:
        self._host, self._seen, self._pieces = host, b"", 0
        self.is_done = False

    def check(self, piece: bytes) -> None:
        self._seen, self._pieces = self._seen + piece, self._pieces + 1
        sites = sites_named(self._seen)
        if sites is None and (len(self._seen) > MAX_BYTES or self._pieces > _MAX_PIECES):
            raise ValueError("its opening is too long to check")
        for site in sites or ():
            if site != self._host:
                raise ValueError(f"it asked that server for another site, {site}")
        self.is_done = sites is not None


def sites_named(data: bytes) -> list[str] | None:
    """None while more is needed. Other protocols than TLS and HTTP name none."""
    if _TLS_RECORD.match(data + b"\x03"):
        return _tls_sites(data) if len(data) > 1 else None
    return _http_sites(data)


def _tls_sites(data: bytes) -> list[str] | None:
    """See RFC 8446, 4.1.2 and 5.1. The hello may be spread over several records."""
    message, at = b"", 0
    for _ in range(_MAX_RECORDS):
        end = at + 5 + int.from_bytes(data[at + 3 : at + 5])
        if len(data) > at and data[at] != _HANDSHAKE:
            break
        message += data[at + 5 : end]
        if len(message) >= 4 + int.from_bytes(message[1:4]):
            return _hello_sites(message)
        if len(data) <= (at := end):
            return None
    raise ValueError("its TLS hello is malformed")


def _hello_sites(message: bytes) -> list[str]:
    if message[0] != _CLIENT_HELLO:
        raise ValueError("its TLS hello is malformed")
    rest = _vector(message[1:], 3)[0][34:]  # past the version and the random bytes
    for width in (1, 2, 1):  # the session, the ciphers and the compressions
        rest = _vector(rest, width)[1]
    sites, extensions = [], _vector(rest, 2)[0] if rest else b""
    while extensions:
        kind, (body, extensions) = int.from_bytes(extensions[:2]), _vector(extensions[2:], 2)
        names = _vector(body, 2)[0] if kind == _SERVER_NAME else b""
        while names:
            name, names = _vector(names[1:], 2)
            sites.append(authority(name)[0])
    return sites


def _vector(data: bytes, width: int) -> tuple[bytes, bytes]:
    """What a length of `width` bytes introduces, and what follows it."""
    if len(data) < (end := width + int.from_bytes(data[:width])):
        raise ValueError("its TLS hello is malformed")
    return data[width:end], data[end:]


def _http_sites(data: bytes) -> list[str] | None:
    if not _METHOD.match(data):
        return []
    first, line_end, _ = (data := data.lstrip()).partition(b"\n")
    if not line_end:
        return None
    named = [url[2] for word in first.split()[1:2] if (url := _URL.match(word))]
    if _VERSION.search(first):
        if not (end := _END_OF_HEAD.search(data)):
            return None
        head = data[: end.start()]
        if re.search(rb"\n[ \t]", head):
            raise ValueError("its HTTP headers are folded")
        named += re.findall(rb"(?i)[\r\n]host[ \t]*:([^\r\n]*)", head)
        named += first.split()[1:2] if first.upper().startswith(b"CONNECT") else []
    return [authority(name.strip())[0] for name in named]


def authority(text: bytes) -> tuple[str, int | None]:
    if not (found := _AUTHORITY.fullmatch(text)):
        raise ValueError(f"it names no plain host, but {text[:100].decode(errors='replace')!a}")
    return (found[1] or found[2]).decode().lower().removesuffix("."), int(found[3]) if found[3] else None


class ProxyRequest(NamedTuple):
    host: str
    port: int
    # Empty for CONNECT, as are the others.
    scheme: bytes = b""
    # The first line for the server, and for another proxy.
    line: bytes = b""
    proxy_line: bytes = b""
    # The rest of the head. It closes the connection, since the next request might be for another host.
    fields: bytes = b""
    # The body's size, if the request is so plain that its end is certain.
    size: int | None = None


def proxy_request(head: bytes) -> ProxyRequest:
    """`head` is what comes before the blank line."""
    first, *lines = head.split(b"\r\n")
    fields = [(found[1].lower(), found[2].strip(), line) for line in lines if (found := _FIELD.fullmatch(line))]
    if not (request := _REQUEST_LINE.fullmatch(first)) or len(fields) != len(lines):
        raise ValueError("it is not an HTTP request")
    method, target, version = request.groups()
    if method == b"CONNECT":
        host, port = authority(target)
        return ProxyRequest(host, port or 443)
    if not (url := _URL.fullmatch(target)) or (scheme := url[1].lower()) not in _PORTS:
        raise ValueError("it names no http or https URL")
    host, port = authority(url[2])
    path = url[3] if url[3].startswith(b"/") else b"/" + url[3]
    names = [name for name, _, _ in fields]
    kept = [line for name, _, line in fields if name not in _FOR_THE_PROXY]
    kept.append(b"Connection: upgrade" if b"upgrade" in names else b"Connection: close")
    sizes = [value for name, value, _ in fields if name == b"content-length"] or [b"0"]
    is_plain = method in _PLAIN_METHODS and not {b"upgrade", b"transfer-encoding", b"expect"}.intersection(names)
    return ProxyRequest(
        host,
        port or _PORTS[scheme],
        scheme,
        b"%s %s %s\r\n" % (method, path, version),
        b"%s %s://%s%s %s\r\n" % (method, scheme, url[2], path, version),
        b"\r\n".join([*kept, b"", b""]),
        int(sizes[0]) if is_plain and re.fullmatch(rb"\d{1,15}", b",".join(sizes)) else None,
    )
