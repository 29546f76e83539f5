"""A running subagent, as a stream that its worker reads: events, questions for the worker, and the end."""

import asyncio
from collections.abc import Callable
from itertools import count
from typing import Any, Literal, get_args

import anyio

from pi_core.agent.subagent import Subagent, Task
from pi_core.errors import UserError
from pi_core.events import Event, MessageUpdateEvent, ToolCallEvent
from pi_core.jsontext import encode
from pi_core.messages import UserMessage
from pi_core.tool import Progress, ToolError, ToolResult, ToolSpec
from pi_sandbox.host.brokers.streams import Stream
from pi_sandbox.wire import requests as r
from pi_sandbox.wire.subagents import SubagentEnd, SubagentEvent, SubagentQuestion, SubagentUpdate

# A subagent whose worker leaves this much unread is stopped.
MAX_UNREAD_BYTES = 16 << 20
_HANDOVER_SECONDS = 1
_FORWARDED = get_args(SubagentEvent)


class Outlet:
    """What the worker has yet to read, and the questions that it has yet to answer."""

    def __init__(self, answer_seconds: float) -> None:
        self._answer_seconds = answer_seconds
        self._items: list[bytes] = []
        self.unread_bytes = 0
        self._arrived = asyncio.Event()
        self._numbers = count(1)
        self._questions: dict[int, asyncio.Future[r.AnswerSubagent]] = {}

    def put(self, item: object) -> None:
        self._items.append(encode(item))
        self.unread_bytes += len(self._items[-1])
        self._arrived.set()

    async def take(self) -> bytes:
        await self._arrived.wait()
        self._arrived.clear()
        items, self._items, self.unread_bytes = self._items, [], 0
        return b"[%b]" % b",".join(items)

    async def ask(self, kind: Literal["guard", "tool"], call: ToolCallEvent) -> r.AnswerSubagent:
        """No answer in time blocks the call."""
        number = next(self._numbers)
        self._questions[number] = asyncio.get_running_loop().create_future()
        self.put(SubagentQuestion(number, kind, call.tool_call_id, call.tool_name, call.input))
        try:
            with anyio.move_on_after(self._answer_seconds):
                return await self._questions[number]
            return r.AnswerSubagent(0, number, block="The extension that started this subagent gave no answer in time.")
        finally:
            del self._questions[number]

    async def guard(self, call: ToolCallEvent) -> str | None:
        return (await self.ask("guard", call)).block

    def answer(self, answer: r.AnswerSubagent) -> None:
        if (waiting := self._questions.get(answer.number)) and not waiting.done():
            waiting.set_result(answer)


class WorkerTool:
    """A tool that only the subagent has. It runs in the worker."""

    def __init__(self, spec: ToolSpec, outlet: Outlet) -> None:
        self.spec, self._outlet = spec, outlet

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments  # The host never runs a worker's schema.

    async def run(self, call_id: str, arguments: dict[str, Any], progress: Progress) -> ToolResult:
        answer = await self._outlet.ask("tool", ToolCallEvent(call_id, self.spec.name, arguments))
        if answer.result is None:
            raise ToolError(answer.block or "The tool gave no result.")
        return answer.result


class SubagentStream(Stream):
    def __init__(self, task: Task, outlet: Outlet, start: Callable[[Task], Subagent]) -> None:
        self.outlet, self.subagent, self.ended = outlet, start(task), False
        self._closed, self._overflowed = asyncio.Event(), False
        self.subagent.subscribe(self._hear)

    async def run(self) -> None:
        failure = await self.subagent.run()
        self.ended = True
        self.outlet.put(SubagentEnd("its extension stopped reading its events" if self._overflowed else failure))

    async def wait_for_handover(self) -> None:
        """Gives the worker a moment to take the answer, before print mode finds the agent idle and ends."""
        with anyio.move_on_after(_HANDOVER_SECONDS):
            await self._closed.wait()

    def steer(self, request: r.SteerSubagent) -> None:
        if self.ended:
            raise UserError("that subagent has finished, so the message did not reach it")
        self.subagent.queue(request.deliver_as, UserMessage(request.content))

    async def read(self) -> bytes:
        return b"" if self.ended and not self.outlet.unread_bytes else await self.outlet.take()

    async def aclose(self) -> None:
        self._closed.set()
        self.subagent.abort()

    def _hear(self, event: Event) -> None:
        unread = self.outlet.unread_bytes
        if self._closed.is_set() or (unread and event.type == "tool_execution_update"):
            return
        if unread > MAX_UNREAD_BYTES:
            self._overflowed = True
            self.subagent.abort()
        elif isinstance(event, MessageUpdateEvent):
            self.outlet.put(SubagentUpdate(event.assistant_message_event))
        elif isinstance(event, _FORWARDED):
            self.outlet.put(event)
