"""The providers' only use of the network.

This calls httpcore, the transport under httpx. The client on top of it adds cookies, redirects and .netrc,
none of which a request with a key should have, and doubles the time to import.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from functools import cache
from ssl import SSLContext
from urllib.parse import unquote, urlsplit

import httpcore

from pi_core.jsontext import encode
from pi_core.model import ProviderError

TIMEOUTS = {"connect": 30.0, "read": 600.0}
_KEEP_ALIVE_SECONDS = 60
# Small enough for the allocator to reuse: joining a whole history maps and faults in fresh pages every turn.
_WRITE_BYTES = 256 * 1024
_SMALL_ANSWER_BYTES = 4 * 2**20
NETWORK_ERRORS = (httpcore.NetworkError, httpcore.TimeoutException, httpcore.ProtocolError, httpcore.ProxyError)


@cache
def tls_context() -> SSLContext:
    """The system's authorities, SSL_CERT_FILE's and certifi's."""
    return httpcore.default_ssl_context()


class Response:
    def __init__(self, response: httpcore.Response) -> None:
        self.status = response.status
        self.headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers}
        self.body = response.aiter_stream()


class Connections:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._pools: dict[str, tuple[httpcore.AsyncConnectionPool, httpcore.URL, str]] = {}

    def post(self, url: str, headers: dict[str, str], pieces: list[bytes]) -> AbstractAsyncContextManager[Response]:
        return self.send("POST", url, headers, pieces)

    @asynccontextmanager
    async def send(
        self, method: str, url: str, headers: dict[str, str], pieces: list[bytes]
    ) -> AsyncIterator[Response]:
        """Raises ProviderError, also for a failure while the body is read."""
        pool, target, host = self._pools.get(url) or self._pools.setdefault(url, self._connect(url))
        headers = {"host": host, **headers, "content-length": str(sum(map(len, pieces)))}
        fields = [(name.encode(), value.encode()) for name, value in headers.items()]
        request = httpcore.Request(
            method, target, headers=fields, content=_batches(pieces), extensions={"timeout": TIMEOUTS}
        )
        try:
            response = await pool.handle_async_request(request)
            try:
                yield Response(response)
            finally:
                await response.aclose()
        except httpcore.LocalProtocolError as error:
            raise ProviderError(f"The request to {host} is not valid HTTP: {error}") from None
        except (*NETWORK_ERRORS, OSError) as error:
            cause = describe(error)
            advice = (
                " Check that the server is up and its baseUrl right." if type(error) is httpcore.ConnectError else ""
            )
            message = f"The connection to {host} failed: {cause}.{advice}"
            raise ProviderError(message, retryable="CERTIFICATE_VERIFY_FAILED" not in cause) from None

    async def aclose(self) -> None:
        while self._pools:
            await self._pools.popitem()[1][0].aclose()

    def _connect(self, url: str) -> tuple[httpcore.AsyncConnectionPool, httpcore.URL, str]:
        try:
            target, parts = httpcore.URL(url), urlsplit(url)
            proxy = self._proxy(parts.scheme, parts.hostname or "", parts.netloc)
        except (ValueError, TypeError):
            raise ProviderError("The provider's baseUrl, or the proxy's, is not a valid ASCII URL.") from None
        pool = httpcore.AsyncConnectionPool(
            ssl_context=tls_context() if parts.scheme == "https" else None,
            proxy=proxy,
            max_connections=None,
            keepalive_expiry=_KEEP_ALIVE_SECONDS,
        )
        return pool, target, parts.netloc

    def _proxy(self, scheme: str, host: str, authority: str) -> httpcore.Proxy | None:
        def setting(name: str) -> str:
            return self._environ.get(f"{name}_proxy") or self._environ.get(f"{name.upper()}_PROXY", "")

        address = setting(scheme) or setting("all")
        if not address or host in ("localhost", "127.0.0.1", "::1"):
            return None
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        if proxy_bypass_environment(authority, {"no": setting("no")}):
            return None
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        if proxy.scheme not in ("http", "https"):
            raise ProviderError(f"A {proxy.scheme} proxy is not supported. Set HTTPS_PROXY to an HTTP proxy.")
        login = (unquote(proxy.username).encode(), unquote(proxy.password or "").encode()) if proxy.username else None
        return httpcore.Proxy(f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}", auth=login)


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
