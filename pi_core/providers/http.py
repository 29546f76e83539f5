"""The providers' only use of the network, and the words for its failures."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from typing import NamedTuple
from urllib.parse import urlsplit

from pi_core.errors import UserError
from pi_core.jsontext import encode
from pi_core.model import ProviderError
from pi_core.net.errors import ConnectError, InvalidRequest, NetworkError, ProxyError, describe
from pi_core.net.pool import Origin, Pool, Request, Response
from pi_core.net.proxy import DEFAULT_PORTS, Proxy, proxy_for
from pi_core.net.tls import certificate_advice

_SILENT_SECONDS, _IDLE_SECONDS = 600, 60
_SMALL_ANSWER_BYTES = 4 * 2**20


class _Endpoint(NamedTuple):
    origin: Origin
    path: str
    host: str
    proxy: Proxy | None


class Connections:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ, self._pool = environ, Pool(_SILENT_SECONDS, _IDLE_SECONDS)
        self._endpoints: dict[str, _Endpoint] = {}

    @asynccontextmanager
    async def send(
        self, method: str, url: str, headers: dict[str, str], pieces: list[bytes]
    ) -> AsyncIterator[Response]:
        """Raises ProviderError, also for a failure while the body is read."""
        origin, path, host, proxy = self._endpoints.get(url) or self._endpoints.setdefault(url, self._locate(url))
        headers = {"host": host, **headers, "content-length": str(sum(map(len, pieces)))}
        request = Request(method, origin, path, list(headers.items()), pieces)
        try:
            with closing(await self._pool.send(request, proxy, may_repeat=True)) as response:
                if response.status == 407:
                    raise ProxyError(407)
                yield response
        except InvalidRequest as error:
            raise ProviderError(f"The request to {host} is not valid HTTP: {error}.") from None
        except (NetworkError, OSError) as error:
            raise _failure(error, host, proxy) from None

    def close(self) -> None:
        self._pool.close()

    def _locate(self, url: str) -> _Endpoint:
        try:
            parts = urlsplit(url)
            if not (url.isascii() and parts.hostname):
                raise ValueError
            origin = Origin(parts.scheme, parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme])
            proxy = proxy_for(*origin, self._environ)
        except (ValueError, KeyError):
            raise ProviderError("The provider's baseUrl is not a valid ASCII URL.") from None
        except UserError as error:
            raise ProviderError(str(error)) from None
        return _Endpoint(origin, (parts.path or "/") + (parts.query and f"?{parts.query}"), parts.netloc, proxy)


def _failure(error: Exception, host: str, proxy: Proxy | None) -> ProviderError:
    cause, advice, retryable = describe(error), "", True
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        advice, retryable = certificate_advice(cause), False
    elif isinstance(error, ProxyError):
        retryable = error.status >= 500 or error.status in (408, 429)
        advice = f"The proxy could not or would not connect to {host}. If it need not, add the host to NO_PROXY."
        if error.status == 407:
            advice = (
                "The proxy refused the user name and password." if proxy and proxy.login else "The proxy needs a login."
            )
            advice += " Write it as http://USER:PASSWORD@HOST:PORT. Only Basic authentication is supported."
    elif isinstance(error, ConnectError):
        advice = f"Check that the {'proxy is up and its address' if proxy else 'server is up and its baseUrl'} right."
    via = f" through the proxy {proxy}" if proxy else ""
    return ProviderError(f"The connection to {host}{via} failed: {cause}. {advice}".strip(), retryable=retryable)


async def fetch(url: str, headers: dict[str, str], body: object, environ: Mapping[str, str]) -> bytes:
    """A small answer, to a POST of `body` as JSON or else to a GET. Empty unless the status is 200."""
    method, pieces, answer = ("POST", [encode(body)], b"") if body else ("GET", [], b"")
    with closing(Connections(environ)) as connections:
        async with connections.send(method, url, {"content-type": "application/json"} | headers, pieces) as response:
            async for data in response:
                if len(answer := answer + data) > _SMALL_ANSWER_BYTES:
                    return b""
    return answer if response.status == 200 else b""
