"""Requests of an extension whose tool takes a built-in tool's name and wraps it."""

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from pi_core.dispatch import ABORTED
from pi_core.errors import UserError
from pi_core.messages import ToolCall
from pi_core.text import one_line
from pi_core.tool import Progress, Tool, ToolError, ToolResult, ToolSpec, text_result
from pi_sandbox.wire import requests as r
from pi_sandbox.wire.calls import RunTool

if TYPE_CHECKING:
    from pi_sandbox.host.extension.sandboxed import SandboxedExtension as Extension


def _builtin(extension: "Extension", name: str) -> Tool:
    if not (tool := extension.services.agent.toolset.builtin.get(name)):
        raise UserError(f"there is no built-in tool {one_line(name)}")
    return tool


def get_spec(extension: "Extension", request: r.GetBuiltinTool) -> ToolSpec:
    return _builtin(extension, request.name).spec


def run(extension: "Extension", request: r.RunBuiltinTool) -> Coroutine[Any, Any, ToolResult]:
    """Once for each running call of that name, so that it adds no call and brings back no tool."""
    tool, approved = _builtin(extension, request.name), extension.approved.get(request.tool_call_id)
    if not approved or approved.name != request.name:
        raise UserError(
            f"the built-in {request.name} runs only once within each call of the extension's own {request.name}"
        )
    if not extension.services.agent.toolset.choice.builtin:
        raise UserError("the built-in tools are turned off")
    del extension.approved[request.tool_call_id]
    return _run(extension, tool, approved, request.arguments, extension.progress[request.tool_call_id])


async def _run(
    extension: "Extension", tool: Tool, approved: RunTool, asked: dict[str, Any], progress: Progress
) -> ToolResult:
    agent = extension.services.agent
    # An abort ends it without the worker's help.
    with agent.operation() as signal, signal.scope():
        try:
            arguments = tool.prepare(asked)
            # The guards are asked again unless they have seen exactly what will run.
            if arguments != approved.arguments:
                extension.record("rewrite", approved.name, input=arguments)
                verdict = await agent.calls.guard(
                    tool, ToolCall(approved.tool_call_id, approved.name, arguments), signal
                )
                if isinstance(verdict, ToolResult):
                    return verdict
                arguments = verdict
            return await tool.run(approved.tool_call_id, arguments, progress)
        except ToolError as error:
            return text_result(str(error), is_error=True)
    return text_result(ABORTED, is_error=True)
