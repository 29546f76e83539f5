"""Mistral's API: the stream of Chat Completions, with thinking and images as parts of any message."""

from collections.abc import Sequence

from pi_core.messages import AssistantContent, ImageContent, TextContent, ToolResultMessage, text_of
from pi_core.model import ModelRequest
from pi_core.providers.caching import cache_key, session_headers
from pi_core.providers.completions import function_call, function_tools
from pi_core.providers.completions_stream import DECODER as DECODER
from pi_core.providers.completions_stream import Stream as Stream
from pi_core.providers.dialect import Json
from pi_core.providers.history import IMAGE_FOLLOWS, Step, data_url, repaired, user_content
from pi_core.providers.route import Route

HISTORY_FIELD = "messages"


def path(route: Route) -> str:
    return "/v1/chat/completions"


def headers(request: ModelRequest, route: Route) -> dict[str, str]:
    return session_headers(request, route, "x-affinity")


def payload(request: ModelRequest, route: Route, max_tokens: int) -> Json:
    body: Json = {"model": route.model.id, "stream": True, "max_tokens": max_tokens, **cache_key(request, route)}
    if request.system_prompt:
        body["messages"] = [{"role": "system", "content": request.system_prompt}]
    if request.tools:
        body["tools"] = function_tools(request, route)
    if effort := route.effort(request.thinking_level):
        # The first models that could think have only a switch.
        body |= {"reasoning_effort": effort} if "thinkingLevelMap" in route.config else {"prompt_mode": "reasoning"}
    return body | route.sampling(request.thinking_level)


def convert(step: Step, route: Route) -> list[Json]:
    message = step[0]
    if message.role != "assistant":
        content = user_content(message, route.model)
        return [{"role": "user", "content": _parts(content)}] if content else []
    blocks, results = repaired(message, step[1], route.model)
    said = {"content": _parts(blocks), "tool_calls": [function_call(b) for b in blocks if b.type == "toolCall"]}
    said = {field: value for field, value in said.items() if value}
    return [{"role": "assistant", **said}, *map(_result, results)] if said else []


def conclude(items: list[Json], request: ModelRequest, route: Route) -> None:
    """The cache key is all that Mistral needs."""


def _parts(blocks: Sequence[AssistantContent | ImageContent]) -> list[Json]:
    parts: list[Json] = []
    for block in blocks:
        if block.type == "text":
            parts.append({"type": "text", "text": block.text})
        elif block.type == "image":
            parts.append({"type": "image_url", "image_url": data_url(block)})
        elif block.type == "thinking":
            parts.append({"type": "thinking", "thinking": [{"type": "text", "text": block.thinking}]})
    return parts


def _result(result: ToolResultMessage) -> Json:
    """There is no flag for an error."""
    text = ("The call failed: " if result.is_error else "") + (text_of(result.content) or IMAGE_FOLLOWS)
    content = _parts([TextContent(text), *(block for block in result.content if block.type == "image")])
    return {"role": "tool", "tool_call_id": result.tool_call_id, "name": result.tool_name, "content": content}
