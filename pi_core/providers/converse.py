"""Amazon Bedrock's Converse API. `eventstream` has unpacked its frames by the time they are read here."""

import re
from base64 import b64decode, b64encode
from typing import Any
from urllib.parse import quote

from msgspec import Struct
from msgspec.json import Decoder

from pi_core.messages import AssistantContent, Content, ThinkingContent, ToolResultMessage
from pi_core.model import ModelRequest
from pi_core.providers.assembly import Assembly, Part
from pi_core.providers.billing import with_hour_cache
from pi_core.providers.caching import keeps_long
from pi_core.providers.dialect import Json
from pi_core.providers.failures import ended_early, failure
from pi_core.providers.history import Step, repaired, user_content, without_error_images
from pi_core.providers.route import Route
from pi_core.providers.schemas import object_schema
from pi_core.providers.thinking import BINDING_BETA, INTERLEAVED_BETA, claude_adaptive, claude_budget, effort_from_low
from pi_core.tool import ToolSpec

HISTORY_FIELD = "messages"
# Bedrock refuses a conversation that has calls in it, unless some tool is declared.
_NO_TOOL = ToolSpec("no_tool", "There are no tools now. Never call this one.", {})
# The first versions of Claude that can do each of these.
_CACHES, _ADAPTS, _BINDS = (3, 5), (4, 6), (4, 7)


def path(route: Route) -> str:
    return f"/model/{quote(route.model.id, safe='')}/converse-stream"


def headers(request: ModelRequest, route: Route) -> dict[str, str]:
    return {"accept": "application/vnd.amazon.eventstream"}


def _label(route: Route) -> str:
    """The ARN of an application's inference profile does not say which model it is, but its `name` can."""
    return re.sub(r"[\s_.:]+", "-", f"{route.model.id} {route.model.name}".lower())


def _claude_version(route: Route) -> tuple[int, int] | None:
    label = _label(route)
    found = re.search(r"claude(?:-[a-z]+)?-(\d\d?)(?:-(\d\d?))?\b", label)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0) if "claude" in label else None


def payload(request: ModelRequest, route: Route, max_tokens: int) -> Json:
    body: Json = {"inferenceConfig": {"maxTokens": max_tokens}}
    if request.system_prompt.strip():
        body["system"] = [{"text": request.system_prompt}, *_cache_point(request, route)]
    had_tools = not request.tools and any(getattr(message, "tool_calls", None) for message in request.messages)
    if tools := [_NO_TOOL] if had_tools else request.tools:
        specs = [
            {
                "name": t.name,
                "description": t.description or t.name,
                "inputSchema": {"json": object_schema(t.parameters)},
            }
            for t in tools
        ]
        body["toolConfig"] = {"tools": [{"toolSpec": spec} for spec in specs]}
    if route.model.reasoning and (fields := _thinking(request, route, max_tokens)):
        body["additionalModelRequestFields"] = fields
    return body


def _thinking(request: ModelRequest, route: Route, max_tokens: int) -> Json:
    """Bedrock passes these fields on unread, so each family has its own."""
    level, label, version = request.thinking_level, _label(route), _claude_version(route)
    if version is None and "gpt-" not in label:
        named = route.config.get("thinkingLevelMap", {}).get(level)
        return {"reasoning_effort": named} if named else {}
    if level == "off":
        return {}
    effort = effort_from_low(route, level)
    if version is None:
        return {"reasoning_effort": effort} if "gpt-oss" in label else {"reasoning": {"effort": effort}}
    # GovCloud refuses the newer fields.
    government = "us-gov" in route.model.id or route.compat.get("region", "").startswith("us-gov-")
    fields: Json
    if route.compat.get("forceAdaptiveThinking", version >= _ADAPTS):
        binds = version >= _BINDS and not government
        fields = {"thinking": claude_adaptive(binds=binds), "output_config": {"effort": effort}}
        fields |= {"anthropic_beta": [BINDING_BETA]} if binds else {}
    elif thinking := claude_budget(request, max_tokens):
        fields = {"thinking": thinking, "anthropic_beta": [INTERLEAVED_BETA]}
    else:
        return {}
    if government:
        del fields["thinking"]["display"]
    return fields


def _cache_point(request: ModelRequest, route: Route) -> list[Json]:
    caches = (_claude_version(route) or (0, 0)) >= _CACHES and "claude-3-5-sonnet" not in _label(route)
    if request.cache_retention == "none" or not (caches or route.compat.get("cacheControlFormat") == "anthropic"):
        return []
    return [{"cachePoint": {"type": "default", **({"ttl": "1h"} if keeps_long(request, route) else {})}}]


def convert(step: Step, route: Route) -> list[Json]:
    message, said = step[0], []
    if message.role == "assistant":
        blocks, results = repaired(message, step[1], route.model)
        said = [item for block in blocks if (item := _said(block, route))]
        results, images = without_error_images(results)
        heard = [*map(_result, results), *map(_content, images)]
    else:
        heard = [_content(block) for block in user_content(message, route.model)]
    return [{"role": role, "content": content} for role, content in (("assistant", said), ("user", heard)) if content]


def conclude(items: list[Json], request: ModelRequest, route: Route) -> None:
    if items[-1]["role"] == "user":
        items[-1]["content"] += _cache_point(request, route)


def _content(block: Content) -> Json:
    if block.type == "text":
        return {"text": block.text}
    return {
        "image": {
            "format": block.mime_type.removeprefix("image/").replace("jpg", "jpeg"),
            "source": {"bytes": block.data},
        }
    }


def _said(block: AssistantContent, route: Route) -> Json | None:
    if block.type == "text":
        return _content(block)
    if block.type == "toolCall":
        return {"toolUse": {"toolUseId": block.id, "name": block.name, "input": _without_empty_keys(block.arguments)}}
    if not route.compat.get("supportsReasoningReplay", True):
        return None
    if block.redacted:
        return {"reasoningContent": {"redactedContent": block.thinking_signature}} if block.thinking_signature else None
    # Claude needs the signature, and the others refuse the field.
    if _claude_version(route) is None:
        return {"reasoningContent": {"reasoningText": {"text": block.thinking}}} if block.thinking.strip() else None
    if not block.thinking_signature:
        return {"text": block.thinking}
    return {"reasoningContent": {"reasoningText": {"text": block.thinking, "signature": block.thinking_signature}}}


def _without_empty_keys(value: Any) -> Any:
    """Bedrock streams such a key from a model, and then refuses to read it back."""
    if isinstance(value, dict):
        return {key: _without_empty_keys(item) for key, item in value.items() if key}
    return [_without_empty_keys(item) for item in value] if isinstance(value, list) else value


def _result(result: ToolResultMessage) -> Json:
    content, status = [_content(block) for block in result.content], "error" if result.is_error else "success"
    return {"toolResult": {"toolUseId": result.tool_call_id, "content": content, "status": status}}


class _ToolUse(Struct, rename="camel", gc=False):
    tool_use_id: str | None = None
    name: str | None = None
    input: str | None = None


class _Reasoning(Struct, rename="camel", gc=False):
    text: str | None = None
    signature: str | None = None
    redacted_content: str | None = None


class _Delta(Struct, rename="camel", gc=False):
    text: str | None = None
    tool_use: _ToolUse | None = None
    reasoning_content: _Reasoning | None = None


class _Block(Struct, rename="camel", gc=False):
    content_block_index: int | None = None
    start: _Delta | None = None
    delta: _Delta | None = None


class _Stop(Struct, rename="camel"):
    stop_reason: str | None = None


class _CacheDetail(Struct, rename="camel"):
    ttl: str | None = None
    input_tokens: int | None = None


class _Usage(Struct, rename="camel"):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    cache_details: list[_CacheDetail] | None = None


class _Metadata(Struct):
    usage: _Usage | None = None


class _Event(Struct, rename="camel", gc=False):
    content_block_start: _Block | None = None
    content_block_delta: _Block | None = None
    content_block_stop: _Block | None = None
    message_stop: _Stop | None = None
    metadata: _Metadata | None = None
    error: Any = None


DECODER = Decoder(_Event)


class Stream:
    def __init__(self, assembly: Assembly) -> None:
        self.done = False
        self._assembly = assembly
        self._reason: str | None = None
        self._parts: dict[int | None, Part[AssistantContent]] = {}
        self._sealed: dict[int, bytearray] = {}

    def read(self, events: list[_Event]) -> None:
        for event in events:
            if (block := event.content_block_delta) and block.delta:
                self._add(block.content_block_index, block.delta)
            elif (block := event.content_block_start) and block.start and (use := block.start.tool_use):
                self._parts[block.content_block_index] = self._assembly.call(use.tool_use_id, use.name or "")
            elif (block := event.content_block_stop) and (part := self._parts.pop(block.content_block_index, None)):
                self._assembly.end(part)
            elif event.message_stop:
                self._reason = event.message_stop.stop_reason
            elif event.metadata:
                self._count(event.metadata.usage or _Usage())
                self.done = self._reason is not None
            elif event.error:
                raise failure(event.error)

    def finish(self) -> None:
        self._assembly.reply.raw_stop_reason = self._reason
        if self._reason is None:
            raise ended_early()
        for index, data in self._sealed.items():
            if isinstance(block := self._assembly.reply.content[index], ThinkingContent):
                block.redacted, block.thinking_signature = True, b64encode(data).decode()
        self._assembly.finish(self._reason)

    def _add(self, index: int | None, delta: _Delta) -> None:
        """Only a call has an event that starts it."""
        part = self._parts.get(index)
        if delta.tool_use:
            if part:
                part.add(delta.tool_use.input or "")
        elif reasoning := delta.reasoning_content:
            if not (part and part.block.type == "thinking"):
                part = self._parts[index] = self._assembly.thinking()
            part.add(reasoning.text or "")
            if reasoning.signature and isinstance(block := part.block, ThinkingContent):
                block.thinking_signature = (block.thinking_signature or "") + reasoning.signature
            if reasoning.redacted_content:
                # Each piece is base64 of its own, so they can only be joined as bytes.
                self._sealed.setdefault(part.index, bytearray()).extend(b64decode(reasoning.redacted_content))
        elif delta.text:
            if not (part and part.block.type == "text"):
                part = self._parts[index] = self._assembly.text()
            part.add(delta.text)

    def _count(self, usage: _Usage) -> None:
        read, written = usage.cache_read_input_tokens or 0, usage.cache_write_input_tokens or 0
        self._assembly.count(usage.input_tokens or 0, usage.output_tokens or 0, read, written)
        for_an_hour = sum(detail.input_tokens or 0 for detail in usage.cache_details or () if detail.ttl == "1h")
        counted = self._assembly.reply.usage
        counted.cost = with_hour_cache(counted, for_an_hour, self._assembly.route)
