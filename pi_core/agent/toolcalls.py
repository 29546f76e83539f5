"""A reply's tool calls: checked one by one, run side by side, stored in the order they were made."""

import time
from typing import TYPE_CHECKING, Any

import anyio
from msgspec.structs import replace

from pi_core.abort import Signal
from pi_core.dispatch import ABORTED
from pi_core.errors import UserError
from pi_core.events import (
    ToolCallEvent,
    ToolExecutionEndEvent,
    ToolExecutionStartEvent,
    ToolExecutionUpdateEvent,
    ToolResultEvent,
)
from pi_core.messages import ToolCall, ms_since, text_of
from pi_core.tool import Tool, ToolError, ToolResult, text_result

if TYPE_CHECKING:
    from pi_core.agent.agent import Agent


async def run_calls(
    agent: "Agent",
    calls: list[ToolCall],
    signal: Signal,
    veto: str | None = None,
    durations: dict[str, int] | None = None,
) -> list[ToolResult]:
    """Every call gets a result. With a `veto` none runs. `durations` gets the milliseconds of those that ran."""
    tools = agent.toolset.active()
    results: dict[int, ToolResult] = {}
    in_turn = len(calls) == 1 or any(tools[call.name].spec.sequential for call in calls if call.name in tools)
    allowed: list[tuple[int, dict[str, Any]]] = []

    async def run(number: int, arguments: dict[str, Any]) -> None:
        call, started = calls[number], time.monotonic()
        result = await _execute(agent, tools[call.name], call, arguments, signal)
        duration = ms_since(started)
        if durations is not None:
            durations[call.id] = duration
        await end(number, await _review(agent, call, arguments, result, signal), duration)

    async def end(number: int, result: ToolResult, duration: int | None = None) -> None:
        call, results[number] = calls[number], result
        await agent.emit(ToolExecutionEndEvent(call.id, call.name, result, result.is_error, duration), signal)

    for number, call in enumerate(calls):
        await agent.emit(ToolExecutionStartEvent(call.id, call.name, call.arguments), signal)
        verdict = _error(veto) if veto else await guard(agent, tools.get(call.name), call, signal)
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
    return [results[number] for number in range(len(calls))]


def _error(text: str) -> ToolResult:
    return text_result(text, details={}, is_error=True)


async def guard(agent: "Agent", tool: Tool | None, call: ToolCall, signal: Signal) -> dict[str, Any] | ToolResult:
    """The arguments to run with, or the result of a call that must not run."""
    if tool is None:
        return _error(f"Tool {call.name} not found")
    if call.arguments_error:
        return _error(f"This call was not run. {call.arguments_error}")
    try:
        arguments = tool.prepare(call.arguments)
    except ToolError as error:
        return _error(str(error))
    outcome = await agent.ask(ToolCallEvent(call.id, call.name, arguments), signal)
    if outcome.failure or signal.aborted:
        return _error(outcome.failure or ABORTED)
    if block := outcome.decision:
        return replace(_error(block.reason or "An extension blocked this call"), terminate=block.terminate)
    return outcome.event.input


async def _execute(agent: "Agent", tool: Tool, call: ToolCall, arguments: dict[str, Any], signal: Signal) -> ToolResult:
    latest = ToolResult([])

    def progress(partial: ToolResult) -> None:
        nonlocal latest
        latest = partial
        event = ToolExecutionUpdateEvent(call.id, call.name, arguments, partial)
        for extension in agent.extensions.handling("tool_execution_update"):
            extension.post(event)
        agent.publish(event)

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
    agent: "Agent", call: ToolCall, arguments: dict[str, Any], result: ToolResult, signal: Signal
) -> ToolResult:
    event = ToolResultEvent(call.id, call.name, arguments, result.content, result.is_error, result.details)
    outcome = await agent.ask(event, signal)
    if outcome.failure:
        return _error(ABORTED if signal.aborted else f"The tool ran, but its result was withheld. {outcome.failure}")
    event = outcome.event
    return replace(result, content=event.content, details=event.details, is_error=event.is_error)
