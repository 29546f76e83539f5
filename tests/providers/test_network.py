"""The HTTP client, against loopback servers that misbehave."""

import asyncio
import random
from contextlib import asynccontextmanager, closing, suppress

import pytest

from pi_core.net.errors import InvalidRequest, NetworkError, StaleConnection
from pi_core.net.incoming import Incoming
from pi_core.net.pool import MAX_IDLE, Origin, Pool, Request

pytestmark = pytest.mark.anyio
OK = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


class Site:
    def __init__(self, answer, silent_seconds):
        self.answer, self.pool, self.connections, self.open = answer, Pool(silent_seconds, 60), 0, 0

    async def serve(self, reader, writer):
        self.connections += 1
        self.open += 1
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b"\r\n\r\n") and await self.answer(reader, writer):
                pass
        self.open -= 1

    async def send(self, body=b"", method="POST", path="/", headers=()):
        headers = [("content-length", str(len(body))), *headers]
        pieces = [body[start : start + 100_000] for start in range(0, len(body), 100_000)]
        return await self.pool.send(Request(method, self.origin, path, headers, pieces), None)

    async def fetch(self, *arguments, **options):
        with closing(await self.send(*arguments, **options)) as self.last:
            return b"".join([piece async for piece in self.last])


@asynccontextmanager
async def serving(answer, silent_seconds=10):
    """`answer` gives true to keep the connection."""
    site = Site(answer, silent_seconds)
    async with await asyncio.start_server(site.serve, "127.0.0.1", 0) as server:
        site.origin = Origin("http", *server.sockets[0].getsockname())
        with closing(site.pool):
            yield site


def saying(words, keep=True):
    async def answer(reader, writer):
        writer.write(words)
        return keep

    return answer


async def test_bodies_larger_than_every_buffer_arrive_whole():
    body = bytes(range(256)) * 80_000

    async def echo(reader, writer):
        writer.write(OK % len(body) + await reader.readexactly(len(body)))
        return True

    async with serving(echo) as site:
        assert await site.fetch(body) == await site.fetch(body) == body
        assert site.connections == 1


@pytest.mark.parametrize(
    ("words", "keep", "connections"),
    [
        (OK % 2 + b"hi", True, 1),
        (CHUNKED + b"1;x=y\r\nh\r\n1 \r\ni\r\n0\r\nTrailer: t\r\n\r\n", True, 1),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: l\r\n\r\n" + OK % 2 + b"hi", True, 1),
        (b"HTTP/1.1 200\ncontent-length: 2\n\nhi", True, 1),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", True, 1),
        (b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\nhi", True, 2),
        (b"HTTP/1.1 200 OK\r\nfolded: a\r\n b\r\nset-cookie: \1\r\ncontent-length: 2\r\n\r\nhi", True, 1),
        (b"HTTP/1.0 100 Continue\r\n\r\n" + OK % 2 + b"hi", True, 1),
        (b"HTTP/1.0 200 OK\r\n\r\nhi", False, 2),
        (OK % 2 + b"hi" + OK % 5 + b"stale", True, 2),
        (OK % 2 + b"hi there", True, 2),
    ],
)
async def test_each_way_to_frame_a_body(words, keep, connections):
    async with serving(saying(words, keep)) as site:
        assert await site.fetch() == await site.fetch() == b"hi"
        assert site.last.status == 200 and not {"link", "trailer"} & site.last.headers.keys()
        assert site.connections == connections


@pytest.mark.parametrize(
    ("method", "head", "late", "connections"),
    [
        ("HEAD", OK % 5, b"", 2),
        ("HEAD", OK % 5, b"hello", 2),
        ("GET", b"HTTP/1.1 204 None\r\n\r\n", b"", 1),
        ("GET", b"HTTP/1.1 304 Same\r\n\r\n", b"", 1),
        ("GET", OK.replace(b"200", b"204") % 0, b"", 1),
        ("GET", OK.replace(b"200", b"304") % 5, b"", 2),
        ("GET", OK.replace(b"200", b"204") % 2, b"{}", 2),
        ("GET", OK.replace(b"200", b"204") % len(OK % 0), OK % 0, 2),
        ("GET", CHUNKED.replace(b"200", b"204"), b"0\r\n\r\n", 2),
        ("GET", CHUNKED.replace(b"200", b"304"), b"0\r\n\r\n", 2),
    ],
    ids=lambda value: str(value)[:50],
)
async def test_an_answer_that_can_have_no_body_does_not_spoil_the_next(method, head, late, connections):
    async def answer(reader, writer):
        writer.write(head)
        await reader.readuntil(b"\r\n\r\n")
        writer.write(late + head)

    async with serving(answer) as site:
        assert await site.fetch(method=method) == await site.fetch(method=method) == b""
        assert (site.last.status, site.connections) == (int(head.split()[1]), connections)


@pytest.mark.parametrize(
    ("words", "keep", "cause"),
    [
        (b"", True, "timed out"),
        (OK % 10 + b"half", True, "timed out"),
        (b"", False, "broke off"),
        (OK % 10 + b"half", False, "broke off"),
        (CHUNKED + b"2\r\nhi\r\n", False, "broke off"),
        (CHUNKED.replace(b"chunked", b"gzip, chunked") + b"2\r\nhi\r\n0\r\n\r\n", True, "did not speak HTTP"),
        (b"SSH-2.0-secret\r\n", True, "did not speak HTTP$"),
        (b"HTTP/1.1 101 Switch\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n", True, "did not speak HTTP"),
        (b"HTTP/1.1 200 OK\r\nlong: " + b"x" * 600_000, True, "KB of headers"),
        (CHUNKED + b"2\r\nhi\r\n0\r\nlong: " + b"x" * 600_000, True, "KB of headers"),
        (b"HTTP/1.1 100 Continue\r\n\r\n" * 20_000, True, "KB of headers"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_failures_name_their_cause(words, keep, cause):
    async with serving(saying(words, keep), 0.02 if cause == "timed out" else 10) as site:
        with pytest.raises(NetworkError, match=cause) as raised:
            await site.fetch()
        assert not isinstance(raised.value, StaleConnection)


async def test_a_connection_that_the_server_gave_up_is_not_used_again():
    closed = asyncio.Event()

    async def once(reader, writer):
        writer.write(OK % 2 + b"hi")
        await asyncio.sleep(0.01)
        writer.write(b"HTTP/1.1 408 Timeout\r\ncontent-length: 0\r\n\r\n")
        await asyncio.sleep(0.01)
        closed.set()
        await reader.read()

    async with serving(once) as site:
        await site.fetch()
        await closed.wait()
        assert await site.fetch() == b"hi"


async def test_a_kept_connection_that_ends_unanswered_is_stale():
    async def once(reader, writer):
        writer.write(OK % 0)
        await reader.readuntil(b"\r\n\r\n")

    async with serving(once) as site:
        await site.fetch()
        with pytest.raises(StaleConnection):
            await site.fetch()


async def test_a_refusal_ends_an_upload_that_is_not_being_read():
    done = asyncio.Event()

    async def refuse(reader, writer):
        writer.write(b"HTTP/1.1 413 Large\r\ncontent-length: 2\r\n\r\nno")
        await done.wait()

    async with serving(refuse) as site:
        assert await site.fetch(bytes(40 << 20)) == await site.fetch() == b"no"
        assert site.connections == 2
        done.set()


async def test_a_body_that_nobody_reads_is_not_gathered():
    async def endless(reader, writer):
        writer.write(OK % (40 << 20) + bytes(40 << 20))
        with suppress(TimeoutError):
            await asyncio.wait_for(writer.drain(), 0.2)
        stalled.set()

    stalled = asyncio.Event()
    async with serving(endless) as site:
        with closing(await site.send()) as response:
            await stalled.wait()
            assert len(await anext(response)) < 1 << 20


@pytest.mark.parametrize("size", [200_000, 270_000, 400_000, 600_000])
async def test_a_body_that_was_left_unread_does_not_hold_up_the_next(size):
    async with serving(saying(OK % size + bytes(size))) as site:
        with closing(await site.send()):
            await asyncio.sleep(0.03)
        assert len(await site.fetch()) == size


async def test_only_so_many_connections_are_kept():
    async with serving(saying(OK % 0)) as site:
        for response in [await site.send() for _ in range(MAX_IDLE + 5)]:
            response.close()
        async with asyncio.timeout(10):
            while site.open > MAX_IDLE:
                await asyncio.sleep(0.005)
        await site.fetch()
        assert (site.open, site.connections) == (MAX_IDLE, MAX_IDLE + 5)


@pytest.mark.parametrize(
    "parts",
    [
        {"path": "/ HTTP/1.1\r\nx: y"},
        {"path": "/é"},
        {"method": "GET /other"},
        {"headers": [("x", "secret\r\ny: z")]},
        {"headers": [("x", "secret\n")]},
        {"headers": [("x", "secret\0")]},
        {"headers": [("x: y\r\nz", "")]},
    ],
)
async def test_nothing_in_a_request_can_begin_a_line(parts):
    async with serving(saying(OK % 0)) as site:
        with pytest.raises(InvalidRequest) as raised:
            await site.fetch(**parts)
        assert "secret" not in str(raised.value) and not site.connections
        assert await site.fetch(headers=[("x", "é\tz")]) == b""


@pytest.mark.parametrize("seed", range(20))
def test_a_response_reads_the_same_however_it_is_split(seed):
    chance = random.Random(seed)
    chunks = [chance.randbytes(chance.randint(1, 50)) for _ in range(5)]
    data = b"HTTP/1.1 200 OK\r\nEmpty:\r\nSome-Name:  a value \r\nTransfer-Encoding: chunked\r\n\r\n"
    data += b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])
    incoming = Incoming(has_body=True)
    while data:
        incoming.feed(data[: (size := chance.randint(1, 9))])
        data = data[size:]
    assert incoming.fields == [(b"empty", b""), (b"some-name", b"a value"), (b"transfer-encoding", b"chunked")]
    assert incoming.take() == b"".join(chunks) and incoming.leaves_connection_usable
