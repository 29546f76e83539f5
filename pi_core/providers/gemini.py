"""Gemini's own API, which Vertex AI speaks too."""

import re
from typing import Any
from urllib.parse import quote

from msgspec import Struct
from msgspec.json import Decoder

from pi_core.messages import AssistantContent, Content, TextContent, ThinkingContent, ToolResultMessage, text_of
from pi_core.model import ModelRequest
from pi_core.providers.assembly import Assembly, Part
from pi_core.providers.body import argument_text
from pi_core.providers.caching import session_headers
from pi_core.providers.dialect import Json
from pi_core.providers.failures import declined, ended_early, failure
from pi_core.providers.history import (
    GEMINI_UNSIGNED,
    IMAGE_FOLLOWS,
    IMAGES_OF_RESULTS,
    Step,
    is_own,
    repaired,
    user_content,
)
from pi_core.providers.route import Route
from pi_core.providers.schemas import const_as_enum, object_schema
from pi_core.providers.thinking import budget_level

HISTORY_FIELD = "contents"
# For the models that take a budget, by the first part of an id that fits. Any other decides for itself.
_BUDGETS = {
    "2.5-pro": {"minimal": 128, "low": 2048, "medium": 8192, "high": 32_768},
    "2.5-flash-lite": {"minimal": 512, "low": 2048, "medium": 8192, "high": 24_576},
    "2.5-flash": {"minimal": 128, "low": 2048, "medium": 8192, "high": 24_576},
}
_ITS_OWN_BUDGET = -1


def path(route: Route) -> str:
    return f"/models/{quote(route.model.id.removeprefix('models/'), safe='@')}:streamGenerateContent?alt=sse"


def headers(request: ModelRequest, route: Route) -> dict[str, str]:
    return session_headers(request, route)


def payload(request: ModelRequest, route: Route, max_tokens: int) -> Json:
    body: Json = {"generationConfig": {"maxOutputTokens": max_tokens}}
    if request.system_prompt:
        body["systemInstruction"] = {"role": "user", "parts": [{"text": request.system_prompt}]}
    if request.tools:
        declarations = [
            {
                "name": tool.name,
                "description": tool.description,
                "parametersJsonSchema": const_as_enum(object_schema(tool.parameters)),
            }
            for tool in request.tools
        ]
        body["tools"] = [{"functionDeclarations": declarations}]
    if route.model.reasoning:
        body["generationConfig"]["thinkingConfig"] = _thinking(request, route)
    return body


def _thinking(request: ModelRequest, route: Route) -> Json:
    if request.thinking_level == "off":
        return {"thinkingBudget": 0}
    model_id, level = route.model.id.lower(), (route.effort(request.thinking_level) or "high").lower()
    by_level = (_version(route) or 0) >= 3 or re.search(r"gemini-flash.*-latest|gemma-?4", model_id)
    if route.compat.get("thinkingConfig", "level" if by_level else "budget") == "level":
        return {"includeThoughts": True, "thinkingLevel": level.upper()}
    usual = next((budgets for name, budgets in _BUDGETS.items() if name in model_id), {})
    tokens = {**usual, **request.thinking_budgets}.get(budget_level(level), _ITS_OWN_BUDGET)
    return {"includeThoughts": True, "thinkingBudget": tokens}


def _version(route: Route) -> int | None:
    found = re.search(r"gemini(?:-live)?-(\d{1,3})", route.model.id.lower())
    return int(found[1]) if found else None


def convert(step: Step, route: Route) -> list[Json]:
    message = step[0]
    if message.role != "assistant":
        content = user_content(message, route.model)
        return [{"role": "user", "parts": [_part(block) for block in content]}] if content else []
    blocks, results = repaired(message, step[1], route.model)
    version = _version(route)
    with_ids = route.compat.get("requiresToolCallId", (version or 0) >= 3)
    # Before Gemini 3, a function's response holds no image.
    holds_images = version is None or version >= 3
    images = [] if holds_images else [image for result in results for image in _images(result)]
    said = [_said(block, with_ids) for block in blocks]
    # Only a reply's first call is signed. Vertex AI has been seen to refuse the stand-in.
    if results and route.model.provider == "google" and (version or 0) >= 3 and not is_own(message, route.model):
        next(part for part in said if "functionCall" in part)["thoughtSignature"] = GEMINI_UNSIGNED
    turns = [
        ("model", said),
        ("user", [_result(result, with_ids, holds_images) for result in results]),
        ("user", [{"text": IMAGES_OF_RESULTS}, *images] if images else []),
    ]
    return [{"role": role, "parts": parts} for role, parts in turns if parts]


def conclude(items: list[Json], request: ModelRequest, route: Route) -> None:
    """Gemini caches a prefix unasked."""


def _part(block: Content) -> Json:
    if block.type == "text":
        return {"text": block.text}
    return {"inlineData": {"mimeType": block.mime_type, "data": block.data}}


def _said(block: AssistantContent, with_ids: bool) -> Json:
    part: Json
    if block.type == "text":
        part, signature = {"text": block.text}, block.text_signature
    elif block.type == "thinking":
        part, signature = {"text": block.thinking, "thought": True}, block.thinking_signature
    else:
        call = {"name": block.name, "args": block.arguments} | ({"id": block.id} if with_ids else {})
        part, signature = {"functionCall": call}, block.thought_signature
    # A signature that is not base64 would fail this request and every later one.
    if signature and re.fullmatch(r"[\w+/-]+={0,2}", signature, re.ASCII):
        part["thoughtSignature"] = signature
    return part


def _images(result: ToolResultMessage) -> list[Json]:
    return [_part(block) for block in result.content if block.type == "image"]


def _result(result: ToolResultMessage, with_ids: bool, holds_images: bool) -> Json:
    outcome = {"error" if result.is_error else "output": text_of(result.content) or IMAGE_FOLLOWS}
    response: Json = {"name": result.tool_name, "response": outcome}
    if with_ids:
        response["id"] = result.tool_call_id
    if holds_images and (images := _images(result)):
        response["parts"] = images
    return {"functionResponse": response}


class _Call(Struct):
    id: str | None = None
    name: str | None = None
    args: Any = None


class _Part(Struct, rename="camel", gc=False):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _Call | None = None


class _Content(Struct, gc=False):
    parts: list[_Part] | None = None


class _Candidate(Struct, rename="camel", gc=False):
    content: _Content | None = None
    finish_reason: str | None = None


class _Usage(Struct, rename="camel", gc=False):
    prompt_token_count: int | None = None
    cached_content_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None


class _Feedback(Struct, rename="camel"):
    block_reason: str | None = None


class _Chunk(Struct, rename="camel", gc=False):
    response_id: str | None = None
    model_version: str | None = None
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: _Feedback | None = None
    error: Any = None


DECODER = Decoder(_Chunk)


class Stream:
    def __init__(self, assembly: Assembly) -> None:
        # There is no last event: the usage may follow the reason.
        self.done = False
        self._assembly = assembly
        self._reason: str | None = None
        self._usage: _Usage | None = None
        self._words: Part[TextContent | ThinkingContent] | None = None

    def read(self, events: list[_Chunk]) -> None:
        for chunk in events:
            if chunk.error:
                raise failure(chunk.error)
            if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
                raise declined(chunk.prompt_feedback.block_reason)
            self._usage = chunk.usage_metadata or self._usage
            if chunk.candidates:
                candidate = chunk.candidates[0]
                self._reason = candidate.finish_reason or self._reason
                for part in (candidate.content and candidate.content.parts) or ():
                    self._take(part)
        if events and not self._assembly.reply.response_id:
            self._assembly.identify(events[-1].response_id, events[-1].model_version)
        if usage := self._usage:
            cached, thoughts = usage.cached_content_token_count or 0, usage.thoughts_token_count or 0
            fresh, output = (usage.prompt_token_count or 0) - cached, (usage.candidates_token_count or 0) + thoughts
            self._assembly.count(fresh, output, cached, reasoning=thoughts)

    def finish(self) -> None:
        self._assembly.reply.raw_stop_reason = self._reason
        if self._reason is None:
            raise ended_early()
        self._assembly.finish(self._reason)

    def _take(self, part: _Part) -> None:
        """A signature belongs to the part that it came with, even to one without words."""
        if call := part.function_call:
            self._end_words()
            made = self._assembly.call(call.id, call.name or "")
            made.block.thought_signature = part.thought_signature
            made.add(argument_text(call.args))
            self._assembly.end(made)
        elif part.text or part.thought_signature:
            if self._words is None or (self._words.block.type == "thinking") != bool(part.thought):
                self._end_words()
                self._words = self._assembly.thinking() if part.thought else self._assembly.text()
            self._words.add(part.text or "")
            block = self._words.block
            if block.type == "thinking":
                block.thinking_signature = part.thought_signature or block.thinking_signature
            else:
                block.text_signature = part.thought_signature or block.text_signature

    def _end_words(self) -> None:
        if self._words:
            self._assembly.end(self._words)
            self._words = None
