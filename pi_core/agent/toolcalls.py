"""A reply's tool calls: checked one by one, run side by side, answered in the order they were made."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import anyio
from msgspec import Struct
from msgspec.structs import replace

from pi_core.abort import Signal
from pi_core.agent.bus import EventBus
from pi_core.dispatch import ABORTED
from pi_core.errors import UserError
from pi_core.events import (
    ToolCallEvent,
    ToolExecutionEndEvent,
    ToolExecutionStartEvent,
    ToolExecutionUpdateEvent,
    ToolResultEvent,
)
from pi_core.extension import Extension
from pi_core.messages import ToolCall, ToolResultMessage, ms_since, text_of
from pi_core.tool import Tool, ToolError, ToolResult, ToolSpec, text_result


class Answer(Struct):
    """A call with its result. One that did not run has no duration."""

    call: ToolCall
    result: ToolResult
    duration_ms: int | None
    # The extensions whose `tool_result` handlers gave the result its content.
    reviewers: Sequence[Extension] = ()

    def as_message(self) -> ToolResultMessage:
        call, result = self.call, self.result
        return ToolResultMessage(
            call.id, call.name, result.content, result.details, result.is_error, result.usage, self.duration_ms
        )


class ToolCalls:
    def __init__(self, active_tools: Callable[[], Mapping[str, Tool]], bus: EventBus) -> None:
        self._active_tools, self._bus = active_tools, bus

    def specs(self) -> list[ToolSpec]:
        return [tool.spec for tool in self._active_tools().values()]

    async def run(self, calls: list[ToolCall], signal: Signal) -> list[ToolResult]:
        """Calls that belong to no reply."""
        return [answer.result for answer in await self.answer(calls, signal)]

    async def answer(
        self,
        calls: list[ToolCall],
        signal: Signal,
        veto: str | None = None,
        on_answer: Callable[[Answer], None] | None = None,
    ) -> list[Answer]:
        """Every call gets an answer, and `on_answer` hears of each as it comes. With a `veto` no call runs."""
        tools = self._active_tools()
        answers: dict[int, Answer] = {}
        in_turn = len(calls) == 1 or any(tools[call.name].spec.sequential for call in calls if call.name in tools)
        allowed: list[tuple[int, dict[str, Any]]] = []

        async def run(number: int, arguments: dict[str, Any]) -> None:
            call, started = calls[number], time.monotonic()
            result = await self._execute(tools[call.name], call, arguments, signal)
            duration = ms_since(started)
            result, reviewers = await self._review(call, arguments, result, signal)
            await end(number, result, duration, reviewers)

        async def end(
            number: int, result: ToolResult, duration: int | None = None, reviewers: Sequence[Extension] = ()
        ) -> None:
            call = calls[number]
            answers[number] = Answer(call, result, duration, reviewers)
            if on_answer:
                on_answer(answers[number])
            await self._bus.emit(ToolExecutionEndEvent(call.id, call.name, result, result.is_error, duration), signal)

        for number, call in enumerate(calls):
            await self._bus.emit(ToolExecutionStartEvent(call.id, call.name, call.arguments), signal)
            verdict = _error(veto) if veto else await self.guard(tools.get(call.name), call, signal)
            if isinstance(verdict, ToolResult):
                await end(number, verdict)
            elif in_turn:
                await run(number, verdict)
            else:
                allowed.append((number, verdict))
        if allowed:
            async with anyio.create_task_group() as group:
                for number, arguments in allowed:
                    group.start_soon(run, number, arguments)
        return [answers[number] for number in range(len(calls))]

    async def guard(self, tool: Tool | None, call: ToolCall, signal: Signal) -> dict[str, Any] | ToolResult:
        """The arguments to run with, or the result of a call that must not run."""
        if tool is None:
            return _error(f"Tool {call.name} not found")
        if call.arguments_error:
            return _error(f"This call was not run. {call.arguments_error}")
        try:
            arguments = tool.prepare(call.arguments)
        except ToolError as error:
            return _error(str(error))
        outcome = await self._bus.ask(ToolCallEvent(call.id, call.name, arguments), signal)
        if outcome.failure or signal.aborted:
            return _error(outcome.failure or ABORTED)
        if block := outcome.decision:
            return replace(_error(block.reason or "An extension blocked this call"), terminate=block.terminate)
        return outcome.event.input

    async def _execute(self, tool: Tool, call: ToolCall, arguments: dict[str, Any], signal: Signal) -> ToolResult:
        latest = ToolResult([])

        def progress(partial: ToolResult) -> None:
            nonlocal latest
            latest = partial
            event = ToolExecutionUpdateEvent(call.id, call.name, arguments, partial)
            for extension in self._bus.handling("tool_execution_update"):
                extension.post(event)
            self._bus.publish(event)

        if not signal.aborted:
            with signal.scope():
                try:
                    return await tool.run(call.id, arguments, progress)
                except (ToolError, UserError) as error:
                    return _error(str(error))
        # A command's output so far tells the model how far it got.
        output = text_of(latest.content) if call.name == "bash" else ""
        return _error(f"{output}\n\n{ABORTED}" if output else ABORTED)

    async def _review(
        self, call: ToolCall, arguments: dict[str, Any], result: ToolResult, signal: Signal
    ) -> tuple[ToolResult, list[Extension]]:
        event = ToolResultEvent(call.id, call.name, arguments, result.content, result.is_error, result.details)
        outcome = await self._bus.ask(event, signal)
        if outcome.failure:
            withheld = f"The tool ran, but its result was withheld. {outcome.failure}"
            return _error(ABORTED if signal.aborted else withheld), []
        event, reviewers = outcome.event, [extension for extension, _ in outcome.results]
        return replace(result, content=event.content, details=event.details, is_error=event.is_error), reviewers


def _error(text: str) -> ToolResult:
    return text_result(text, details={}, is_error=True)
