"""Requests that start and direct subagents. What runs them loads at first use."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from pi_core.agent.conversation import Conversation
from pi_core.agent.toolset import Toolset
from pi_core.agent.work import Work
from pi_core.errors import UserError
from pi_core.messages import TextContent, UserMessage
from pi_core.model import Model
from pi_core.text import one_line
from pi_core.tool import TOOL_NAME
from pi_sandbox.host.brokers.streams import Streams
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.limits import Limits
from pi_sandbox.wire import requests as r

if TYPE_CHECKING:
    from pi_core.agent.subagent import Subagent, Task
    from pi_sandbox.host.brokers.subagents import SubagentStream


class SubagentRequests(Struct, frozen=True, kw_only=True):
    caller: Caller
    limits: Limits
    streams: Streams
    conversation: Conversation
    toolset: Toolset
    work: Work
    choose_model: Callable[[str | None], Model]
    # Raises UserError when the agent may start no subagent now.
    make_subagent: Callable[["Task"], "Subagent"]

    def run(self, request: r.RunSubagent) -> None:
        from pi_core.agent.subagent import Task
        from pi_sandbox.host.brokers.subagents import Outlet, SubagentStream, WorkerTool

        caller, prompt, outlet = self.caller, request.prompt, Outlet(self.limits.tool_seconds)
        self.streams.check_free(request.stream)
        if caller.clock.subagents >= self.limits.subagents:
            raise UserError(f"it has {self.limits.subagents} subagents running, which is the limit; wait for one")
        task = Task(
            name=caller.name,
            prompt=UserMessage([TextContent(prompt)] if isinstance(prompt, str) else prompt),
            history=request.history,
            system_prompt=request.system_prompt,
            instructions=request.instructions,
            model=self.choose_model(request.model),
            thinking_level=request.thinking_level or self.conversation.thinking_level,
            tools=self._inherited(request),
            own_tools=[WorkerTool(spec, outlet) for spec in request.own_tools],
            guard=outlet.guard if request.guards else None,
        )
        stream = SubagentStream(task, outlet, self.make_subagent)
        self.streams.add(request.stream, stream)
        caller.reporter.record("subagent", f"{task.model.provider}/{task.model.id}", tools=sorted(task.tools))
        caller.clock.count_subagent(1)
        self.work.spawn_busy(lambda: self._run(stream))

    def steer(self, request: r.SteerSubagent) -> None:
        self.caller.quota.spend_session_space(request)
        if stream := self._find(request.stream):
            stream.steer(request)

    def abort(self, request: r.AbortSubagent) -> None:
        if stream := self._find(request.stream):
            stream.subagent.abort()

    def answer(self, request: r.AnswerSubagent) -> None:
        if stream := self._find(request.stream):
            stream.outlet.answer(request)

    async def _run(self, stream: "SubagentStream") -> None:
        try:
            await stream.run()
        finally:
            self.caller.clock.count_subagent(-1)
        await stream.wait_for_handover()

    def _inherited(self, request: r.RunSubagent) -> frozenset[str]:
        """By default not the starter's own tools, so that a subagent starts no other unasked."""
        own = [spec.name for spec in request.own_tools]
        if wrong := [name for name in own if not re.fullmatch(TOOL_NAME, name)]:
            raise UserError(f"the tool's name {one_line(wrong[0], 80)!r} must match {TOOL_NAME}")
        toolset = self.toolset
        if request.tools is None:
            names = toolset.active().keys() - (self.caller.registrations.tools.keys() - toolset.builtin.keys())
        elif unknown := set(request.tools) - toolset.all().keys() - toolset.builtin.keys():
            raise UserError(f"there is no tool {one_line(min(unknown), 80)}; pi.get_all_tools() gives the choices")
        else:
            names = toolset.active().keys() & request.tools
        return frozenset(names).difference(own)

    def _find(self, number: int) -> "SubagentStream | None":
        from pi_sandbox.host.brokers.subagents import SubagentStream

        return self.streams.of_kind(SubagentStream).get(number)
