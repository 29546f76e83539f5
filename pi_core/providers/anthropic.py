"""The Anthropic Messages API."""

from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from pi_core.messages import AssistantContent, ImageContent, ThinkingContent, ToolResultMessage, text_of
from pi_core.model import ModelRequest, ThinkingLevel
from pi_core.providers.assembly import Assembly, Part
from pi_core.providers.billing import Bill, with_hour_cache
from pi_core.providers.body import argument_text
from pi_core.providers.caching import cache_mark, session_headers
from pi_core.providers.dialect import Json
from pi_core.providers.failures import ended_early, failure
from pi_core.providers.history import Step, repaired, user_content, without_error_images
from pi_core.providers.route import Route
from pi_core.providers.schemas import object_schema
from pi_core.providers.thinking import (
    BINDING_BETA,
    INTERLEAVED_BETA,
    claude_adaptive,
    claude_budget,
    effort_from_low,
    marked_level,
    marks_effort,
)

HISTORY_FIELD = "messages"
_STREAMED_INPUT_BETA = "fine-grained-tool-streaming-2025-05-14"
_EFFORT_MARKS_BETA = "mid-conversation-output-config-2026-07-01"


def path(route: Route) -> str:
    return "/v1/messages"


def headers(request: ModelRequest, route: Route) -> dict[str, str]:
    betas = []
    if request.tools and not route.compat.get("supportsEagerToolInputStreaming", True):
        betas.append(_STREAMED_INPUT_BETA)
    if route.nearest_level(request.thinking_level) != "off" and not _adapts(route):
        betas.append(INTERLEAVED_BETA)
    if marks_effort(route):
        betas += [_EFFORT_MARKS_BETA, BINDING_BETA]
    names = ["x-session-affinity"] if route.compat.get("sendSessionAffinityHeaders") else []
    beta = {"anthropic-beta": ",".join(betas)} if betas else {}
    return {"anthropic-version": "2023-06-01", **beta, **session_headers(request, route, *names)}


def _adapts(route: Route) -> bool:
    return route.compat.get("forceAdaptiveThinking") or marks_effort(route)


def payload(request: ModelRequest, route: Route, max_tokens: int) -> Json:
    body: Json = {"model": route.model.id, "stream": True, "max_tokens": max_tokens}
    mark = cache_mark(request, route)
    if request.system_prompt.strip():
        body["system"] = [{"type": "text", "text": request.system_prompt, **mark}]
    if request.tools:
        # Without it, the server is silent until it has a whole argument, such as a file.
        eager = {"eager_input_streaming": True} if route.compat.get("supportsEagerToolInputStreaming", True) else {}
        body["tools"] = [
            {"name": t.name, "description": t.description, "input_schema": object_schema(t.parameters), **eager}
            for t in request.tools
        ]
        if route.compat.get("supportsCacheControlOnTools", True):
            body["tools"][-1] |= mark
    return body | _thinking(request, route, max_tokens) if route.model.reasoning else body


def _thinking(request: ModelRequest, route: Route, max_tokens: int) -> Json:
    if request.thinking_level == "off" or not _adapts(route):
        return {"thinking": claude_budget(request, max_tokens) or {"type": "disabled"}}
    # Beside marks, this effort only has to stay the same, and below any cap that an organisation sets.
    effort = "low" if marks_effort(route) else effort_from_low(route, request.thinking_level)
    return {"thinking": claude_adaptive(binds=marks_effort(route)), "output_config": {"effort": effort}}


def convert(step: Step, route: Route) -> list[Json]:
    message, marks, said = step[0], [], []
    if message.role == "assistant":
        blocks, results = repaired(message, step[1], route.model)
        results, images = without_error_images(results)
        said = [_block(block, route) for block in blocks]
        heard = [_result(result, route) for result in results] + [_block(block, route) for block in images]
        if said and (level := marked_level(message, route)):
            marks.append(_effort_mark(route, level))
    else:
        heard = [_block(block, route) for block in user_content(message, route.model)]
    turns = ("assistant", said), ("user", heard)
    return marks + [{"role": role, "content": content} for role, content in turns if content]


def conclude(items: list[Json], request: ModelRequest, route: Route) -> None:
    if items[-1]["role"] == "user":
        items[-1]["content"][-1] |= cache_mark(request, route)
    if marks_effort(route):
        items.append(_effort_mark(route, request.thinking_level))


def _effort_mark(route: Route, level: ThinkingLevel) -> Json:
    return {"role": "system", "content": [], "output_config": {"effort": effort_from_low(route, level)}}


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
    has_image = any(block.type == "image" for block in result.content)
    content = [_block(block, route) for block in result.content] if has_image else text_of(result.content)
    return {"type": "tool_result", "tool_use_id": result.tool_call_id, "content": content, "is_error": result.is_error}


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


class _Details(Struct):
    ephemeral_1h_input_tokens: int | None = None
    thinking_tokens: int | None = None


class _Usage(Bill):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_creation: _Details | None = None
    output_tokens_details: _Details | None = None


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
        self._tokens = [0] * 6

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
        if usage is None:
            return
        report = (
            usage.input_tokens,
            usage.output_tokens,
            usage.cache_read_input_tokens,
            usage.cache_creation_input_tokens,
            (usage.output_tokens_details or _Details()).thinking_tokens,
            (usage.cache_creation or _Details()).ephemeral_1h_input_tokens,
        )
        self._tokens = [new or old for new, old in zip(report, self._tokens, strict=True)]
        self._assembly.count(*self._tokens[:-1])
        counted = self._assembly.reply.usage
        counted.cost = with_hour_cache(counted, self._tokens[-1], self._assembly.route)
        self._assembly.bill(usage.total())
