"""A server's tools as the model sees them: their names, and results cut to size."""

import binascii
import hashlib
import os
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any

import msgspec

from pi_core.messages import Content, TextContent
from pi_core.tool import Progress, ToolResult, ToolSpec
from pi_core.tools.output import save_output
from pi_core.tools.truncation import MAX_BYTES
from pi_sandbox.wire.mcp import Blob

# Sends an MCP method and its parameters to one server, as the tool call with that id. Raises ToolError.
Request = Callable[[str, str, dict[str, Any], Progress], Awaitable[ToolResult]]
_MAX_NAME, _MAX_BLOBS = 64, 16


class ServerCall:
    def __init__(self, spec: ToolSpec, name: str, request: Request) -> None:
        self.spec, self._name, self._request = spec, name, request

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments  # The server checks them.

    async def run(self, call_id: str, arguments: dict[str, Any], progress: Progress) -> ToolResult:
        return await self._request(call_id, "tools/call", {"name": self._name, "arguments": arguments}, progress)


def prefix_of(server: str) -> str:
    return f"mcp__{server.replace('-', '_')}__"


def tool_names(server: str, tools: list[str], others: Collection[str]) -> list[str]:
    """As Pi names them. One that is too long, or could be another tool's or another server's, ends in a hash."""
    prefix = prefix_of(server)
    inner = tuple(other for other in map(prefix_of, others) if len(other) > len(prefix))
    names = [prefix + re.sub(r"[^A-Za-z0-9_]", "_", tool) for tool in tools]
    counts = Counter(names)
    for index, (name, tool) in enumerate(zip(names, tools, strict=True)):
        if len(name) > _MAX_NAME or counts[name] > 1 or name.startswith(inner):
            suffix = hashlib.sha256(f"{server}\0{tool}".encode()).hexdigest()[:8]
            names[index] = f"{(prefix if name.startswith(inner) else name)[: _MAX_NAME - 9]}_{suffix}"
    return names


def fitted(result: ToolResult) -> ToolResult:
    """Long text loses its middle. The whole of it, and binary content, go to temp files that the model can read."""
    content, details = list(result.content), None
    if result.details:
        with suppress(ValueError):
            content += map(_saved, msgspec.convert(result.details, list[Blob])[:_MAX_BLOBS])
    texts = [part.text for part in content if isinstance(part, TextContent)]
    if sum(map(len, texts)) > MAX_BYTES // 4 and len(data := "\n".join(texts).encode()) > MAX_BYTES:
        start, end = (part.decode(errors="ignore") for part in (data[: MAX_BYTES // 2], data[-MAX_BYTES // 2 :]))
        try:
            details = {"fullOutputPath": (path := save_output(data, ".txt"))}
            where = f"Full output: {path}"
        except OSError as error:
            where = f"Could not save the full output: {os.strerror(error.errno or 0)}"
        cut = TextContent(f"{start}\n[{len(data) - MAX_BYTES} bytes left out. {where}]\n{end}")
        content = [cut, *(part for part in content if not isinstance(part, TextContent))]
    return ToolResult(content or [TextContent("The tool failed." if result.is_error else "")], details, result.is_error)


def _saved(blob: Blob) -> Content:
    try:
        return TextContent(f"[{blob.label} is saved as {save_output(binascii.a2b_base64(blob.data), blob.suffix)}]")
    except OSError as error:
        return TextContent(f"[{blob.label} could not be saved: {error.strerror}]")
