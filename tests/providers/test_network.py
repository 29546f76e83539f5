"""httpcore over our back end, against loopback servers that misbehave."""

import asyncio
from contextlib import asynccontextmanager

import httpcore
import pytest

from pi_core.providers.network import Network

pytestmark = pytest.mark.anyio
OK = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n"


@asynccontextmanager
async def serving(answer):
    """Gives a function that makes one request, always through the same pool."""

    async def serve(reader, writer):
        try:
            await reader.readuntil(b"\r\n\r\n")
            await answer(reader, writer)
        finally:
            writer.close()

    async with (
        await asyncio.start_server(serve, "127.0.0.1", 0) as server,
        httpcore.AsyncConnectionPool(network_backend=Network()) as pool,
    ):
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        yield lambda body=b"", **timeout: pool.request("POST", url, content=body, extensions={"timeout": timeout})


async def test_bodies_larger_than_every_buffer_arrive_whole():
    body = bytes(range(256)) * 80_000

    async def echo(reader, writer):
        writer.write(OK % len(body) + await reader.readexactly(len(body)))
        await writer.drain()

    async with serving(echo) as post:
        assert (await post(body)).content == body


async def test_a_connection_that_the_server_gave_up_is_not_used_again():
    closed = asyncio.Event()

    async def once(reader, writer):
        writer.write(OK % 2 + b"hi")
        await asyncio.sleep(0.01)
        writer.write(b"HTTP/1.1 408 Timeout\r\ncontent-length: 0\r\n\r\n")
        await asyncio.sleep(0.01)
        closed.set()

    async with serving(once) as post:
        await post()
        await closed.wait()
        assert (await post()).content == b"hi"


async def test_silence_and_a_cut_are_errors():
    async def silent(reader, writer):
        await reader.read()

    async def cut(reader, writer):
        writer.write(OK % 10 + b"half")

    for answer, error, seconds in ((silent, httpcore.ReadTimeout, 0.01), (cut, httpcore.RemoteProtocolError, 10)):
        async with serving(answer) as post:
            with pytest.raises(error):
                await post(read=seconds)
