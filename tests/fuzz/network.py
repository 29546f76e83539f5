"""Targets for what a confined command sends its gate, such as look-ups and openings, and for a server's response."""

import re
import socket
import ssl
import struct
from contextlib import suppress
from functools import cache

import h11

from fuzz.values import Source
from pi_core.net.incoming import Incoming
from pi_sandbox.gate.network import addresses, peek
from pi_sandbox.gate.network.names import Names

QUERY = struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + b"\4Site\4test\0\0\1\0\1"
REQUESTS = [
    b"GET / HTTP/1.1\r\nAccept: */*\r\nHost: other.test:80\r\n\r\n",
    b"POST http://site.test:81/a?b HTTP/1.1\r\nHost: site.test\r\nContent-Length: 1\r\nProxy-Connection: on\r\n\r\n",
    b"CONNECT [::1]:22 HTTP/1.1\r\nHost: site.test\r\n\r\n",
]
RESPONSES = [
    b"HTTP/1.1 100 Go on\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 5\r\nA: b\r\n\r\nhello",
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nhe\r\n3\r\nllo\r\n0\r\nA: b\r\n\r\n",
    b"HTTP/1.0 404 No\r\nConnection: close\r\n\r\nhello",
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


def _response_for_h11(sent):
    client, status, body = h11.Connection(h11.CLIENT), 0, b""
    client.send(h11.Request(method="GET", target="/", headers=[("host", "site.test")]))
    client.receive_data(sent)
    client.receive_data(b"")
    with suppress(h11.RemoteProtocolError):
        while not isinstance(event := client.next_event(), h11.EndOfMessage):
            status, body = getattr(event, "status_code", status), body + getattr(event, "data", b"")
        return status, body


def response(data):
    """What both we and h11 accept, in whatever pieces, is the same response to both."""
    source, incoming = Source(data), Incoming(has_body=True)
    rest = sent = source.damaged(source.pick(RESPONSES))
    while rest and not incoming.has_ended:
        incoming.feed(rest[: (size := 1 + source.below(40))])
        rest = rest[size:]
    incoming.feed_end()
    assert incoming.is_complete != bool(incoming.error)
    if incoming.is_complete and (theirs := _response_for_h11(sent)):
        assert (incoming.status, incoming.take()) == theirs, sent
        return theirs
