"""Makes HTTP requests for one extension, which has no socket of its own."""

import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

import anyio

from pi_core.errors import UserError
from pi_core.net.connection import CONNECT_SECONDS
from pi_core.net.errors import NetworkError, describe
from pi_core.net.pool import Origin, Pool, Request, Response
from pi_core.net.proxy import Proxy, proxy_for
from pi_core.text import one_line
from pi_sandbox.host.brokers.http_addresses import CheckedNetwork
from pi_sandbox.host.brokers.http_checks import check, host_name
from pi_sandbox.host.brokers.http_secrets import Mask
from pi_sandbox.host.brokers.streams import Stream, Streams
from pi_sandbox.host.caller.grants import Grants
from pi_sandbox.host.network.addresses import Resolver, literal, look_up, look_up_behind_proxy
from pi_sandbox.wire.requests import HttpHead, HttpOpen

MAX_STREAMS = 32
MAX_RESPONSE_BYTES = 2**30
SILENT_SECONDS = 300.0
STREAM_SECONDS = 3600.0
_IDLE_SECONDS = 30
_READ_BYTES = 64 * 1024


class _Body(Stream):
    def __init__(self) -> None:
        self.deadline = anyio.current_time() + STREAM_SECONDS
        self._response: Response | None = None
        self._pieces: AsyncGenerator[bytes] | None = None

    async def open(self, pool: Pool, request: Request, proxy: Proxy | None, mask: Mask) -> HttpHead:
        with self._waiting():
            response = self._response = await pool.send(request, proxy, may_repeat=request.method in ("GET", "HEAD"))
        compressed = _is_compressed(response)
        self._pieces = _masked(_inflated(response) if compressed else response, mask)
        stale = (b"content-encoding", b"content-length") if compressed else ()
        headers = [
            (mask.hide(name).decode("latin-1"), mask.hide(value).decode("latin-1"))
            for name, value in response.fields
            if name not in stale
        ]
        return HttpHead(response.status, headers)

    async def read(self) -> bytes:
        with self._waiting():
            return await anext(self._pieces, b"") if self._pieces else b""

    async def aclose(self) -> None:
        if self._pieces:
            await self._pieces.aclose()
        if self._response:
            self._response.close()

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        """Bounds one wait on the network, and puts its failure into words."""
        try:
            with anyio.CancelScope(deadline=min(self.deadline, anyio.current_time() + SILENT_SECONDS)) as scope:
                yield
        except (NetworkError, OSError, UnicodeError, zlib.error) as error:
            raise UserError(f"The HTTP request failed: {one_line(describe(error))}.") from None
        if scope.cancel_called:
            raise UserError("The HTTP request ran out of time.")


class HttpBroker:
    def __init__(
        self,
        grants: Grants,
        environ: Mapping[str, str],
        streams: Streams,
        record: Callable[[str], None],
        proxy_environ: Mapping[str, str] | None = None,
        *,
        resolve: Resolver = look_up,
    ) -> None:
        self._grants, self._environ, self._streams = grants, environ, streams
        self._record, self._resolve, self._proxy_environ = record, resolve, proxy_environ or {}
        self._network = CheckedNetwork(grants, resolve)
        self._pool = Pool(None, _IDLE_SECONDS, self._network.dial)
        # The names and ports that have been checked for use through the proxy.
        self._proxied: set[tuple[str, int]] = set()

    async def open(self, asked: HttpOpen, hidden: Collection[str] = ()) -> HttpHead:
        """`hidden` are secrets that the host itself has put in the request, to be masked in the response."""
        request, mask, summary = check(asked, self._grants.held, self._environ, hidden)
        streams = self._streams
        for number, old in streams.of_kind(_Body).items():
            if old.deadline < anyio.current_time():
                await streams.close(number)
        if len(streams.of_kind(_Body)) >= MAX_STREAMS:
            raise UserError(f"{MAX_STREAMS} HTTP requests are open already. Read or close one first.")
        streams.add(asked.stream, body := _Body())
        async with streams.using(asked.stream):
            self._record(summary)
            return await body.open(self._pool, request, await self._proxy_for(request.origin), mask)

    async def look_up(self, name: str) -> list[str]:
        self._record(f"look-up of {(host := host_name(name))}")
        try:
            with anyio.fail_after(CONNECT_SECONDS):
                return list(dict.fromkeys(await self._resolve(host, 0)))
        except (OSError, UnicodeError) as error:
            raise UserError(f"{host} could not be looked up: {one_line(describe(error))}.") from None

    def close(self) -> None:
        self._pool.close()

    async def _proxy_for(self, origin: Origin) -> Proxy | None:
        _, host, port = origin
        proxy = proxy_for(*origin, self._proxy_environ)
        if proxy and not literal(host) and (host, port) not in self._proxied:
            if found := await look_up_behind_proxy(self._resolve, host, port):
                await self._network.check(origin, found)
            self._proxied.add((host, port))
        return proxy


def _is_compressed(response: Response) -> bool:
    """The host must be able to read a body in order to mask it."""
    named = [value.lower() for name, value in response.fields if name == b"content-encoding"]
    encodings = [value for value in named if value not in (b"", b"identity")]
    if encodings not in ([], [b"gzip"], [b"x-gzip"], [b"deflate"]):
        raise UserError("The server compressed its response in a way that was not asked for.")
    return bool(encodings)


async def _inflated(response: Response) -> AsyncIterator[bytes]:
    """A little at a time, however much the input expands."""
    inflater = None
    async for data in response:
        full = False
        while data or full:
            if inflater is None or inflater.eof:
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            piece = inflater.decompress(data, _READ_BYTES)
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            full = len(piece) == _READ_BYTES and not inflater.eof
            yield piece
    if inflater and not inflater.eof:
        raise UserError("The HTTP request failed: its compressed body was cut short.")


async def _masked(body: AsyncIterator[bytes], mask: Mask) -> AsyncGenerator[bytes]:
    size = 0
    async for data in body:
        size += len(data)
        if size > MAX_RESPONSE_BYTES:
            raise UserError(f"The HTTP response is larger than {MAX_RESPONSE_BYTES >> 20} MB.")
        if passed := mask.feed(data):
            yield passed
    if rest := mask.flush():
        yield rest
