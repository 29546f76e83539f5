"""The tools that reach every server: a search for when there are too many to offer, and those for resources."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from pi_core.messages import Content, TextContent
from pi_core.text import one_line
from pi_core.tool import Progress, Tool, ToolError, ToolResult, ToolSpec, text_result
from pi_sandbox.host.mcp.state import ServerState
from pi_sandbox.host.mcp.tools import Request, fitted, tool_names
from pi_sandbox.wire.mcp import ServerTool

# More tools than this that are not `direct` are found through `tool_search`.
MOST_OFFERED = 40
_FOUND_AT_ONCE = 8
_SERVER = {"type": "string", "description": "The MCP server's name"}


class Member(NamedTuple):
    state: ServerState
    request: Request


class _HostTool:
    """All its parameters are strings."""

    def __init__(self, spec: ToolSpec, run: Callable[[str, dict[str, str], Progress], Awaitable[ToolResult]]) -> None:
        self.spec, self.run = spec, run

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        schema = self.spec.parameters
        given = {name: arguments[name] for name in schema["properties"] if arguments.get(name) not in (None, "")}
        for name in (*schema["required"], *given):
            if not isinstance(given.get(name), str):
                raise ToolError(f"{self.spec.name} needs {name} as a string.")
        return given


class Servers:
    """The running servers, and which of their tools the model is offered."""

    def __init__(self) -> None:
        self._members: dict[str, Member] = {}
        # What `tool_search` has found in this session.
        self._found: set[str] = set()
        self._built_from: list[tuple[list[ServerTool], bool]] | None = None
        self._specs: dict[str, dict[str, tuple[ToolSpec, str]]] = {}
        self._shared: dict[str, Tool] = {}

    def add(self, name: str, member: Member) -> None:
        self._members[name], self._built_from = member, None

    def forget_found(self) -> None:
        self._found, self._built_from = set(), None

    def specs_of(self, server: str) -> Mapping[str, tuple[ToolSpec, str]]:
        """By the model's name for each: its spec, and the server's name for it. The same object until they change."""
        now = [(member.state.tools, member.state.has_resources) for member in self._members.values()]
        before = self._built_from
        if before is None or any(a[0] is not b[0] or a[1] != b[1] for a, b in zip(now, before, strict=True)):
            self._built_from = now
            self._build()
        return self._specs[server]

    @property
    def shared(self) -> Mapping[str, Tool]:
        return self._shared

    def _build(self) -> None:
        states = {name: member.state for name, member in self._members.items()}
        direct = {
            name: [state.server.exposure_of(tool.name) == "direct" for tool in state.tools]
            for name, state in states.items()
        }
        many = sum(flags.count(False) for flags in direct.values()) > MOST_OFFERED
        self._specs = {}
        for server, state in states.items():
            names = tool_names(server, [tool.name for tool in state.tools], states)
            self._specs[server] = {}
            for name, tool, is_direct in zip(names, state.tools, direct[server], strict=True):
                label, active = one_line(f"{server}/{tool.name}", 64), is_direct or not many or name in self._found
                spec = ToolSpec(name, tool.description, tool.parameters, label, default_active=active)
                self._specs[server][name] = spec, tool.name
        tools = [self._search_tool(states)] if many else []
        if holders := [name for name, state in states.items() if state.has_resources]:
            tools += self._resource_tools(holders)
        self._shared = {tool.spec.name: tool for tool in tools}  # type: ignore[misc]

    def _search_tool(self, states: Mapping[str, ServerState]) -> _HostTool:
        lines = ["Find tools of these MCP servers. Those found can be called from your next reply on."]
        for name, state in states.items():
            about = state.server.description or ", ".join(tool.name for tool in state.tools[:12])
            lines += [f"- {name} ({len(state.tools)} tools): {one_line(about, 300)}"] if state.tools else []
        query = {"type": "string", "description": "Words for what the tool does, or its name"}
        return _HostTool(ToolSpec("tool_search", "\n".join(lines), _schema({"query": query}, "query")), self._search)

    async def _search(self, call_id: str, arguments: dict[str, str], progress: Progress) -> ToolResult:
        query = arguments["query"].lower()
        words = set(re.findall(r"[^\W_]{2,}", query[:1000]))

        def score(spec: ToolSpec) -> int:
            name, description = spec.name.lower(), spec.description.lower()
            return 100 * (name in query) + sum(3 * (word in name) + (word in description) for word in words)

        specs = sorted((spec for one in self._specs.values() for spec, _ in one.values()), key=score, reverse=True)
        if not (found := [spec for spec in specs[:_FOUND_AT_ONCE] if score(spec)]):
            return text_result("No tool matches. Try other words.")
        self._found.update(spec.name for spec in found)
        self._built_from = None
        lines = (f"- {spec.name}: {one_line(spec.description, 200)}" for spec in found)
        return text_result("\n".join(["These tools can now be called:", *lines]))

    def _resource_tools(self, holders: list[str]) -> list[_HostTool]:
        def request_of(server: str) -> Request:
            if server not in holders:
                raise ToolError(f"No such server has resources. These have: {', '.join(holders)}.")
            return self._members[server].request

        def listing(name: str, method: str, words: str) -> _HostTool:
            async def run(call_id: str, arguments: dict[str, str], progress: Progress) -> ToolResult:
                if server := arguments.get("server"):
                    cursor = {"cursor": arguments["cursor"]} if "cursor" in arguments else {}
                    return await request_of(server)(call_id, method, cursor, progress)
                content: list[Content] = []
                for holder in holders:
                    try:
                        content += (await request_of(holder)(call_id, method, {}, progress)).content
                    except ToolError as error:
                        content.append(TextContent(str(error)))
                return fitted(ToolResult(content))

            cursor = {"type": "string", "description": "The nextCursor of that server's last page"}
            description = f"List the {words} of one MCP server, or of all: {', '.join(holders)}."
            return _HostTool(ToolSpec(name, description, _schema({"server": _SERVER, "cursor": cursor})), run)

        async def read(call_id: str, arguments: dict[str, str], progress: Progress) -> ToolResult:
            return await request_of(arguments["server"])(call_id, "resources/read", {"uri": arguments["uri"]}, progress)

        schema = _schema({"server": _SERVER, "uri": {"type": "string"}}, "server", "uri")
        return [
            listing("list_mcp_resources", "resources/list", "resources"),
            listing("list_mcp_resource_templates", "resources/templates/list", "resource URI templates"),
            _HostTool(ToolSpec("read_mcp_resource", "Read a resource of an MCP server.", schema), read),
        ]


def _schema(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required)}
