"""Builds a request's body. A long history is encoded once, not once a turn."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from pi_core.jsontext import encode
from pi_core.model import Exchange, ModelRequest, ProviderError
from pi_core.providers.dialect import Dialect
from pi_core.providers.history import Step, image_sizes, steps
from pi_core.providers.route import Route
from pi_core.providers.thinking import marks_effort

# Errs towards too many tokens, as it serves to leave room for the answer.
_BYTES_PER_TOKEN = 3
# What the APIs charge for a large image, however many bytes it has.
_IMAGE_TOKENS = 1600
_USUAL_ANSWER_TOKENS = 16_384
_STEPS_AT_A_TIME = 32


def json_text(value: Any) -> str:
    return encode(value).decode()


def argument_text(arguments: Any) -> str:
    """Some servers send a call's arguments already parsed."""
    return arguments if isinstance(arguments, str) else json_text(arguments) if arguments else ""


class _Encoded(msgspec.Struct, gc=False):
    step: Step
    # The step's items, each after a comma.
    items: bytes
    tokens: int


class Bodies:
    def __init__(self) -> None:
        self._route: Route | None = None
        # By the id of a step's message. Holding the step keeps that id from being used again.
        self._encoded: dict[int, _Encoded] = {}

    async def build(self, dialect: Dialect, route: Route, request: ModelRequest, exchange: Exchange) -> list[bytes]:
        """The body in pieces, after extensions have had their say."""
        request, route = _adapted(request, route)
        encoded = self._history(dialect, route, request)
        history = [entry.items for entry in encoded]
        payload = dialect.payload(
            request, route, _answer_tokens(request, route, sum([entry.tokens for entry in encoded]))
        )
        # With the history field moved to the end, the steps can be written before its closing bracket.
        opening = payload[dialect.HISTORY_FIELD] = payload.pop(dialect.HISTORY_FIELD, [])
        if history and not opening:
            history[0] = history[0][1:]
        pieces = [encode(payload)[:-2], *history, b"]}"]
        if exchange.wants_payload:
            return [encode(await exchange.payload(msgspec.json.decode(b"".join(pieces))))]
        return pieces

    async def encode_ahead(self, dialect: Dialect, route: Route, request: ModelRequest) -> None:
        """Fill an empty cache, a little at a time. What cannot be encoded is left for `build` to report."""
        request, route = _adapted(request, route)
        if route == self._route:
            return
        encoded = self._encoded = {}
        self._route = route
        with suppress(ValueError, RecursionError):
            for number, step in enumerate(steps(request.messages)):
                if not number % _STEPS_AT_A_TIME:
                    await asyncio.sleep(0)
                    if self._encoded is not encoded:
                        return  # `build` has caught up.
                encoded[id(step[0])] = _encode(dialect, step, route)

    def _history(self, dialect: Dialect, route: Route, request: ModelRequest) -> list[_Encoded]:
        known = self._encoded if route == self._route else {}
        kept, pieces = {}, []
        earlier, last = (
            steps(request.messages, bridged=route.compat.get("requiresAssistantAfterToolResult", False)),
            None,
        )
        try:
            while earlier and not (last and last.items):
                last = _encode(dialect, earlier.pop(), route, ending=request)
            for step in earlier:
                key = id(step[0])
                entry = known.get(key)
                if entry is None or entry.step != step:
                    entry = _encode(dialect, step, route)
                kept[key] = entry
                if entry.items:
                    pieces.append(entry)
        except (ValueError, RecursionError) as error:
            raise ProviderError(
                f"The conversation cannot be sent: {error}. Go back with /tree, or start anew."
            ) from None
        # A request of one message, such as a summary, leaves the conversation's steps in place.
        if kept:
            self._route, self._encoded = route, kept
        return [*pieces, last] if last and last.items else pieces


def _adapted(request: ModelRequest, route: Route) -> tuple[ModelRequest, Route]:
    """The request at a level that the model has. With thinking off, servers refuse the marks of earlier levels."""
    level = route.nearest_level(request.thinking_level)
    if level == "off" and marks_effort(route):
        route = replace(route, compat=route.compat | {"supportsMidConvoEffort": False})
    return replace(request, thinking_level=level), route


def _encode(dialect: Dialect, step: Step, route: Route, ending: ModelRequest | None = None) -> _Encoded:
    """`ending` is the request whose last step this is."""
    converted = dialect.convert(step, route)
    if ending and converted:
        dialect.conclude(converted, ending, route)
    items = b"," + memoryview(encode(converted))[1:-1] if converted else b""
    images = image_sizes(step) if items and "image" in route.model.input else []
    return _Encoded(step, items, max(0, len(items) - sum(images)) // _BYTES_PER_TOKEN + len(images) * _IMAGE_TOKENS)


def _answer_tokens(request: ModelRequest, route: Route, history_tokens: int) -> int:
    """Many servers refuse a request whose prompt and longest answer do not fit the window together."""
    model = route.model
    preamble = len(request.system_prompt) + len(encode(request.tools))
    room = model.context_window - history_tokens - preamble // _BYTES_PER_TOKEN - 4096
    least = min(_USUAL_ANSWER_TOKENS, model.context_window // 8)
    return min(request.max_tokens or model.max_tokens, model.max_tokens, max(room, least, 1))
