"""Requests in the OpenAI Chat Completions API, which most other servers speak too."""

from collections.abc import Sequence

from pi_core.messages import AssistantContent, Content, ThinkingContent, ToolCall, ToolResultMessage, text_of
from pi_core.model import ModelRequest, ThinkingLevel
from pi_core.providers.body import json_text
from pi_core.providers.completions_stream import DECODER as DECODER
from pi_core.providers.completions_stream import REASONING_FIELDS
from pi_core.providers.completions_stream import Stream as Stream
from pi_core.providers.dialect import Json
from pi_core.providers.history import Step, data_url, read_signature, repaired, user_content
from pi_core.providers.route import Route
from pi_core.providers.schemas import object_schema

PATH = "/chat/completions"
HISTORY_FIELD = "messages"
# Gemini refuses a call without its signature, and documents this value for calls that other models made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def headers(route: Route) -> dict[str, str]:
    return {}


def payload(request: ModelRequest, route: Route, max_tokens: int) -> Json:
    compat = route.compat
    body: Json = {"model": route.model.id, "stream": True, "messages": []}
    body[compat.get("maxTokensField", "max_completion_tokens")] = max_tokens
    if request.system_prompt:
        role = "developer" if route.model.reasoning and compat.get("supportsDeveloperRole") else "system"
        body["messages"].append(_marked({"role": role, "content": request.system_prompt}, route))
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": object_schema(t.parameters)},
            }
            for t in request.tools
        ]
    if compat.get("supportsUsageInStreaming", True):
        body["stream_options"] = {"include_usage": True}
    if compat.get("supportsStore"):
        body["store"] = False
    if request.session_id and compat.get("promptCacheKeyMode") == "enabled":
        body["prompt_cache_key"] = request.session_id[:64]
    if routing := compat.get("openRouterRouting"):
        body["provider"] = routing
    if route.model.reasoning:
        body |= _thinking(route, request.thinking_level)
    return body | route.sampling(request.thinking_level)


def _thinking(route: Route, level: ThinkingLevel) -> Json:
    on, effort = level != "off", route.effort(level)
    usual = {"reasoning_effort": effort} if effort and route.compat.get("supportsReasoningEffort", True) else {}
    match route.compat.get("thinkingFormat"):
        case "openrouter":
            return {"reasoning": {"effort": effort or "none"}}
        case "deepseek":
            return {"thinking": {"type": "enabled"}, **usual} if on else {"thinking": {"type": "disabled"}}
        case "zai":
            return {"thinking": {"type": "enabled" if on else "disabled"}}
        case "together":
            return {"reasoning": {"enabled": on}, **usual}
        case "qwen":
            return {"enable_thinking": on}
        case "qwen-chat-template":
            return {"chat_template_kwargs": {"enable_thinking": on, "preserve_thinking": True}}
    return usual


def convert(step: Step, route: Route, last: bool) -> list[Json]:
    message = step[0]
    if message.role == "assistant":
        blocks, results = repaired(message, step[1], route.model)
        items = [_assistant(blocks, route)] if blocks else []
        if results:
            items += _results(results, route)
    else:
        content = user_content(message, route.model)
        items = [_user(content)] if content else []
    if last and items:
        _marked(items[-1], route)
    return items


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
            texts.append(f"<thinking>\n{block.thinking}\n</thinking>")
        else:
            _add_reasoning(item, block)
    item["content"] = "\n\n".join(texts) if texts or compat.get("requiresNonNullAssistantContent") else None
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


def _call(call: ToolCall, route: Route) -> Json:
    function = {"name": call.name, "arguments": json_text(call.arguments)}
    item: Json = {"id": call.id, "type": "function", "function": function}
    match read_signature(call.thought_signature):
        case {"extra_content": extra}:
            item["extra_content"] = extra
        case _ if route.model.provider == "google":
            item["extra_content"] = _UNSIGNED
    return item


def _results(results: list[ToolResultMessage], route: Route) -> list[Json]:
    items: list[Json] = []
    for result in results:
        text = text_of(result.content) or "(The image follows.)"
        items.append({"role": "tool", "tool_call_id": result.tool_call_id, "content": text})
        if route.compat.get("requiresToolResultName"):
            items[-1]["name"] = result.tool_name
    # A tool message holds only text.
    if images := [block for result in results for block in result.content if block.type == "image"]:
        items.append(_user(images))
    return items


def _marked(item: Json, route: Route) -> Json:
    """Mark the end of a prefix to cache, for gateways to Anthropic's models."""
    if route.compat.get("cacheControlFormat") == "anthropic" and item["content"]:
        if isinstance(item["content"], str):
            item["content"] = [{"type": "text", "text": item["content"]}]
        item["content"][-1]["cache_control"] = {"type": "ephemeral"}
    return item
