"""Makes HTTP requests for one extension, which has no socket of its own."""

import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

import anyio
import httpcore

from pi_core.errors import UserError
from pi_core.providers.http import NETWORK_ERRORS, describe, through, tls_context
from pi_core.providers.proxy import Proxy, proxy_for
from pi_core.text import one_line
from pi_sandbox.host.brokers.http_addresses import CheckedNetwork
from pi_sandbox.host.brokers.http_checks import check, host_name
from pi_sandbox.host.brokers.http_secrets import Mask
from pi_sandbox.host.brokers.streams import Stream, Streams
from pi_sandbox.host.caller.grants import Grants
from pi_sandbox.host.network.addresses import Resolver, literal, look_up, look_up_behind_proxy
from pi_sandbox.trust.permissions import DEFAULT_PORTS
from pi_sandbox.wire.requests import HttpHead, HttpOpen

MAX_STREAMS = 32
MAX_RESPONSE_BYTES = 2**30
SILENT_SECONDS = 300.0
STREAM_SECONDS = 3600.0
_CONNECT_SECONDS = 30.0
_READ_BYTES = 64 * 1024


class _Body(Stream):
    def __init__(self) -> None:
        self.deadline = anyio.current_time() + STREAM_SECONDS
        self._response: httpcore.Response | None = None
        self._pieces: AsyncGenerator[bytes] | None = None

    async def open(self, pool: httpcore.AsyncConnectionPool, request: httpcore.Request, mask: Mask) -> HttpHead:
        with self._waiting():
            response = self._response = await pool.handle_async_request(request)
        compressed = _is_compressed(response)
        self._pieces = _masked(_inflated(response) if compressed else response.aiter_stream(), mask)
        stale = (b"content-encoding", b"content-length") if compressed else ()
        headers = [
            (mask.hide(name).decode("latin-1").lower(), mask.hide(value).decode("latin-1"))
            for name, value in response.headers
            if name.lower() not in stale
        ]
        return HttpHead(response.status, headers)

    async def read(self) -> bytes:
        with self._waiting():
            return await anext(self._pieces, b"") if self._pieces else b""

    async def aclose(self) -> None:
        for part in (self._pieces, self._response):
            if part:
                await part.aclose()

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        """Bounds one wait on the network, and puts its failure into words."""
        try:
            with anyio.CancelScope(deadline=min(self.deadline, anyio.current_time() + SILENT_SECONDS)) as scope:
                yield
        except httpcore.ProtocolError:
            # Its message quotes the server's bytes, or ours, in a form that the mask does not know.
            raise UserError("The HTTP request failed: the server broke off, or did not speak HTTP.") from None
        except (*NETWORK_ERRORS, OSError, UnicodeError, zlib.error) as error:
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
        self._pools: dict[tuple[str, Proxy | None], httpcore.AsyncConnectionPool] = {}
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
        request.extensions = {"timeout": {"connect": _CONNECT_SECONDS}}
        streams.add(asked.stream, body := _Body())
        async with streams.using(asked.stream):
            self._record(summary)
            return await body.open(await self._pool(request.url), request, mask)

    async def look_up(self, name: str) -> list[str]:
        self._record(f"look-up of {(host := host_name(name))}")
        try:
            with anyio.fail_after(_CONNECT_SECONDS):
                return list(dict.fromkeys(await self._resolve(host, 0)))
        except (OSError, UnicodeError) as error:
            raise UserError(f"{host} could not be looked up: {one_line(describe(error))}.") from None

    async def aclose(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].aclose()

    async def _pool(self, url: httpcore.URL) -> httpcore.AsyncConnectionPool:
        scheme, host = url.scheme.decode(), url.host.decode()
        port, network = url.port or DEFAULT_PORTS[scheme], CheckedNetwork(self._grants, scheme, self._resolve)
        proxy = proxy_for(scheme, host, port, self._proxy_environ)
        if proxy and not literal(host) and (host, port) not in self._proxied:
            if found := await look_up_behind_proxy(self._resolve, host, port):
                await network.check(host, port, found)
            self._proxied.add((host, port))
        if (scheme, proxy) not in self._pools:
            self._pools[scheme, proxy] = httpcore.AsyncConnectionPool(
                ssl_context=tls_context() if scheme == "https" else None,
                max_connections=MAX_STREAMS,
                keepalive_expiry=30,
                proxy=through(proxy) if proxy else None,
                network_backend=None if proxy else network,
            )
        return self._pools[scheme, proxy]


def _is_compressed(response: httpcore.Response) -> bool:
    """The host must be able to read a body in order to mask it."""
    named = [value.lower() for name, value in response.headers if name.lower() == b"content-encoding"]
    encodings = [value for value in named if value not in (b"", b"identity")]
    if encodings not in ([], [b"gzip"], [b"x-gzip"], [b"deflate"]):
        raise UserError("The server compressed its response in a way that was not asked for.")
    return bool(encodings)


async def _inflated(response: httpcore.Response) -> AsyncIterator[bytes]:
    """A little at a time, however much the input expands."""
    inflater = None
    async for data in response.aiter_stream():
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
