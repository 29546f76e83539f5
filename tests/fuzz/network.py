"""Targets for what a confined command sends its gate: look-ups, openings, proxy requests and socket addresses."""

import re
import socket
import ssl
import struct
from contextlib import suppress
from functools import cache

import h11

from fuzz.values import Source
from pi_sandbox.gate.network import addresses, peek
from pi_sandbox.gate.network.names import Names

QUERY = struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + b"\4Site\4test\0\0\1\0\1"
REQUESTS = [
    b"GET / HTTP/1.1\r\nAccept: */*\r\nHost: other.test:80\r\n\r\n",
    b"POST http://site.test:81/a?b HTTP/1.1\r\nHost: site.test\r\nContent-Length: 1\r\nProxy-Connection: on\r\n\r\n",
    b"CONNECT [::1]:22 HTTP/1.1\r\nHost: site.test\r\n\r\n",
]


@cache
def hello(name):
    sent = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def in_records(opening, size):
    pieces = [opening[at : at + size] for at in range(5, len(opening), size)]
    return b"".join(opening[:3] + len(piece).to_bytes(2) + piece for piece in pieces)


def look_up(data):
    names, query = Names(), Source(data).damaged(QUERY)
    answer = names.answer(query)
    assert answer.startswith(query[:2])
    assert 12 <= len(answer) <= 12 + 259 + 16
    if answer[7]:
        assert answer[-4] == 127
        name = names.name_at(socket.inet_ntoa(answer[-4:])) or "localhost"
        assert re.fullmatch(r"[a-z0-9_.-]{1,253}", name)
        return name


def _site_for_a_server(opening):
    """What OpenSSL or h11 takes it to name."""
    seen = []
    if opening.startswith(b"\x16"):
        context, received = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
        context.sni_callback = lambda _, name, __: seen.append(name)
        received.write(opening)
        with suppress(ssl.SSLError):
            context.wrap_bio(received, ssl.MemoryBIO(), server_side=True).do_handshake()
    elif opening:
        (server := h11.Connection(h11.SERVER)).receive_data(opening)
        with suppress(h11.RemoteProtocolError):
            seen += [
                value.decode("latin-1")
                for name, value in getattr(server.next_event(), "headers", ())
                if name == b"host"
            ]
    return next((name.partition(":")[0].lower().removesuffix(".") for name in seen if name), None)


def opening(data):
    """Whatever is let through, in whatever pieces, names no other site to a server."""
    source = Source(data)
    sent = source.pick([hello("other.test"), in_records(hello("other.test"), 100), hello("site.test"), *REQUESTS])
    rest, passed, check = source.damaged(sent), b"", peek.Peek("site.test")
    with suppress(ValueError):
        while rest:
            size = len(rest) if check.is_done else 1 + source.below(300)
            if not check.is_done:
                check.check(rest[:size])
            passed, rest = passed + rest[:size], rest[size:]
    assert _site_for_a_server(passed) in (None, "site.test")
    return passed


def proxy_request(data):
    source = Source(data)
    with suppress(ValueError):
        request = peek.proxy_request(source.damaged(source.pick(REQUESTS[1:])).partition(b"\r\n\r\n")[0])
        assert re.fullmatch(r"[a-z0-9_.:-]*", request.host)
        head = request.proxy_line + request.fields
        assert not re.search(rb"\r(?!\n)|(?<!\r)\n|\r\n\r\n.", head, re.DOTALL)
        return request


def address(data):
    source = Source(data)
    family = source.pick([socket.AF_INET, socket.AF_INET6, socket.AF_UNIX])
    written = struct.pack("H", family) + source.take(source.below(128))
    with suppress(OSError):
        if family == socket.AF_UNIX:
            return addresses.unix(written)
        found = addresses.internet(family, written)
        assert socket.inet_pton(family, found.for_family(family)[0]) in written
