"""The providers' only use of the network.

This calls httpcore, the transport under httpx. The client on top of it adds cookies, redirects and .netrc,
none of which a request with a key should have, and doubles the time to import.
"""

import os
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

import httpcore

from pi_core.errors import UserError
from pi_core.jsontext import encode
from pi_core.model import ProviderError
from pi_core.providers.network import Network
from pi_core.providers.proxy import Proxy, proxy_for

TIMEOUTS = {"connect": 30.0, "read": 600.0}
_KEEP_ALIVE_SECONDS = 60
# A connection that breaks later than this was not merely stale: the server may have begun the work.
_CLOSING_SECONDS = 2
# Small enough for the allocator to reuse: joining a whole history maps and faults in fresh pages every turn.
_WRITE_BYTES = 256 * 1024
_SMALL_ANSWER_BYTES = 4 * 2**20
NETWORK_ERRORS = (httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError, httpcore.ProxyError)


@cache
def tls_context() -> ssl.SSLContext:
    """Trusts the system's authorities, SSL_CERT_FILE's, NODE_EXTRA_CA_CERTS' and certifi's."""
    context = httpcore.default_ssl_context()
    # Python 3.13 began to demand certificate extensions that many companies' CAs lack. Browsers, curl and Node do not.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    _load_extra_authorities(context)
    return context


def _load_extra_authorities(context: ssl.SSLContext) -> str | None:
    """Returns what went wrong. As in Node, a bad file matters only to the connections that needed it."""
    if path := os.environ.get("NODE_EXTRA_CA_CERTS"):
        try:
            context.load_verify_locations(path)
        except ssl.SSLError:
            return f"NODE_EXTRA_CA_CERTS names {path}, which holds no PEM certificate. Convert it with openssl x509."
        except OSError as error:
            return f"NODE_EXTRA_CA_CERTS names {path}, which cannot be read: {error.strerror}."
    return None


class _Endpoint(NamedTuple):
    pool: httpcore.AsyncConnectionPool
    target: httpcore.URL
    host: str
    proxy: Proxy | None


class Response:
    def __init__(self, response: httpcore.Response) -> None:
        self.status = response.status
        self.headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers}
        self.body = response.aiter_stream()


class Connections:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._endpoints: dict[str, _Endpoint] = {}

    def post(self, url: str, headers: dict[str, str], pieces: list[bytes]) -> AbstractAsyncContextManager[Response]:
        return self.send("POST", url, headers, pieces)

    @asynccontextmanager
    async def send(
        self, method: str, url: str, headers: dict[str, str], pieces: list[bytes]
    ) -> AsyncIterator[Response]:
        """Raises ProviderError, also for a failure while the body is read."""
        pool, target, host, proxy = self._endpoints.get(url) or self._endpoints.setdefault(url, self._connect(url))
        headers = {"host": host, **headers, "content-length": str(sum(map(len, pieces)))}
        fields = [(name.encode(), value.encode()) for name, value in headers.items()]

        def request() -> httpcore.Request:
            extensions = {"timeout": TIMEOUTS}
            return httpcore.Request(method, target, headers=fields, content=_batches(pieces), extensions=extensions)

        try:
            response = await _send_on_live_connection(pool, request)
            try:
                if response.status == 407:
                    raise httpcore.ProxyError("407 Proxy Authentication Required")
                yield Response(response)
            finally:
                await response.aclose()
        except httpcore.LocalProtocolError as error:
            raise ProviderError(f"The request to {host} is not valid HTTP: {error}") from None
        except (*NETWORK_ERRORS, OSError) as error:
            raise _failure(error, host, proxy) from None

    async def aclose(self) -> None:
        while self._endpoints:
            await self._endpoints.popitem()[1].pool.aclose()

    def _connect(self, url: str) -> _Endpoint:
        try:
            target, parts = httpcore.URL(url), urlsplit(url)
            proxy = proxy_for(parts.scheme, parts.hostname or "", parts.port, self._environ)
        except (ValueError, TypeError):
            raise ProviderError("The provider's baseUrl is not a valid ASCII URL.") from None
        except UserError as error:
            raise ProviderError(str(error)) from None
        pool = httpcore.AsyncConnectionPool(
            ssl_context=tls_context() if parts.scheme == "https" else None,
            proxy=through(proxy) if proxy else None,
            max_connections=None,
            network_backend=Network(),
            keepalive_expiry=_KEEP_ALIVE_SECONDS,
        )
        return _Endpoint(pool, target, parts.netloc, proxy)


async def _send_on_live_connection(
    pool: httpcore.AsyncConnectionPool, request: Callable[[], httpcore.Request]
) -> httpcore.Response:
    """A server may close a kept connection just as it is used again. That is no failure of the request."""
    kept, started = any(connection.is_idle() for connection in pool.connections), time.monotonic()
    try:
        return await pool.handle_async_request(request())
    except (httpcore.RemoteProtocolError, httpcore.ReadError, httpcore.WriteError):
        if not kept or time.monotonic() - started > _CLOSING_SECONDS:
            raise
    return await pool.handle_async_request(request())


def through(proxy: Proxy) -> httpcore.Proxy:
    login = (proxy.login[0].encode(), proxy.login[1].encode()) if proxy.login else None
    return httpcore.Proxy(str(proxy), auth=login, ssl_context=tls_context() if proxy.scheme == "https" else None)


def _failure(error: Exception, host: str, proxy: Proxy | None) -> ProviderError:
    cause, advice, retryable = describe(error), "", True
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        advice, retryable = _certificate_advice(cause), False
    elif isinstance(error, httpcore.ProxyError):
        # httpcore's text starts with the status of the proxy's answer.
        retryable = cause.startswith(("5", "408", "429"))
        advice = f"The proxy could not or would not connect to {host}. If it need not, add the host to NO_PROXY."
        if cause.startswith("407"):
            advice = (
                "The proxy refused the user name and password." if proxy and proxy.login else "The proxy needs a login."
            )
            advice += " Write it as http://USER:PASSWORD@HOST:PORT. Only Basic authentication is supported."
    elif isinstance(error, httpcore.ConnectError):
        advice = f"Check that the {'proxy is up and its address' if proxy else 'server is up and its baseUrl'} right."
    via = f" through the proxy {proxy}" if proxy else ""
    return ProviderError(f"The connection to {host}{via} failed: {cause}. {advice}".strip(), retryable=retryable)


def _certificate_advice(cause: str) -> str:
    if "mismatch" in cause:
        return "The certificate is for another name. Check the provider's baseUrl."
    if "expired" in cause or "not yet valid" in cause:
        return "Check this machine's clock, or have the certificate renewed."
    if problem := _load_extra_authorities(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)):
        return problem
    return "If your company inspects traffic, name its CA's PEM file in NODE_EXTRA_CA_CERTS or SSL_CERT_FILE."


async def fetch(url: str, headers: dict[str, str], body: object, environ: Mapping[str, str]) -> bytes:
    """A small answer, to a POST of `body` as JSON or else to a GET. Empty unless the status is 200."""
    method, pieces, answer = ("POST", [encode(body)], b"") if body else ("GET", [], b"")
    async with (
        aclosing(Connections(environ)) as connections,
        connections.send(method, url, {"content-type": "application/json"} | headers, pieces) as response,
    ):
        async for data in response.body:
            if len(answer := answer + data) > _SMALL_ANSWER_BYTES:
                return b""
    return answer if response.status == 200 else b""


def describe(error: Exception) -> str:
    return "it timed out" if isinstance(error, httpcore.TimeoutException) else str(error).rstrip(".") or "it broke off"


async def _batches(pieces: list[bytes]) -> AsyncIterator[bytes]:
    start = size = 0
    for end, piece in enumerate(pieces, 1):
        size += len(piece)
        if size >= _WRITE_BYTES or end == len(pieces):
            yield b"".join(pieces[start:end])
            start, size = end, 0
