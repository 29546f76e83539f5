"""An extension in a worker, as the agent sees it. This class only connects the parts."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from pi_core import extension as core
from pi_core.agent.agent import Agent
from pi_core.errors import UserError
from pi_core.events import Event, Result
from pi_core.extension import CommandSpec, Completion, Edited, Editing, ExtensionError, Health, RenderKind, ShortcutSpec
from pi_core.messages import AssistantMessage
from pi_core.model import Exchange, ModelRequest
from pi_core.text import one_line, plain
from pi_core.tool import Tool
from pi_core.ui import Ui
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.caller.roster import Roster
from pi_sandbox.host.caller.status import State
from pi_sandbox.host.extension.channel import Channel
from pi_sandbox.host.extension.effects import Effects
from pi_sandbox.host.extension.events import EventHandlers
from pi_sandbox.host.extension.failures import Failures
from pi_sandbox.host.extension.runner import AgentLink, Runner
from pi_sandbox.host.extension.setup import WorkerSetup
from pi_sandbox.host.extension.tool import ExtensionTool
from pi_sandbox.host.requests.handlers import Handlers
from pi_sandbox.host.requests.ui import styled_lines
from pi_sandbox.host.services import Services
from pi_sandbox.host.usage import memory_and_cpu
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire import calls
from pi_sandbox.wire.requests import Lines

_MAX_TYPED = 100_000
_Completions = Annotated[list[Completion], msgspec.Meta(max_length=1000)]


class SandboxedExtension:
    def __init__(self, caller: Caller, services: Services, roster: Roster, ui: Ui, agent: AgentLink) -> None:
        plan = self.plan = caller.plan
        self.name, self.path, self.caller = plan.name, str(plan.path), caller
        self.setup = WorkerSetup(plan, caller.grants, services, ui)
        self.runner = Runner(caller, self.setup, services, roster, agent)
        self._failures, self._effects = Failures(caller), Effects(caller, services.places)
        self._channel = Channel(caller, self.runner, self._failures, ui, agent.work, traces=services.trace)
        self._events = EventHandlers(caller, self.runner, self._channel, self._effects, self._failures)
        self._tool_seconds = services.limits.tool_seconds

    @property
    def state(self) -> core.State:
        return self.caller.status.state.value

    @property
    def must_answer(self) -> bool:
        return self._failures.must_answer

    @property
    def permissions(self) -> list[str]:
        return list(self.caller.grants.held)

    @property
    def lacking(self) -> Sequence[str]:
        return self.caller.grants.lacking

    @property
    def handlers(self) -> Mapping[str, Sequence[int]]:
        return self.caller.registrations.handlers

    @property
    def tools(self) -> Mapping[str, Tool]:
        specs = self.caller.registrations.tools.items()
        shared = (self.caller, self._channel, self._tool_seconds, self.setup.temp_dir)
        return {name: ExtensionTool(spec, *shared) for name, spec in specs}

    @property
    def commands(self) -> Mapping[str, CommandSpec]:
        return self.caller.registrations.commands

    @property
    def shortcuts(self) -> Mapping[str, ShortcutSpec]:
        return self.caller.registrations.shortcuts

    @property
    def renderers(self) -> frozenset[tuple[RenderKind, str]]:
        return self.caller.registrations.renderers

    @property
    def editing(self) -> frozenset[Editing]:
        return self.caller.registrations.editing

    async def handle(self, handler: int, event: Event) -> Result | None:
        return await self._events.handle(handler, event)

    def post(self, event: Event) -> None:
        self._channel.post(event)

    async def flush(self, label: str) -> None:
        """Wait until it has had every posted event. Raises ExtensionError."""
        await self._channel.call(label, lambda: calls.Deliver([]), None, self.plan.timeout)

    def reject(self, event: Event, cause: str) -> ExtensionError:
        return self._failures.wrong_result(event.type, cause)

    async def run_command(self, name: str, args: str) -> None:
        await self._run(f"/{name}", partial(calls.RunCommand, name, args))

    async def run_shortcut(self, key: str) -> None:
        await self._run(key, partial(calls.RunShortcut, key))

    async def _run(self, label: str, request: Callable[[], Struct]) -> None:
        try:
            await self._channel.call(label, request, None, self._tool_seconds)
        except ExtensionError:
            if self.caller.status.state is not State.DISABLED:  # As after its own call of `reload`.
                raise

    async def complete(self, name: str, prefix: str) -> list[Completion]:
        request = partial(calls.Complete, name, prefix)
        found = await self._channel.call(
            f"/{name}" if name else "suggestions", request, _Completions, self.plan.timeout
        )
        return [Completion(*(text and one_line(text, 500) for text in msgspec.structs.astuple(item))) for item in found]

    async def edit(self, text: str, after: int, data: str) -> Edited:
        edited = await self._channel.call("editor", partial(calls.Edit, text, after, data), Edited, self.plan.timeout)
        if len(edited.text) > len(text) + _MAX_TYPED:
            raise self._failures.wrong_result("editor", f"one key added more than {_MAX_TYPED:,} characters")
        return Edited(plain(edited.text), max(edited.after, 0))

    async def render(self, kind: RenderKind, name: str, subject: Any, expanded: bool) -> list[str] | None:
        request = partial(calls.Render, kind, name, subject, expanded)
        lines = await self._channel.call("render", request, Lines | None, self.plan.timeout)
        try:
            return None if lines is None else styled_lines(lines)
        except UserError as error:
            raise self._failures.wrong_result("render", str(error)) from None

    async def stream_model(self, request: ModelRequest, reply: AssistantMessage, exchange: Exchange) -> None:
        from pi_sandbox.host.extension.model_stream import stream_model

        await stream_model(self.caller, self._channel, self._tool_seconds, request, reply, exchange)

    def resource_root(self, path: str) -> Path:
        return self._effects.resource_root(path)

    def health(self) -> Health:
        pid, caller, events = self.runner.pid, self.caller, self._events
        memory, cpu = memory_and_cpu(pid) if pid else (0, 0.0)
        permissions, latency = self.permissions, events.median_seconds * 1000
        return Health(
            self.state, self.plan.origin, permissions, pid, memory, cpu, events.calls, latency, caller.log.text()
        )

    async def renew(self) -> None:
        """Between two sessions: end its programs, and have it set itself up afresh."""
        self.runner.remember_session_start(None)
        self.caller.quota.start_session()
        self.caller.display.clear()
        if (process := self.runner.process) and not process.is_closed:
            await process.server.end_programs()
        if not self.caller.status.is_down:
            try:
                await self._channel.call("setup", calls.Renew, Any, self.plan.timeout)
            except ExtensionError:
                self.runner.kill("could not be set up for the new session")

    async def restart(self) -> None:
        await self.runner.restart()

    def disable(self) -> None:
        self.runner.disable()


Maker = Callable[[Caller, Services, Roster, Ui, AgentLink], SandboxedExtension]


def connect(
    plan: Plan, answers: dict[str, bool], agent: Agent, services: Services, roster: Roster, make: Maker | None = None
) -> SandboxedExtension:
    ui, conversation = agent.ui, agent.conversation
    make_handlers = partial(Handlers, agent, services, roster)
    link = AgentLink(agent.work, lambda: calls.Facts(conversation.model, *ui.size), make_handlers)
    return (make or SandboxedExtension)(Caller(plan, services, ui, answers), services, roster, ui, link)
