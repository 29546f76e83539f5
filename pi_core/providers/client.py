"""One request to a model server, from its headers to the end of its stream."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import anyio
from msgspec.json import Decoder
from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.messages import AssistantMessage
from pi_core.model import Exchange, ModelRequest, ProviderError
from pi_core.net.errors import NetworkError
from pi_core.net.pool import Response
from pi_core.providers.assembly import Assembly
from pi_core.providers.body import Bodies
from pi_core.providers.cloud import Account, Login, cloud_of
from pi_core.providers.compression import decompressed
from pi_core.providers.credentials import Secrets
from pi_core.providers.dialect import Dialect
from pi_core.providers.failures import failure
from pi_core.providers.headers import request_headers, response_headers
from pi_core.providers.http import Connections
from pi_core.providers.provider import APIS
from pi_core.providers.route import Route
from pi_core.providers.sse import EventStream
from pi_core.text import one_line

if TYPE_CHECKING:
    from pi_core.providers.cloud.logins import Logins

MAX_RESPONSE_BYTES = 512 * 2**20
_ERROR_BYTES = 64 * 1024
# How long the end of the body may lag behind the last event. Reading it lets the connection be used again.
_DRAIN_SECONDS = 0.1


class Source(Protocol):
    """A provider, as a request needs it."""

    def account(self, route: Route) -> Account: ...

    async def credential_headers(self, route: Route, *, renew: bool = False) -> dict[str, str]: ...

    def key_advice(self) -> str: ...


class _Credentials(NamedTuple):
    headers: dict[str, str]
    login: Login | None


class Client:
    def __init__(self, environ: Mapping[str, str], secrets: Secrets) -> None:
        self._connections = Connections(environ)
        self._bodies = Bodies()
        self._secrets = secrets

    async def stream(
        self, route: Route, source: Source, request: ModelRequest, reply: AssistantMessage, exchange: Exchange
    ) -> None:
        route, account, redact = _located(route, source), source.account(route), self._secrets.redact
        dialect, assembly = _dialect(route), Assembly(reply, route)
        if request.cache_retention == "short" and account.get("PI_CACHE_RETENTION") == "long":
            request = replace(request, cache_retention="long")
        try:
            credentials = await self._credentials(route, source)
            headers = await request_headers(dialect.headers(request, route), credentials.headers, exchange)
            body = await self._bodies.build(dialect, route, request, exchange)
            async with AsyncExitStack() as stack:
                response = await self._post(stack, route, account, headers, credentials, body)
                # A key from a command, or a login, may have expired since it was fetched.
                if response.status in (401, 403):
                    renewed = await self._credentials(route, source, renew=True)
                    if renewed != credentials:
                        response = await self._post(stack, route, account, headers, renewed, body)
                shown = response_headers(response.headers)
                await exchange.response(response.status, {name: redact(value) for name, value in shown.items()})
                content = await _content(response, route, account, source)
                await exchange.started()
                await _follow(content, dialect, assembly, exchange, redact)
                if not response.has_arrived:
                    await _drain(response)
        except ProviderError as error:
            error.args = (one_line(redact(str(error)), 2000),)
            raise
        finally:
            assembly.salvage()

    async def encode_ahead(self, route: Route, source: Source, request: ModelRequest) -> None:
        with suppress(UserError):  # `stream` reports it.
            await self._bodies.encode_ahead(_dialect(route), _located(route, source), request)

    def close(self) -> None:
        self._connections.close()

    async def _credentials(self, route: Route, source: Source, *, renew: bool = False) -> _Credentials:
        headers = await source.credential_headers(route, renew=renew)
        cloud, login = cloud_of(route.model), None
        if cloud and (environ := cloud.login_environ(route, source.account(route))) is not None:
            login = await self._logins.get(cloud, environ, renew=renew)
            self._secrets.remember([login.token, login.secret_key])
        return _Credentials(headers, login)

    @cached_property
    def _logins(self) -> "Logins":
        from pi_core.providers.cloud.logins import Logins

        return Logins()

    async def _post(
        self,
        stack: AsyncExitStack,
        route: Route,
        account: Account,
        headers: dict[str, str],
        credentials: _Credentials,
        body: list[bytes],
    ) -> Response:
        path, _, query = _dialect(route).path(route).partition("?")
        url, cloud, headers = route.url(path), cloud_of(route.model), headers | credentials.headers
        if query:
            url += f"{'&' if '?' in url else '?'}{query}"
        if cloud and credentials.login:
            headers |= await anyio.to_thread.run_sync(cloud.authorize, credentials.login, route, url, body)
        try:
            return await stack.enter_async_context(self._connections.send("POST", url, headers, body))
        except ProviderError as error:
            if cloud and error.retryable:
                error.args = (f"{error} {cloud.advice(None, '', route, account)}",)
            raise


def _located(route: Route, source: Source) -> Route:
    cloud = cloud_of(route.model)
    return cloud.locate(route, source.account(route)) if cloud else route


async def _content(response: Response, route: Route, account: Account, source: Source) -> AsyncIterator[bytes]:
    """The body as server-sent events. Raises ProviderError for a refusal."""
    content = decompressed(response, response.headers.get("content-encoding", ""))
    if not 200 <= response.status < 300:
        text, cloud = await _error_text(content), cloud_of(route.model)
        advice = cloud.advice(response.status, text.lower(), route, account) if cloud else ""
        raise failure(text, response.status, response.headers.get("retry-after"), advice, source.key_advice())
    if route.model.api == "bedrock-converse-stream":
        from pi_core.providers.eventstream import as_events

        return as_events(content)
    return content


def _dialect(route: Route) -> Dialect:
    return cast(Dialect, import_module(f"pi_core.providers.{APIS[route.model.api]}"))


async def _follow(
    content: AsyncIterator[bytes],
    dialect: Dialect,
    assembly: Assembly,
    exchange: Exchange,
    redact: Callable[[str], str],
) -> None:
    raw = EventStream(Decoder()) if exchange.wants_raw_events else None
    events, reader = EventStream(dialect.DECODER), dialect.Stream(assembly)
    start, size = b"", 0
    try:
        async for data in content:
            if size < _ERROR_BYTES:
                start += data
            size += len(data)
            if size > MAX_RESPONSE_BYTES:
                raise ProviderError(f"The reply passed {MAX_RESPONSE_BYTES >> 20} MB, and was stopped.")
            if raw:
                exchange.raw_events(_redacted(raw.feed(data), redact))
            reader.read(events.feed(data))
            if reader.done or events.done:
                break
            if updates := assembly.take_updates():
                exchange.updates(updates)
        else:
            if start.strip() and b"data:" not in start:
                raise failure(start.decode(errors="replace"))
            reader.read(events.close())
        reader.done |= events.done
        reader.finish()
    except (ValueError, RecursionError) as error:
        raise ProviderError(f"The server sent a garbled event: {error}", retryable=True) from None
    finally:
        if updates := assembly.take_updates():
            exchange.updates(updates)


async def _drain(response: Response) -> None:
    with anyio.move_on_after(_DRAIN_SECONDS), suppress(NetworkError):
        async for _ in response:
            pass


def _redacted(value: Any, redact: Callable[[str], str], depth: int = 64) -> Any:
    """An error inside a stream may quote the key. What is nested too deeply is left out."""
    if not depth:
        return None
    if isinstance(value, dict):
        return {redact(key): _redacted(item, redact, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redact, depth - 1) for item in value]
    return redact(value) if isinstance(value, str) else value


async def _error_text(content: AsyncIterator[bytes]) -> str:
    text = b""
    with anyio.move_on_after(10), suppress(ProviderError, NetworkError):
        async for data in content:
            text += data
            if len(text) > _ERROR_BYTES:
                break
    return text.decode(errors="replace")
