"""From a server's tools, results and resources to what the agent takes."""

import binascii
import re
from typing import Any

import msgspec

from pi_core.messages import Content, ImageContent, TextContent
from pi_core.tool import ToolResult
from pi_sandbox.wire.mcp import Blob, ServerTool
from pi_sandbox.worker.mcp.connection import Json, ServerError

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_DESCRIPTION, _MAX_SCHEMA_BYTES, _MAX_SCHEMA_DEPTH = 20_000, 100_000, 40
# Some providers refuse the whole request when one tool has a parameter with another name.
_PARAMETER = r"[A-Za-z0-9_.-]{1,64}"


def tools_in(listed: list[Any]) -> list[ServerTool]:
    """A tool that cannot be offered is logged and left out, so that it costs none of the others."""
    tools = {}
    for tool in listed:
        name, schema = (tool.get("name"), tool.get("inputSchema")) if isinstance(tool, dict) else (None, None)
        if not (isinstance(name, str) and 0 < len(name) <= 200 and isinstance(schema, dict) and _is_usable(schema)):
            print(f"The tool {str(name)[:200]!r} was left out: models cannot take its name or its schema.")
            continue
        description = str(tool.get("description") or tool.get("title") or name).strip()[:_MAX_DESCRIPTION]
        tools[name] = ServerTool(name, description, {"properties": {}} | schema | {"type": "object"})
    return list(tools.values())


def _is_usable(schema: Json) -> bool:
    properties = schema.get("properties", {})
    if not (isinstance(properties, dict) and all(re.fullmatch(_PARAMETER, name) for name in properties)):
        return False
    level: list[Any] = [schema]
    for _ in range(_MAX_SCHEMA_DEPTH):
        nested = (one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list))
        if not (level := [inner for values in nested for inner in values]):
            return len(msgspec.json.encode(schema)) <= _MAX_SCHEMA_BYTES
    return False


def tool_result(result: Json, server: str) -> ToolResult:
    blocks = result.get("content") or []
    if not isinstance(blocks, list):
        raise ServerError("its answer is not valid MCP")
    if not blocks and "structuredContent" in result:
        blocks = [{"type": "text", "text": as_json(result["structuredContent"])}]
    return _gather([_part(block, server) for block in blocks], result.get("isError") is True)


def resource_result(result: Json) -> ToolResult:
    if not isinstance(contents := result.get("contents"), list):
        raise ServerError("its answer is not valid MCP")
    return _gather([_resource(one) for one in contents], False)


def shown_resources(items: list[Any], server: str) -> list[Json]:
    """Without icons, and without the pages of MCP Apps, which nothing here can show."""
    keys = ("uri", "uriTemplate", "name", "title", "description", "mimeType", "size")
    return [
        {"server": server} | {key: item[key] for key in keys if key in item}
        for item in items
        if isinstance(item, dict)
        and not str(item.get("uri") or item.get("uriTemplate")).startswith("ui://")
        and "profile=mcp-app" not in str(item.get("mimeType"))
    ]


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _gather(parts: list[Content | Blob], is_error: bool) -> ToolResult:
    blobs = [part for part in parts if isinstance(part, Blob)]
    return ToolResult([part for part in parts if not isinstance(part, Blob)], blobs or None, is_error)


def _part(block: Any, server: str) -> Content | Blob:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "text" and isinstance(block.get("text"), str):
        return TextContent(block["text"])
    if kind in ("image", "audio"):
        return _binary(kind, block.get("mimeType"), block.get("data"))
    if kind == "resource":
        return _resource(block.get("resource"))
    if kind == "resource_link":
        about = " ".join(str(block[key]) for key in ("uri", "name", "mimeType", "description") if block.get(key))
        return TextContent(f'[Resource {about}. Read it with read_mcp_resource (server "{server}")]')
    return TextContent(as_json(block))


def _resource(resource: Any) -> Content | Blob:
    if not isinstance(resource, dict):
        raise ServerError("its answer is not valid MCP")
    if isinstance(resource.get("text"), str):
        return TextContent(resource["text"])
    return _binary(str(resource.get("uri"))[:2000], resource.get("mimeType"), resource.get("blob"))


def _binary(name: str, mime_type: object, encoded: Any) -> Content | Blob:
    try:
        data = binascii.a2b_base64(encoded)
    except (TypeError, ValueError):
        raise ServerError("its answer holds data that is not base64") from None
    kind = str(mime_type or "unknown type").partition(";")[0].strip().lower()[:100]
    if kind.startswith("text/") or kind.endswith(("/json", "+json", "+xml")):
        return TextContent(data.decode(errors="replace"))
    encoded = binascii.b2a_base64(data, newline=False).decode()
    if kind in _IMAGES:
        return ImageContent(encoded, kind)
    suffix = re.search(r"\.[A-Za-z0-9]{1,8}\Z", name)
    return Blob(f"{name} ({kind}, {len(data)} bytes)", suffix[0] if suffix else ".bin", encoded)
