"""`--model replay:FILE`: a script of replies in the place of a model. It reads nothing of what it is sent."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import anyio
import msgspec

from pi_core import jsontext
from pi_core.errors import UserError
from pi_core.files import read_text
from pi_core.messages import AssistantMessage
from pi_core.model import Exchange, ModelRequest, ProviderError
from pi_core.providers import completions
from pi_core.providers.assembly import Assembly
from pi_core.providers.body import Bodies, json_text
from pi_core.providers.config import ModelConfig
from pi_core.providers.failures import failure
from pi_core.providers.headers import request_headers
from pi_core.providers.provider import Provider
from pi_core.providers.route import Route, make_route

_SETTINGS: ModelConfig = {"api": "replay", "input": ["text", "image"], "contextWindow": 10**6, "cost": {"input": 0}}
_FORMAT = 'A reply is "words", or an object such as {"text": "words", "calls": [["bash", {"command": "ls"}]]}.'


class ScriptedReply(msgspec.Struct, forbid_unknown_fields=True):
    text: str | list[str] = []
    thinking: str | list[str] = []
    calls: list[tuple[str, dict[str, Any]]] = []
    status: int = 200
    error: str | None = None
    headers: dict[str, str] = {}
    stall: bool = False
    tokens: int = 0


class Replay(Provider):
    """`requests`, `headers` and `bodies` hold what reached the script, the last two after extensions changed them."""

    name = "replay"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._script = read_script(path)
        self._encoder = Bodies()
        self._bodies: list[list[bytes]] = []
        self.requests: list[ModelRequest] = []
        self.headers: list[dict[str, str]] = []
        self._route = make_route(self.name, path.name, _SETTINGS | {"name": f"Script {path.name} (not a model)"})

    @property
    def ids(self) -> Collection[str]:
        return [self._path.name]

    def route(self, model_id: str) -> Route:
        return self._route if model_id in self.ids else make_route(self.name, model_id, _SETTINGS)

    def problem(self, route: Route) -> str | None:
        return None if route is self._route else "That script is not loaded. Name it with --model replay:FILE."

    @property
    def bodies(self) -> list[dict[str, Any]]:
        """In the form of Chat Completions."""
        return [msgspec.json.decode(b"".join(pieces)) for pieces in self._bodies]

    async def stream(self, route: Route, request: ModelRequest, reply: AssistantMessage, exchange: Exchange) -> None:
        headers = await request_headers({}, {}, exchange)
        body = await self._encoder.build(completions, route, request, exchange)
        number = len(self.requests)
        self.requests.append(msgspec.structs.replace(request, messages=list(request.messages)))
        self.headers.append(headers)
        self._bodies.append(body)
        if number >= len(self._script):
            raise ProviderError(
                f"The script {self._path} has run out: it has no reply number {number + 1}. "
                "It is not a model, so add a reply for each request."
            )
        scripted = self._script[number]
        shown = {name.lower(): value for name, value in scripted.headers.items()}
        await exchange.response(scripted.status, shown)
        if scripted.status != 200 or scripted.error:
            status = None if scripted.status == 200 else scripted.status
            raise failure(scripted.error or "A scripted error.", status, shown.get("retry-after"))
        await exchange.started()
        assembly = Assembly(reply, route)
        try:
            _play(scripted, assembly)
            if scripted.stall:
                exchange.updates(assembly.take_updates())
                await anyio.sleep_forever()
            await anyio.lowlevel.checkpoint()
            assembly.count(scripted.tokens, 0)
            assembly.finish()
            exchange.updates(assembly.take_updates())
        finally:
            assembly.salvage()


def _play(scripted: ScriptedReply, assembly: Assembly) -> None:
    for start, words in ((assembly.thinking, scripted.thinking), (assembly.text, scripted.text)):
        if words:
            part = start()
            for piece in [words] if isinstance(words, str) else words:
                part.add(piece)
    for name, arguments in scripted.calls:
        assembly.call(None, name).add(json_text(arguments))


def read_script(path: Path) -> list[ScriptedReply]:
    """A JSON array of replies, or one reply after another."""
    text, decoder = read_text(path), json.JSONDecoder(strict=False)
    replies: list[ScriptedReply] = []
    position = 0
    try:
        while (position := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
            value, position = decoder.raw_decode(text, position)
            for entry in value if isinstance(value, list) else [value]:
                fields = jsontext.portable({"text": entry} if isinstance(entry, str) else entry)
                replies.append(msgspec.convert(fields, ScriptedReply))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: this is not JSON ({error.msg}). {_FORMAT}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}, reply {len(replies) + 1}: {error}. {_FORMAT}") from None
    return replies
