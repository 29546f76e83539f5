"""The Anthropic Messages API."""

from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import astuple

from pi_core.messages import AssistantContent, ImageContent, ThinkingContent, ToolResultMessage
from pi_core.model import ModelRequest, ThinkingLevel
from pi_core.providers.assembly import Assembly, Part
from pi_core.providers.body import argument_text
from pi_core.providers.dialect import Json
from pi_core.providers.failures import ended_early, failure
from pi_core.providers.history import Step, repaired, user_content
from pi_core.providers.route import Route
from pi_core.providers.schemas import object_schema

PATH = "/v1/messages"
HISTORY_FIELD = "messages"
_CACHE = {"cache_control": {"type": "ephemeral"}}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192}
_LEAST_BUDGET, _HIGH_BUDGET = 1024, 16_384


def headers(route: Route) -> dict[str, str]:
    beta = {"anthropic-beta": "thinking-binding-controls-2026-08-01"} if _binds_thinking(route) else {}
    return {"anthropic-version": "2023-06-01", **beta}


def _binds_thinking(route: Route) -> bool:
    """Such a model refuses thinking whose earlier messages have changed, as they do in a `context` handler."""
    return route.compat.get("supportsMidConvoEffort", False)


def payload(request: ModelRequest, route: Route, max_tokens: int) -> Json:
    body: Json = {"model": route.model.id, "stream": True, "max_tokens": max_tokens}
    if request.system_prompt.strip():
        body["system"] = [{"type": "text", "text": request.system_prompt, **_CACHE}]
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": object_schema(tool.parameters)}
            for tool in request.tools
        ]
        if route.compat.get("supportsCacheControlOnTools", True):
            body["tools"][-1] |= _CACHE
    return body | _thinking(route, request.thinking_level, max_tokens) if route.model.reasoning else body


def _thinking(route: Route, level: ThinkingLevel, max_tokens: int) -> Json:
    if level != "off" and (route.compat.get("forceAdaptiveThinking") or _binds_thinking(route)):
        thinking: Json = {"type": "adaptive", "display": "summarized"}
        if _binds_thinking(route):
            thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        effort = route.effort(level)
        return {"thinking": thinking, "output_config": {"effort": "low" if effort == "minimal" else effort}}
    # The budget comes out of max_tokens, and must leave room for an answer.
    budget = min(_BUDGETS.get(level, _HIGH_BUDGET), max_tokens // 2)
    if level == "off" or budget < _LEAST_BUDGET:
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def convert(step: Step, route: Route, last: bool) -> list[Json]:
    message = step[0]
    if message.role == "assistant":
        blocks, results = repaired(message, step[1], route.model)
        said, heard = [_block(block, route) for block in blocks], [_result(result, route) for result in results]
    else:
        said, heard = [], [_block(block, route) for block in user_content(message, route.model)]
    if last and heard:
        heard[-1] |= _CACHE
    turns = ("assistant", [block for block in said if block]), ("user", heard)
    return [{"role": role, "content": content} for role, content in turns if content]


def _block(block: AssistantContent | ImageContent, route: Route) -> Json:
    match block.type:
        case "text":
            return {"type": "text", "text": block.text}
        case "image":
            return {"type": "image", "source": {"type": "base64", "media_type": block.mime_type, "data": block.data}}
        case "toolCall":
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.arguments}
        case "thinking" if block.redacted:
            return {"type": "redacted_thinking", "data": block.thinking_signature}
        case "thinking" if block.thinking_signature or route.compat.get("allowEmptySignature"):
            return {"type": "thinking", "thinking": block.thinking, "signature": block.thinking_signature or ""}
        case "thinking":
            return {"type": "text", "text": block.thinking}


def _result(result: ToolResultMessage, route: Route) -> Json:
    content = [_block(block, route) for block in result.content]
    # An error may hold only text.
    is_error = result.is_error and all(block.type == "text" for block in result.content)
    return {"type": "tool_result", "tool_use_id": result.tool_call_id, "content": content, "is_error": is_error}


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    stop_reason: str | None = None


class _Block(Struct):
    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _Message(Struct):
    id: str | None = None
    model: str | None = None
    usage: _Usage | None = None


class _Event(Struct, gc=False):
    type: str | None = None
    index: int | None = None
    delta: _Delta | None = None
    content_block: _Block | None = None
    message: _Message | str | None = None
    usage: _Usage | None = None
    error: Any = None


DECODER = Decoder(_Event)


class Stream:
    def __init__(self, assembly: Assembly) -> None:
        self.done = False
        self._assembly = assembly
        self._reason: str | None = None
        self._parts: dict[int | None, Part[AssistantContent]] = {}
        self._tokens = [0, 0, 0, 0]

    def read(self, events: list[_Event]) -> None:
        for event in events:
            delta, part = event.delta, self._parts.get(event.index)
            match event.type:
                case "content_block_delta" if delta and part:
                    part.add(delta.text or delta.thinking or delta.partial_json or "")
                    if delta.signature and isinstance(block := part.block, ThinkingContent):
                        block.thinking_signature = (block.thinking_signature or "") + delta.signature
                case "content_block_start" if event.content_block:
                    if started := self._start(event.content_block):
                        self._parts[event.index] = started
                case "content_block_stop" if part:
                    self._assembly.end(part)
                case "message_start" if isinstance(event.message, _Message):
                    self._assembly.identify(event.message.id, event.message.model)
                    self._count(event.message.usage)
                case "message_delta":
                    self._reason = (delta and delta.stop_reason) or self._reason
                    self._count(event.usage)
                case "message_stop":
                    self.done = True
                case "error" | None if event.type or event.error:
                    raise failure(event.error or event.message)

    def finish(self) -> None:
        self._assembly.reply.raw_stop_reason = self._reason
        if not (self.done and self._reason):
            raise ended_early()
        self._assembly.finish(self._reason)

    def _start(self, block: _Block) -> Part[AssistantContent] | None:
        part: Part[AssistantContent]
        match block.type:
            case "text":
                part = self._assembly.text()
                part.add(block.text or "")
            case "thinking" | "redacted_thinking":
                part = thought = self._assembly.thinking()
                thought.add(block.thinking or "")
                thought.block.thinking_signature = block.signature or block.data or None
                thought.block.redacted = block.type != "thinking"
            case "tool_use":
                part = self._assembly.call(block.id, block.name or "")
                part.add(argument_text(block.input))
            case _:
                return None
        return part

    def _count(self, usage: _Usage | None) -> None:
        """Each report is a running total, and may leave out what an earlier one said."""
        if usage:
            self._tokens = [new or old for new, old in zip(astuple(usage), self._tokens, strict=True)]
            self._assembly.count(*self._tokens)
