"""The extension that every MCP server's worker loads. It handles no event, so it never sees the conversation."""

import time
from typing import Any

from pi_core.tool import ToolResult, text_result
from pi_sandbox.wire.mcp import FAILED, GetServer, ServerFacts, request_tool
from pi_sandbox.worker.api import ExtensionAPI
from pi_sandbox.worker.context import ToolContext
from pi_sandbox.worker.mcp import content
from pi_sandbox.worker.mcp.client import Client
from pi_sandbox.worker.mcp.connection import Json, ServerError

_PROGRESS_SECONDS = 0.05
_LISTS = {"resources/list": "resources", "resources/templates/list": "resourceTemplates"}


async def setup(pi: ExtensionAPI) -> None:
    facts: ServerFacts = await pi._link.request(GetServer(), ServerFacts)
    client = Client(pi._link, facts)

    @pi.tool(name=request_tool(pi._link.load.name))
    async def request(method: str, params: dict[str, Any], ctx: ToolContext) -> ToolResult:
        try:
            if method == "tools/call":
                return content.tool_result(await client.request(method, params, _Progress(ctx)), facts.name)
            if method == "resources/read":
                return content.resource_result(await client.request(method, params))
            if method in _LISTS:
                page = await client.request(method, params)
                items = page.get(_LISTS[method])
                shown = content.shown_resources(items if isinstance(items, list) else [], facts.name)
                following = {"nextCursor": page["nextCursor"]} if page.get("nextCursor") else {}
                return text_result(content.as_json({"server": facts.name, _LISTS[method]: shown} | following))
            if method in ("disconnect", "reconnect"):
                await client.close()
            if method in ("connect", "reconnect"):
                await client.connect(check=True)
            return text_result("")
        except ServerError as error:
            return text_result(str(error), details=FAILED, is_error=True)


class _Progress:
    def __init__(self, ctx: ToolContext) -> None:
        self._ctx, self._sent = ctx, 0.0

    def __call__(self, params: Json) -> None:
        if time.monotonic() - self._sent >= _PROGRESS_SECONDS:
            self._sent = time.monotonic()
            total = f"/{params['total']}" if params.get("total") else ""
            self._ctx.update(str(params.get("message") or f"Progress {params.get('progress')}{total}")[:2000])
