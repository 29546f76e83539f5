"""The OpenAI Responses API, with nothing stored on the server: each request carries the whole conversation."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from pi_core.messages import AssistantContent, Content, text_of
from pi_core.model import ModelRequest, ThinkingLevel
from pi_core.providers.assembly import Assembly, Part
from pi_core.providers.billing import at_service_tier
from pi_core.providers.body import argument_text, json_text
from pi_core.providers.caching import cache_key, keeps_long, session_headers
from pi_core.providers.dialect import Json
from pi_core.providers.failures import ended_early, failure
from pi_core.providers.history import Step, data_url, is_own, read_signature, repaired, user_content
from pi_core.providers.route import Route
from pi_core.providers.schemas import object_schema
from pi_core.providers.thinking import marked_level, marks_effort

HISTORY_FIELD = "input"
_LEAST_OUTPUT_TOKENS = 16


def path(route: Route) -> str:
    return "/responses"


def headers(request: ModelRequest, route: Route) -> dict[str, str]:
    if route.model.api == "azure-openai-responses":
        return {}
    names = ["session-id"] if route.compat.get("sessionAffinityFormat", "openai") == "openai" else []
    return session_headers(request, route, "x-client-request-id", *names)


def payload(request: ModelRequest, route: Route, max_tokens: int) -> Json:
    compat, level = route.compat, request.thinking_level
    body: Json = {"model": route.compat.get("deploymentName", route.model.id), "stream": True, "store": False}
    if request.system_prompt:
        role = "developer" if route.model.reasoning and compat.get("supportsDeveloperRole", True) else "system"
        body["input"] = [{"role": role, "content": request.system_prompt}]
    if request.tools:
        # Strict, the default here, would make every optional parameter required.
        strict = {"strict": False} if compat.get("supportsStrictMode", True) else {}
        body["tools"] = [
            {
                "type": "function",
                "name": t.name,
                "description": t.description,
                "parameters": object_schema(t.parameters),
            }
            | strict
            for t in request.tools
        ]
    if compat.get("supportsMaxOutputTokens", True):
        body["max_output_tokens"] = max(max_tokens, _LEAST_OUTPUT_TOKENS)
    if route.model.reasoning and level == "off":
        body["reasoning"] = {"effort": route.effort(level) or "none"}
    elif route.model.reasoning:
        # Beside marks, this effort only has to stay the same.
        body["reasoning"] = {"effort": "medium" if marks_effort(route) else route.effort(level), "summary": "auto"}
    # xAI's models may reason at any level.
    if route.model.reasoning and (level != "off" or route.model.provider == "xai"):
        body["include"] = ["reasoning.encrypted_content"]
    return body | cache_key(request, route) | _retention(request, route) | route.sampling(level)


def _retention(request: ModelRequest, route: Route) -> Json:
    long = keeps_long(request, route) and route.model.api != "azure-openai-responses"
    if not route.compat.get("supportsExplicitPromptCacheMode"):
        return {"prompt_cache_retention": "24h"} if long else {}
    if request.cache_retention == "none":
        return {"prompt_cache_options": {"mode": "explicit"}}
    return {"prompt_cache_options": {"ttl": "30m"}} if long else {}


def convert(step: Step, route: Route) -> list[Json]:
    message = step[0]
    if message.role != "assistant":
        content = user_content(message, route.model)
        return [{"role": "user", "content": _parts(content)}] if content else []
    blocks, results = repaired(message, step[1], route.model)
    items: list[Json] = []
    # An item's id ties it to the reasoning before it, and is refused without that reasoning.
    with_id = is_own(message, route.model)
    for block in blocks:
        if item := _item(block, with_id):
            items.append(item)
        else:
            with_id = False
    if items and (level := marked_level(message, route)):
        items.insert(0, _effort_mark(route, level))
    for result in results:
        has_image = any(block.type == "image" for block in result.content)
        output = _parts(result.content) if has_image else text_of(result.content)
        items.append(
            {"type": "function_call_output", "call_id": result.tool_call_id.partition("|")[0], "output": output}
        )
    return items


def conclude(items: list[Json], request: ModelRequest, route: Route) -> None:
    if marks_effort(route):
        items.append(_effort_mark(route, request.thinking_level))


def _effort_mark(route: Route, level: ThinkingLevel) -> Json:
    return {"type": "configuration_update", "reasoning": {"effort": route.effort(level)}}


def _item(block: AssistantContent, with_id: bool) -> Json | None:
    if block.type == "toolCall":
        call_id, _, item_id = block.id.partition("|")
        call = {
            "type": "function_call",
            "call_id": call_id,
            "name": block.name,
            "arguments": json_text(block.arguments),
            "status": "completed",
        }
        return call | {"id": item_id} if with_id and item_id.startswith("fc_") else call
    signed = read_signature(block.text_signature if block.type == "text" else block.thinking_signature)
    signed = signed if isinstance(signed, dict) else {}
    if block.type == "thinking":
        # With only its id, the server would look for it in a store that was never written.
        return signed if signed.get("encrypted_content") or signed.get("content") else None
    item: Json = {"type": "message", "role": "assistant", "content": block.text}
    if with_id and signed.get("id"):
        content = [{"type": "output_text", "text": block.text, "annotations": []}]
        item |= {"id": signed["id"], "status": "completed", "content": content}
    return item | {"phase": signed["phase"]} if signed.get("phase") else item


def _parts(content: Sequence[Content]) -> list[Json]:
    return [
        {"type": "input_text", "text": block.text}
        if block.type == "text"
        else {"type": "input_image", "image_url": data_url(block), "detail": "auto"}
        for block in content
    ]


class _Details(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Response(Struct):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    service_tier: str | None = None
    output: list[Json] | None = None
    usage: _Usage | None = None
    error: Any = None
    incomplete_details: Json | None = None


class _Event(Struct, gc=False):
    type: str | None = None
    output_index: int | None = None
    delta: str | Json | list[Any] | None = None
    item: Json | None = None
    response: _Response | None = None
    error: Any = None
    message: Any = None
    code: Any = None


DECODER = Decoder(_Event)
_DELTAS = frozenset(
    f"response.{kind}.delta"
    for kind in ("output_text", "refusal", "reasoning_summary_text", "reasoning_text", "function_call_arguments")
)


class Stream:
    def __init__(self, assembly: Assembly) -> None:
        self.done = False
        self._assembly = assembly
        self._response: _Response | None = None
        self._status = ""
        self._parts: dict[int | None, Part[AssistantContent]] = {}

    def read(self, events: list[_Event]) -> None:
        for event in events:
            kind, part = event.type, self._parts.get(event.output_index)
            if kind in _DELTAS:
                if part and type(event.delta) is str:
                    part.add(event.delta)
            elif kind == "response.reasoning_summary_part.added" and part and part.pieces:
                part.add("\n\n")
            elif kind == "response.output_item.added" and event.item:
                if started := self._start(event.item):
                    self._parts[event.output_index] = started
            elif kind == "response.output_item.done" and event.item:
                if part := self._parts.pop(event.output_index, None) or self._start(event.item):
                    self._end(part, event.item)
            elif kind in ("response.completed", "response.incomplete", "response.failed"):
                self._conclude(event.response or _Response(), kind.removeprefix("response."))
            elif kind == "error" or event.error:
                raise failure(event.error or {"message": event.message, "code": event.code})

    def finish(self) -> None:
        if self._response is None:
            raise ended_early()
        status, reason = self._status, (self._response.incomplete_details or {}).get("reason")
        self._assembly.reply.raw_stop_reason = f"incomplete.{reason}" if reason else status
        self._assembly.finish(str(reason or status))

    def _start(self, item: Json) -> Part[AssistantContent] | None:
        match item:
            case {"type": "message"}:
                return self._assembly.text()
            case {"type": "reasoning"}:
                return self._assembly.thinking()
            case {"type": "function_call", "name": str(name)}:
                # Pi's sessions keep both ids in this form.
                ids = [str(item[key]) for key in ("call_id", "id") if item.get(key)]
                return self._assembly.call("|".join(ids), name)
        return None

    def _end(self, part: Part[AssistantContent], item: Json) -> None:
        """The finished item has the last word, as some servers send no deltas."""
        block = part.block
        if block.type == "toolCall":
            whole = argument_text(item.get("arguments"))
        elif block.type == "thinking":
            whole = "\n\n".join(_texts(item.get("summary")) or _texts(item.get("content")))
            block.thinking_signature = json_text(item)
        else:
            whole = "".join(_texts(item.get("content")))
            phase = {"phase": item["phase"]} if item.get("phase") else {}
            block.text_signature = json_text({"v": 1, "id": item.get("id"), **phase})
        if not part.pieces:
            part.add(whole)
        elif whole:
            part.pieces = [whole]
        self._assembly.end(part)

    def _conclude(self, response: _Response, status: str) -> None:
        # Some servers leave the status as it was at the start.
        self._status = response.status if response.status in ("failed", "cancelled", "incomplete") else status
        self._assembly.identify(response.id, response.model)
        if usage := response.usage:
            given, made = usage.input_tokens_details or _Details(), usage.output_tokens_details or _Details()
            read, written = given.cached_tokens or 0, given.cache_write_tokens or 0
            fresh = (usage.input_tokens or 0) - read - written
            self._assembly.count(fresh, usage.output_tokens or 0, read, written, made.reasoning_tokens or 0)
            counted = self._assembly.reply.usage
            counted.cost = at_service_tier(counted.cost, response.service_tier, self._assembly.route.model.id)
        if self._status == "failed" or response.error:
            raise failure(response.error or "The response failed.")
        self._complete_from(response.output or [])
        self.done, self._response = True, response

    def _complete_from(self, output: list[Json]) -> None:
        """Azure sends a reasoning item's encrypted content only at the very end, and some servers every item."""
        if not self._assembly.reply.content:
            for item in output:
                if part := self._start(item):
                    self._end(part, item)
        sealed = {str(item.get("id")): item.get("encrypted_content") for item in output}
        for block in self._assembly.reply.content:
            if block.type == "thinking" and (item := read_signature(block.thinking_signature)):
                content = item.get("encrypted_content") or sealed.get(str(item.get("id")))
                block.thinking_signature = json_text(item | {"encrypted_content": content} if content else item)


def _texts(parts: Any) -> list[str]:
    listed = parts if isinstance(parts, list) else []
    texts = [part.get("refusal") or part.get("text") for part in listed if isinstance(part, dict)]
    return [text if isinstance(text, str) else json_text(text) for text in texts if text is not None]
