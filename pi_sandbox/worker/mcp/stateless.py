"""MCP 2026-07-28, which has no handshake: each request says who asks, and names itself in HTTP headers."""

import re
from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterator, Mapping

from pi_sandbox.worker.mcp.connection import Json, ServerError

VERSION = "2026-07-28"
_MAX_DEPTH = 16


def meta(client: Json, capabilities: Json) -> Json:
    values = {"protocolVersion": VERSION, "clientInfo": client, "clientCapabilities": capabilities}
    return {f"io.modelcontextprotocol/{key}": value for key, value in values.items()}


def headers(method: str, params: Json, schemas: Mapping[str, Json]) -> dict[str, str]:
    found = {"mcp-method": method}
    if method == "resources/read":
        found["mcp-name"] = params["uri"]
    elif method == "tools/call":
        found["mcp-name"] = params["name"]
        found.update(_marked(schemas.get(params["name"], {}), params["arguments"], 0))
    return {name: _header_value(value) for name, value in found.items()}


async def answers_to(result: Json, answer: Callable[[str, Json], Awaitable[Json]]) -> Json:
    """What to add to the request when it is sent again."""
    asked = result.get("inputRequests") or {}
    if result.get("resultType") != "input_required" or not isinstance(asked, dict):
        raise ServerError("its answer is of a kind that pi-sandbox does not support")
    responses = {}
    for key, request in asked.items():
        if not (isinstance(request, dict) and isinstance(params := request.get("params") or {}, dict)):
            raise ServerError("its request for input is not valid MCP")
        responses[key] = await answer(str(request.get("method")), params)
    return {"inputResponses": responses} | {key: result[key] for key in ["requestState"] if key in result}


def _marked(schema: Json, arguments: object, depth: int) -> Iterator[tuple[str, str]]:
    """The arguments that the schema marks with `x-mcp-header`."""
    properties = schema.get("properties")
    if isinstance(properties, dict) and isinstance(arguments, dict) and depth < _MAX_DEPTH:
        for key, value in arguments.items():
            if isinstance(inner := properties.get(key), dict):
                if isinstance(name := inner.get("x-mcp-header"), str) and isinstance(value, str | int):
                    yield f"mcp-param-{name}", str(value).lower() if isinstance(value, bool) else str(value)
                yield from _marked(inner, value, depth + 1)


def _header_value(text: str) -> str:
    if text.isascii() and text.isprintable() and text == text.strip() and not re.fullmatch(r"=\?base64\?.*\?=", text):
        return text
    return f"=?base64?{b64encode(text.encode()).decode()}?="
