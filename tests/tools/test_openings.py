"""What the gate makes of a connection's first bytes, and the host of an address. Nothing here connects."""

import errno

import pytest

from fuzz.network import QUERY, REQUESTS, hello, in_records
from pi_sandbox.gate.network import names, peek
from pi_sandbox.host.network.outside import Outside
from pi_sandbox.host.network.router import Router
from pi_sandbox.trust.permissions import Permissions
from pi_sandbox.wire.gate import Connect, Listen

OTHER = [
    hello("other.test"),
    in_records(hello("other.test"), 40),
    # Servers pass over a warning, and some over other records, before the hello.
    b"\x15\3\1\0\2\1\x5a" + hello("other.test"),
    b"\x14\3\3\0\1\1" + hello("other.test"),
    REQUESTS[0],
    b"\r\n\r\nget\t/ http/1.0\nhOST :other.test\n\n",
    b"M1! / HTTP/1.1\r\nHost: other.test\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: site.test\r\nHost: other.test\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: site.test\r\n other.test\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: site.test@other.test\r\n\r\n",
    b"GET http://other.test/ HTTP/1.1\r\nHost: site.test\r\n\r\n",
    b"CONNECT other.test:443 HTTP/1.1\r\nHost: site.test\r\n\r\n",
    b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 12_000,
]
SAME = [
    hello("site.test"),
    b"GET /?next=http://other.test HTTP/1.1\r\nHost: Site.Test.:8080\r\n\r\nHost: other.test\r\n\r\n",
    b"SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n",
    b"\0\0\0\x08\x04\xd2\x16\x2f",
    b"*1\r\n$4\r\nPING\r\n",
]


def look_at(opening, size):
    check = peek.Peek("site.test")
    for at in range(0, len(opening), size):
        if not check.is_done:
            check.check(opening[at : at + size])
    return check.is_done


@pytest.mark.parametrize("size", [3, 1 << 20])
def test_an_opening_passes_only_if_it_names_no_other_site(size):
    assert all(look_at(opening, size) for opening in SAME)
    for opening in OTHER:
        with pytest.raises(ValueError, match=r"another site|malformed|folded|no plain host|too long"):
            look_at(opening, size)


def test_a_proxy_request_becomes_one_request_to_its_server():
    request = peek.proxy_request(REQUESTS[1][:-4])
    assert (request.host, request.port, request.size, request.line) == ("site.test", 81, 1, b"POST /a?b HTTP/1.1\r\n")
    assert request.fields == b"Host: site.test\r\nContent-Length: 1\r\nConnection: close\r\n\r\n"
    assert peek.proxy_request(REQUESTS[2][:-4])[:3] == ("::1", 22, b"")


def test_the_stub_holds_only_so_many_names(monkeypatch):
    monkeypatch.setattr(names, "MAX_NAMES", 1)
    stub = names.Names()
    first, second, again = (stub.answer(query) for query in (QUERY, QUERY.replace(b"Site", b"next"), QUERY))
    assert (first[3] & 15, second[3] & 15, again) == (0, 2, first)


class Owner:
    def __init__(self, *granted):
        self.holds, self.asked = Permissions(granted).__contains__, []

    async def question(self, question):
        self.asked.append(question.value)
        return False

    def refusal(self, refusal):
        pass


async def route(owner, request, *answers, providers=()):
    async def resolve(host, port):
        return list(answers)

    async def no_listeners():
        return []

    return await Router(Outside({}, lambda: providers, resolve), lambda: "run").route(request, owner, no_listeners)


@pytest.mark.anyio
@pytest.mark.parametrize("inward", ["10.0.0.1", "169.254.169.254", "100.64.0.1", "fd00::1", "64:ff9b::a00:1"])
async def test_no_wildcard_opens_an_address_that_is_not_public(inward):
    spelt, owner = f"[{inward}]" if ":" in inward else inward, Owner("net:*")
    assert (await route(owner, Connect("site.test", 443), inward)).error == errno.EACCES
    assert (await route(owner, Connect(inward, 80))).error == errno.EACCES
    assert owner.asked == [spelt] * 2
    assert (await route(owner, Connect("site.test", 443), inward, "1.2.3.4")).addresses == ["1.2.3.4"]
    assert (await route(Owner("net:*", f"net:{spelt}"), Connect("site.test", 443), inward)).addresses == [inward]


@pytest.mark.anyio
async def test_a_host_with_no_port_is_for_the_web_and_odd_spellings_are_no_names():
    owner = Owner("net:*")
    errors = [(await route(owner, Connect("site.test", port), "1.2.3.4")).error for port in (80, 443, 22)]
    assert (errors, owner.asked) == ([0, 0, errno.EACCES], ["site.test:22"])
    for odd in ("127.1", "2130706433", "0x7f000001", "a..b", "a/b"):
        assert (await route(owner, Connect(odd, 80), "127.0.0.1")).error


@pytest.mark.anyio
async def test_the_ports_of_providers_that_may_be_on_this_machine_are_kept_free():
    urls = ["http://127.0.0.1:1/v1", "http://[::1]:2", "http://my-box:3", "http://localhost", "http://10.0.0.1:4"]
    urls += ["https://api.site.test", "http://[", ""]
    taken = [port for port in (1, 2, 3, 4, 80, 443) if (await route(Owner(), Listen(port), providers=urls)).error]
    assert taken == [1, 2, 3, 80]
