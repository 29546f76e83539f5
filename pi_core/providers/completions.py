"""Requests in the OpenAI Chat Completions API, which most other servers speak too."""

from collections.abc import Sequence

from pi_core.messages import (
    AssistantContent,
    Content,
    TextContent,
    ThinkingContent,
    ToolCall,
    ToolResultMessage,
    text_of,
)
from pi_core.model import ModelRequest
from pi_core.providers.body import json_text
from pi_core.providers.caching import cache_key, cache_mark, keeps_long, session_headers
from pi_core.providers.completions_stream import DECODER as DECODER
from pi_core.providers.completions_stream import REASONING_FIELDS
from pi_core.providers.completions_stream import Stream as Stream
from pi_core.providers.completions_thinking import thinking_fields
from pi_core.providers.dialect import Json
from pi_core.providers.history import (
    GEMINI_UNSIGNED,
    IMAGE_FOLLOWS,
    IMAGES_OF_RESULTS,
    RESULTS_READ,
    Step,
    data_url,
    read_signature,
    repaired,
    user_content,
)
from pi_core.providers.route import Route
from pi_core.providers.schemas import object_schema

HISTORY_FIELD = "messages"
_UNSIGNED = {"google": {"thought_signature": GEMINI_UNSIGNED}}


def path(route: Route) -> str:
    return "/chat/completions"


def headers(request: ModelRequest, route: Route) -> dict[str, str]:
    names = []
    if route.compat.get("sendSessionAffinityHeaders"):
        names = ["x-client-request-id", "x-session-affinity"]
        if route.compat.get("sessionAffinityFormat", "openai") == "openai":
            names.append("session_id")
    return session_headers(request, route, *names)


def payload(request: ModelRequest, route: Route, max_tokens: int) -> Json:
    compat = route.compat
    body: Json = {"model": route.compat.get("deploymentName", route.model.id), "stream": True, "messages": []}
    body[compat.get("maxTokensField", "max_completion_tokens")] = max_tokens
    if request.system_prompt:
        role = "developer" if route.model.reasoning and compat.get("supportsDeveloperRole") else "system"
        body["messages"].append({"role": role, "content": request.system_prompt})
        conclude(body["messages"], request, route)
    if compat.get("supportsUsageInStreaming", True):
        body["stream_options"] = {"include_usage": True}
    if compat.get("supportsStore"):
        body["store"] = False
    if keeps_long(request, route):
        body["prompt_cache_retention"] = "24h"
    if compat.get("promptCacheKeyMode") == "enabled" or keeps_long(request, route):
        body |= cache_key(request, route)
    if route.model.reasoning:
        body |= thinking_fields(request, route, max_tokens)
    return body | _tools(request, route) | _routing(route) | route.sampling(request.thinking_level)


def _tools(request: ModelRequest, route: Route) -> Json:
    compat = route.compat
    if not request.tools:
        needed = compat.get("requiresToolsWithToolHistory") and any(m.role == "toolResult" for m in request.messages)
        return {"tools": []} if needed else {}
    tools = function_tools(request, route)
    tools[-1] |= _cache_mark(request, route)
    return {"tools": tools, "tool_stream": True} if compat.get("zaiToolStream") else {"tools": tools}


def function_tools(request: ModelRequest, route: Route) -> list[Json]:
    strict = {"strict": False} if route.compat.get("supportsStrictMode") else {}
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": object_schema(tool.parameters), **strict}
        for tool in request.tools
    ]
    return [{"type": "function", "function": function} for function in functions]


def _routing(route: Route) -> Json:
    """The user's wishes for a server that has others behind it."""
    compat = route.compat
    fields: Json = {}
    if routing := compat.get("openRouterRouting"):
        fields["provider"] = routing
    if routing := compat.get("vercelGatewayRouting"):
        fields["providerOptions"] = {"gateway": routing}
    if "vllmPriority" in compat:
        fields["priority"] = compat["vllmPriority"]
    return fields


def convert(step: Step, route: Route) -> list[Json]:
    message = step[0]
    if message.role != "assistant":
        content = user_content(message, route.model)
        return [_user(content)] if content else []
    blocks, results = repaired(message, step[1], route.model)
    return [_assistant(blocks, route), *_results(results, route)] if blocks else []


def conclude(items: list[Json], request: ModelRequest, route: Route) -> None:
    item, mark = items[-1], _cache_mark(request, route)
    if mark and item["content"]:
        if isinstance(item["content"], str):
            item["content"] = [{"type": "text", "text": item["content"]}]
        # Only text can carry the mark.
        if texts := [part for part in item["content"] if part["type"] == "text"]:
            texts[-1] |= mark


def _cache_mark(request: ModelRequest, route: Route) -> Json:
    """For gateways to Anthropic's models."""
    return cache_mark(request, route) if route.compat.get("cacheControlFormat") == "anthropic" else {}


def _user(content: Sequence[Content]) -> Json:
    if len(content) == 1 and content[0].type == "text":
        return {"role": "user", "content": content[0].text}
    parts = [
        {"type": "text", "text": block.text}
        if block.type == "text"
        else {"type": "image_url", "image_url": {"url": data_url(block)}}
        for block in content
    ]
    return {"role": "user", "content": parts}


def _assistant(blocks: list[AssistantContent], route: Route) -> Json:
    compat = route.compat
    item: Json = {"role": "assistant"}
    texts: list[str] = []
    for block in blocks:
        if block.type == "text":
            texts.append(block.text)
        elif block.type == "toolCall":
            item.setdefault("tool_calls", []).append(_call(block, route))
        elif compat.get("requiresThinkingAsText"):
            texts.append(block.thinking)
        else:
            _add_reasoning(item, block)
    refuses_null = compat.get("requiresNonNullAssistantContent") or compat.get("requiresAssistantAfterToolResult")
    item["content"] = "\n\n".join(texts) if texts or refuses_null else None
    # This server takes thinking back under another name than it sends it.
    if route.model.provider == "opencode-go" and "reasoning" in item:
        item["reasoning_content"] = item.pop("reasoning")
    if route.model.reasoning and compat.get("requiresReasoningContentOnAssistantMessages"):
        item.setdefault("reasoning_content", "")
    return item


def _add_reasoning(item: Json, block: ThinkingContent) -> None:
    """Send thinking back the way it came, which its signature records."""
    field = block.thinking_signature
    match None if field in REASONING_FIELDS else read_signature(field):
        case list() as details:
            item.setdefault("reasoning_details", []).extend(details)
        case {"reasoning_opaque": opaque, **rest}:
            item["reasoning_opaque"], field = opaque, str(rest.get("field"))
    if field and field in REASONING_FIELDS:
        item[field] = item.get(field, "") + block.thinking


def function_call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json_text(call.arguments)}}


def _call(call: ToolCall, route: Route) -> Json:
    item = function_call(call)
    match read_signature(call.thought_signature):
        case {"extra_content": extra}:
            item["extra_content"] = extra
        case _ if route.model.provider == "google":
            item["extra_content"] = _UNSIGNED
    return item


def _results(results: list[ToolResultMessage], route: Route) -> list[Json]:
    items: list[Json] = []
    for result in results:
        text = text_of(result.content) or IMAGE_FOLLOWS
        items.append({"role": "tool", "tool_call_id": result.tool_call_id, "content": text})
        if route.compat.get("requiresToolResultName"):
            items[-1]["name"] = result.tool_name
    # A tool message holds only text.
    if images := [block for result in results for block in result.content if block.type == "image"]:
        if route.compat.get("requiresAssistantAfterToolResult"):
            items.append({"role": "assistant", "content": RESULTS_READ})
        items.append(_user([TextContent(IMAGES_OF_RESULTS), *images]))
    return items
