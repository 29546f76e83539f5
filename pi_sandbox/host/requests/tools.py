"""Requests about tools: listing, choosing and calling them, and wrapping a built-in one."""

from collections.abc import Coroutine
from itertools import count
from typing import Any

from msgspec import Struct

from pi_core.agent.toolcalls import ToolCalls
from pi_core.agent.toolset import Toolset
from pi_core.agent.work import Work
from pi_core.dispatch import ABORTED
from pi_core.errors import UserError
from pi_core.messages import ToolCall
from pi_core.text import one_line
from pi_core.tool import Tool, ToolError, ToolResult, ToolSpec, text_result
from pi_sandbox.host.caller.caller import Caller, RunningCall
from pi_sandbox.wire import requests as r

_call_numbers = count(1)


class ToolRequests(Struct, frozen=True):
    caller: Caller
    toolset: Toolset
    calls: ToolCalls
    work: Work

    def get_all(self, request: r.GetAllTools) -> list[ToolSpec]:
        return [tool.spec for tool in self.toolset.all().values()]

    def set_active(self, request: r.SetActiveTools) -> None:
        self.toolset.set_active(request.names)

    def report_progress(self, request: r.ReportProgress) -> None:
        if running := self.caller.tool_calls.get(request.tool_call_id):
            running.progress(request.partial_result)

    async def call(self, request: r.CallTool) -> ToolResult:
        self.caller.reporter.record("rewrite", f"called {request.name}", input=request.arguments)
        with self.work.operation() as signal:
            call = ToolCall(f"extension_call_{next(_call_numbers)}", request.name, request.arguments)
            return (await self.calls.run([call], signal))[0]

    def get_builtin(self, request: r.GetBuiltinTool) -> ToolSpec:
        return self._builtin(request.name).spec

    def run_builtin(self, request: r.RunBuiltinTool) -> Coroutine[Any, Any, ToolResult]:
        """Once for each running call of that name, so that it adds no call and brings back no tool."""
        tool, running = self._builtin(request.name), self.caller.tool_calls.get(request.tool_call_id)
        if not running or running.has_run_builtin or running.call.name != request.name:
            raise UserError(
                f"the built-in {request.name} runs only once within each call of the extension's own {request.name}"
            )
        if not self.toolset.choice.builtin:
            raise UserError("the built-in tools are turned off")
        running.has_run_builtin = True
        return self._run(tool, running, request.arguments)

    def _builtin(self, name: str) -> Tool:
        if not (tool := self.toolset.builtin.get(name)):
            raise UserError(f"there is no built-in tool {one_line(name)}")
        return tool

    async def _run(self, tool: Tool, running: RunningCall, asked: dict[str, Any]) -> ToolResult:
        approved = running.call
        # An abort ends it without the worker's help.
        with self.work.operation() as signal, signal.scope():
            try:
                arguments = tool.prepare(asked)
                # The guards are asked again unless they have seen exactly what will run.
                if arguments != approved.arguments:
                    self.caller.reporter.record("rewrite", approved.name, input=arguments)
                    call = ToolCall(approved.tool_call_id, approved.name, arguments)
                    verdict = await self.calls.guard(tool, call, signal)
                    if isinstance(verdict, ToolResult):
                        return verdict
                    arguments = verdict
                return await tool.run(approved.tool_call_id, arguments, running.progress)
            except ToolError as error:
                return text_result(str(error), is_error=True)
        return text_result(ABORTED, is_error=True)
