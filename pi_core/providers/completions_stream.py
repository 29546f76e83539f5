"""Reads a Chat Completions stream, with the liberties that compatible servers take. Any field may be null."""

from itertools import groupby
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from pi_core import jsontext
from pi_core.messages import TextContent, ThinkingContent, ToolCall
from pi_core.providers.assembly import Assembly, Part
from pi_core.providers.billing import Bill
from pi_core.providers.body import argument_text, json_text
from pi_core.providers.failures import ended_early, failure

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")


class _Function(Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | list[Any] | None = None


class _Call(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_text: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    reasoning_opaque: str | None = None


class _Details(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Bill):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None
    cached_tokens: int | None = None
    num_cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    usage: _Usage | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    choices: tuple[_Choice, ...] | None = None
    usage: _Usage | None = None
    error: Any = None


DECODER = Decoder(_Chunk)


class Stream:
    def __init__(self, assembly: Assembly) -> None:
        self.done = False
        self._assembly = assembly
        self._reason: str | None = None
        self._native_reason: str | None = None
        self._text: Part[TextContent] | None = None
        self._thinking: Part[ThinkingContent] | None = None
        self._details: list[dict[str, Any]] = []
        self._opaque: str | None = None
        self._by_index: dict[int | None, Part[ToolCall]] = {}
        self._by_id: dict[tuple[int | None, str | None], Part[ToolCall]] = {}

    def read(self, events: list[_Chunk]) -> None:
        if events and not self._assembly.reply.response_id:
            self._assembly.identify(events[-1].id, events[-1].model)
        for chunk in events:
            if chunk.error:
                raise failure(chunk.error)
            if chunk.usage is not None:
                self._count(chunk.usage)
            if not chunk.choices:
                continue
            choice = chunk.choices[0]
            if (delta := choice.delta) is not None:
                if delta.reasoning_content or delta.reasoning or delta.reasoning_text or delta.reasoning_details:
                    self._think(delta)
                if type(content := delta.content or delta.refusal) is str:
                    (self._text or self._start_text()).add(content)
                elif content:
                    self._parts(content)  # type: ignore[arg-type]
                if delta.tool_calls:
                    for call in delta.tool_calls:
                        self._call(call)
                if delta.reasoning_opaque:
                    self._opaque = delta.reasoning_opaque
            if choice.error:
                raise failure(choice.error)
            if choice.finish_reason:
                self._reason = choice.finish_reason
                self._native_reason = choice.native_finish_reason or self._native_reason
                if choice.usage is not None:
                    self._count(choice.usage)

    def finish(self) -> None:
        reason = self._assembly.reply.raw_stop_reason = self._reason
        if reason is None and self._assembly.route.compat.get("supportsFinishReason", True):
            raise ended_early(
                ' If it never sends a finish_reason, set "supportsFinishReason": false.' if self.done else ""
            )
        # OpenRouter calls it "stop" when the model behind it fails after thinking.
        if reason == "stop" and self._native_reason and self._assembly.is_empty():
            reason = self._native_reason
        if self._details:
            self._thought().block.thinking_signature = json_text(jsontext.portable(_joined(self._details)))
        elif self._opaque:
            block = self._thought().block
            block.thinking_signature = json_text({"field": block.thinking_signature, "reasoning_opaque": self._opaque})
        self._assembly.finish(reason or "stop")

    def _start_text(self) -> Part[TextContent]:
        self._text = self._assembly.text()
        return self._text

    def _thought(self) -> Part[ThinkingContent]:
        self._thinking = self._thinking or self._assembly.thinking()
        return self._thinking

    def _think(self, delta: _Delta) -> None:
        self._details += delta.reasoning_details or ()
        # Some servers send the same words in two fields.
        if field := next((name for name in REASONING_FIELDS if getattr(delta, name)), None):
            self._thought().add(getattr(delta, field))
            self._thought().block.thinking_signature = field

    def _parts(self, parts: list[dict[str, Any]]) -> None:
        """Mistral's models send content as a list."""
        for part in parts:
            match part:
                case {"text": str(text)}:
                    (self._text or self._start_text()).add(text)
                case {"thinking": list(thoughts)}:
                    for thought in thoughts:
                        if isinstance(thought, dict) and isinstance(words := thought.get("text"), str):
                            self._thought().add(words)

    def _call(self, call: _Call) -> None:
        function = call.function or _Function()
        arguments = argument_text(function.arguments)
        part = self._continued(call, function.name, arguments)
        if part is None:
            part = self._assembly.call(call.id, function.name or "")
        self._by_index[call.index] = self._by_index[None] = part
        if call.id:
            self._by_id[call.index, call.id] = part
        part.block.name = part.block.name or function.name or ""
        if call.extra_content:
            part.block.thought_signature = json_text({"extra_content": call.extra_content})
        part.add(arguments)

    def _continued(self, call: _Call, name: str | None, arguments: str) -> Part[ToolCall] | None:
        """The call that a delta belongs to. Neither index nor id can be relied on alone."""
        known = self._by_id.get((call.index, call.id))
        part = known or self._by_index.get(call.index)
        if part is None or not name or not part.block.name:
            return part
        if name != part.block.name:
            return None
        # The same name again: some servers repeat it on every delta, and others start the next call with it.
        new_id, opens = bool(call.id) and not known, arguments.lstrip().startswith("{")
        if (new_id or opens) and _is_whole(part):
            return None
        if new_id and (opens and call.index is None if part.pieces else not arguments):
            return None
        return part

    def _count(self, usage: _Usage) -> None:
        prompt, details = usage.prompt_tokens or 0, usage.prompt_tokens_details or _Details()
        read = (
            details.cached_tokens
            or usage.prompt_cache_hit_tokens
            or usage.cached_tokens
            or usage.num_cached_tokens
            or 0
        )
        written = details.cache_write_tokens or 0
        # Gemini counts thinking in the total only.
        output = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt)
        reasoning = (usage.completion_tokens_details or _Details()).reasoning_tokens or usage.reasoning_tokens or 0
        self._assembly.count(prompt - read - written, output, read, written, reasoning)
        self._assembly.bill(usage.total())


def _is_whole(part: Part[ToolCall]) -> bool:
    if not part.pieces or not part.pieces[-1].rstrip().endswith("}"):
        return False
    try:
        jsontext.loads("".join(part.pieces))
    except ValueError:
        return False
    return True


def _joined(details: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """OpenRouter streams each entry of `reasoning_details` in pieces, and wants it back whole."""
    entries: list[dict[str, Any]] = []
    for (kind, _), run in groupby(details, lambda detail: (detail.get("type"), detail.get("index"))):
        pieces = list(run)
        if kind in ("reasoning.text", "reasoning.summary"):
            field = kind.removeprefix("reasoning.")
            entry = {key: value for piece in pieces for key, value in piece.items() if value not in (None, "")}
            pieces = [entry | {field: "".join(str(piece.get(field) or "") for piece in pieces)}]
        entries += pieces
    return entries
