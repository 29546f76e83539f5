"""One request to a model server, from its headers to the end of its stream."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, cast

import anyio
from msgspec.json import Decoder

from pi_core.messages import AssistantMessage
from pi_core.model import Exchange, ModelRequest, ProviderError
from pi_core.providers.assembly import Assembly
from pi_core.providers.body import Bodies
from pi_core.providers.compression import decompressed
from pi_core.providers.dialect import Dialect
from pi_core.providers.failures import failure
from pi_core.providers.headers import request_headers, response_headers
from pi_core.providers.http import NETWORK_ERRORS, Connections
from pi_core.providers.provider import APIS
from pi_core.providers.route import Route
from pi_core.providers.sse import EventStream
from pi_core.text import one_line

MAX_RESPONSE_BYTES = 512 * 2**20
_ERROR_BYTES = 64 * 1024
# How long the end of the body may lag behind the last event. Reading it lets the connection be used again.
_DRAIN_SECONDS = 0.1


class Client:
    def __init__(self, environ: Mapping[str, str], redact: Callable[[str], str]) -> None:
        self._connections = Connections(environ)
        self._bodies = Bodies()
        self._redact = redact

    async def stream(
        self,
        route: Route,
        credentials: dict[str, str],
        request: ModelRequest,
        reply: AssistantMessage,
        exchange: Exchange,
    ) -> None:
        dialect, assembly = _dialect(route), Assembly(reply, route)
        try:
            headers = await request_headers(dialect.headers(route), credentials, exchange)
            body = await self._bodies.build(dialect, route, request, exchange)
            async with self._connections.post(route.url(dialect.PATH), headers, body) as response:
                shown = response_headers(response.headers)
                await exchange.response(response.status, {name: self._redact(value) for name, value in shown.items()})
                content = decompressed(response.body, response.headers.get("content-encoding", ""))
                if not 200 <= response.status < 300:
                    raise failure(await _error_text(content), response.status, response.headers.get("retry-after"))
                await exchange.started()
                await _follow(content, dialect, assembly, exchange, self._redact)
        except ProviderError as error:
            error.args = (one_line(self._redact(str(error)), 2000),)
            raise
        finally:
            assembly.salvage()

    async def encode_ahead(self, route: Route, request: ModelRequest) -> None:
        await self._bodies.encode_ahead(_dialect(route), route, request.messages)

    async def aclose(self) -> None:
        await self._connections.aclose()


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
    with anyio.move_on_after(_DRAIN_SECONDS), suppress(ProviderError, *NETWORK_ERRORS):
        async for _ in content:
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
    with anyio.move_on_after(10), suppress(ProviderError, *NETWORK_ERRORS):
        async for data in content:
            text += data
            if len(text) > _ERROR_BYTES:
                break
    return text.decode(errors="replace")
