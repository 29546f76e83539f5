"""Ollama, which drops the start of a prompt that does not fit its context window, and does not say so.

The window is the server's own setting, often 4,096 tokens whatever the model could take. So we ask before each request.
"""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import msgspec

from pi_core.jsontext import encode
from pi_core.messages import AssistantMessage
from pi_core.model import Exchange, ModelRequest, ProviderError
from pi_core.providers.config import ModelConfig, ProviderConfig, StoredCredential, merged
from pi_core.providers.remote import Network, RemoteProvider
from pi_core.providers.route import Route

_LOCAL: ModelConfig = {"api": "openai-completions", "baseUrl": "http://localhost:11434/v1"}
# The least that Ollama chooses by itself.
_USUAL_WINDOW = 4096
# Errs towards too many tokens.
_BYTES_PER_TOKEN = 3
_IMAGE_TOKENS = 1000
_IMAGE = rb'"data:image/[^"]*"|"data":"[\w+/=]+"'
# Given a path and a body to post, or None to get. Returns the answer's body, or nothing if the server refuses.
Ask = Callable[[str, dict[str, str] | None], Awaitable[bytes]]


class _Loaded(msgspec.Struct):
    name: str = ""
    context_length: int = 0


class _Running(msgspec.Struct):
    models: list[_Loaded] | None = None


class _Details(msgspec.Struct):
    parameters: str = ""
    remote_host: str = ""
    model_info: dict[str, object] | None = None


def is_ollama(name: str, config: ProviderConfig) -> bool:
    return name == "ollama" or bool(re.search(r":11434(/|$)", config.get("baseUrl", "")))


class Ollama(RemoteProvider):
    def __init__(self, name: str, config: ProviderConfig, stored: StoredCredential, network: Network) -> None:
        super().__init__(name, config, stored, network)
        # What the server last said of each model. None if it would not tell.
        self._windows: dict[str, int | None] = {}

    def caveat(self, model_id: str) -> str | None:
        return None

    async def stream(self, route: Route, request: ModelRequest, reply: AssistantMessage, exchange: Exchange) -> None:
        model_id = route.model.id
        window = await _window(partial(self._ask, route), model_id)
        if window != self._windows.get(model_id, 0):
            self._windows[model_id] = window
            self._routes.pop(model_id, None)
        route = self.route(model_id)
        await super().stream(route, request, reply, cast(Exchange, _SizeCheck(exchange, route.model.context_window)))

    def _connection(self, api: str | None) -> ModelConfig:
        return _LOCAL

    def _settings(self, model_id: str) -> ModelConfig:
        config: ModelConfig = merged({"cost": {"input": 0}}, super()._settings(model_id))
        # Until the server has been asked, a low guess would compact a resumed session for nothing.
        if model_id in self._windows:
            windows = filter(None, (config.get("contextWindow"), self._windows[model_id]))
            config["contextWindow"] = min(windows, default=_USUAL_WINDOW)
        return config

    async def _ask(self, route: Route, path: str, body: dict[str, str] | None) -> bytes:
        url = route.model.base_url.rstrip("/").removesuffix("/v1") + path
        from pi_core.providers.http import fetch

        return await fetch(url, await self.credential_headers(route), body, self._network.environ)


class _SizeCheck:
    """An Exchange that refuses a request which would not fit, as extensions have left it."""

    wants_payload = True

    def __init__(self, exchange: Exchange, window: int) -> None:
        self._exchange, self._window = exchange, window

    def __getattr__(self, name: str) -> Any:
        return getattr(self._exchange, name)

    async def payload(self, payload: dict[str, Any]) -> dict[str, Any]:
        if self._exchange.wants_payload:
            payload = await self._exchange.payload(payload)
        text, images = re.subn(_IMAGE, b"", encode(payload))
        if (tokens := len(text) // _BYTES_PER_TOKEN + images * _IMAGE_TOKENS) > self._window:
            raise ProviderError(
                f"The prompt, about {tokens:,} tokens, does not fit Ollama's context window of {self._window:,}, and "
                "Ollama would drop its start. Raise the limit, as in OLLAMA_CONTEXT_LENGTH=64000 ollama serve. "
                "If this figure stays, set the model's contextWindow in models.json.",
                overflow=True,
            )
        return payload


async def _window(ask: Ask, model_id: str) -> int | None:
    """None if the server does not tell, as behind a gateway that passes on only the chat API."""
    with suppress(msgspec.DecodeError, RecursionError):
        if window := _loaded_window(await ask("/api/ps", None), model_id):
            return window
        # With no prompt, this only loads the model.
        await ask("/api/generate", {"model": model_id})
        if window := _loaded_window(await ask("/api/ps", None), model_id):
            return window
        return _declared_window(msgspec.json.decode(await ask("/api/show", {"model": model_id}), type=_Details))
    return None


def _loaded_window(answer: bytes, model_id: str) -> int | None:
    names = (model_id.lower(), f"{model_id.lower()}:latest")
    loaded = msgspec.json.decode(answer, type=_Running).models or []
    return next((one.context_length for one in loaded if one.name.lower() in names and one.context_length > 0), None)


def _declared_window(details: _Details) -> int | None:
    """For old servers and cloud models, which /api/ps says nothing of. Only a cloud model gets all that it can take."""
    if setting := re.search(r"^num_ctx\s+(\d{1,9})", details.parameters, re.MULTILINE):
        return int(setting[1])
    sizes = [size for key, size in (details.model_info or {}).items() if key.endswith(".context_length")]
    return sizes[0] if details.remote_host and sizes and isinstance(sizes[0], int) and sizes[0] > 0 else None
