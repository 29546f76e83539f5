"""A child agent: one run in a conversation of its own, with at most its parent's tools and all its parent's guards."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol

import anyio
from msgspec import Struct

from pi_core.abort import Signal
from pi_core.agent.agent import Agent
from pi_core.agent.bus import EventBus
from pi_core.agent.conversation import Conversation
from pi_core.agent.prompts import announce_run
from pi_core.agent.reply import ModelCall, Requests
from pi_core.agent.run import Run, make_run_parts
from pi_core.agent.system_prompt import build_system_prompt
from pi_core.dispatch import ABORTED, E, Outcome
from pi_core.errors import UserError
from pi_core.events import RULES, Delivery, SharedEvent, ToolCallEvent, ToolCallResult
from pi_core.extension import Extension
from pi_core.messages import Message, UserMessage, text_of
from pi_core.model import Model, ProviderError, ThinkingLevel
from pi_core.sessions.context import CHARACTERS_PER_TOKEN, estimate_tokens, total_tokens
from pi_core.sessions.entries import UsageEntry
from pi_core.sessions.session import Session
from pi_core.tool import Tool

# Each request reserves this much of the budget, so a model's own maximum would leave no room for siblings.
MAX_ANSWER_TOKENS = 32_768
# Providers charge about a tenth for what they read from their cache, which is most of every request but the first.
_CACHED_SHARE = 0.1
_SHARED_EVENTS = frozenset(name for name, rule in RULES.items() if issubclass(rule.event, SharedEvent))


class TokenBudget(Protocol):
    def reserve_tokens(self, prompt: int, answer: int) -> int:
        """Gives the room that it has reserved for the answer. Raises UserError when there is none."""

    def settle_tokens(self, reserved: int, used: int) -> None: ...


class Task(Struct, kw_only=True):
    # Says whose subagent it is, in events and in the session's usage entries.
    name: str
    prompt: UserMessage
    history: Sequence[Message] = ()
    # None is the usual prompt, written for the child's tools.
    system_prompt: str | None = None
    instructions: str = ""
    model: Model
    thinking_level: ThinkingLevel
    # Which of the parent's active tools it gets.
    tools: frozenset[str]
    # Tools of its starter's that only the child has.
    own_tools: Sequence[Tool] = ()
    # The starter's own guard, asked after the extensions. It gives a reason to block, or None.
    guard: Callable[[ToolCallEvent], Awaitable[str | None]] | None = None


class _ChildBus(EventBus):
    """The extensions get only the events by which they guard, redact and count. They do not see a second run."""

    def __init__(self, parent: Agent, task: Task) -> None:
        super().__init__(parent.extensions, parent.session_state, parent.work)
        self._task = task

    def handling(self, event_type: str) -> list[Extension]:
        return super().handling(event_type) if event_type in _SHARED_EVENTS else []

    async def ask(self, event: E, signal: Signal | None = None) -> Outcome[E]:
        if isinstance(event, SharedEvent):
            event.subagent = self._task.name
        outcome = await super().ask(event, signal)
        allowed = not (outcome.decision or outcome.failure)
        if isinstance(outcome.event, ToolCallEvent) and allowed and signal and self._task.guard:
            with signal.scope():
                if reason := await self._task.guard(outcome.event):
                    outcome.decision = ToolCallResult(block=True, reason=reason)
        return outcome


class _ChargedRequests(Requests):
    """Each request, a summary's too, is paid from the budget and counted in the parent's session."""

    def __init__(self, parent: Agent, bus: EventBus, budget: TokenBudget, name: str) -> None:
        super().__init__(parent.models, parent.project, bus, parent.work)
        self._session, self._budget, self._name = parent.session, budget, name

    async def send(self, call: ModelCall) -> ProviderError | None:
        request, reply = call.request, call.reply
        prompt = len(request.system_prompt) // CHARACTERS_PER_TOKEN + sum(map(estimate_tokens, request.messages))
        room = request.max_tokens = self._budget.reserve_tokens(
            prompt, min(request.model.max_tokens, MAX_ANSWER_TOKENS)
        )
        try:
            return await call.send()
        finally:
            counted = total_tokens(reply.usage) - round(reply.usage.cache_read * (1 - _CACHED_SHARE))
            self._budget.settle_tokens(prompt + room, counted if counted > 0 else prompt + estimate_tokens(reply))
            if reply.usage.total_tokens:
                with suppress(UserError):  # The parent's session may have been closed meanwhile.
                    self._session.append(UsageEntry(f"subagent:{self._name}", reply.provider, reply.model, reply.usage))


class Subagent:
    def __init__(self, parent: Agent, task: Task, budget: TokenBudget) -> None:
        self._parent, self._task, self._signal = parent, task, Signal()
        session = Session.create(parent.cwd, None)
        for message in task.history:
            session.append_message(message)
        conversation = Conversation(session, None, parent.models, task.model, task.thinking_level)
        bus = _ChildBus(parent, task)
        requests = _ChargedRequests(parent, bus, budget, task.name)
        self._parts = make_run_parts(conversation, parent.project, requests, self._tools, bus, parent.work)
        self.subscribe = bus.subscribe

    def queue(self, delivery: Delivery, message: UserMessage) -> None:
        self._parts.queues.add(delivery, message)

    def abort(self) -> None:
        self._signal.abort()

    async def run(self) -> str | None:
        """Returns why it ended without an answer, if it did."""
        parent, signal, failure = self._parent, self._signal, None
        with parent.work.operation() as escape, signal.following(escape), signal.following(parent.run_signal):
            async with parent.run_span.joined(text_of(self._task.prompt.content)), anyio.create_task_group() as tasks:
                tasks.start_soon(self._end_with_session, parent.session_state.guard_period)
                try:
                    failure = await self._answer()
                except UserError as error:
                    failure = str(error)
                tasks.cancel_scope.cancel()
        return ABORTED if signal.aborted else failure

    async def _answer(self) -> str | None:
        project, task, parts = self._parent.project, self._task, self._parts
        specs = parts.calls.specs()
        usual = task.system_prompt or build_system_prompt(project.cwd, project.resources, specs)
        usual = "\n\n".join(filter(None, (usual, task.instructions)))
        injected, changed = await announce_run(parts.bus, project, specs, task.prompt, usual, self._signal)
        run = Run(parts, project.settings.retry, lambda: usual if changed is None else changed, self._signal)
        messages = [task.prompt, *injected]
        while messages:
            await run.answer(messages)
            messages = [] if run.failure else parts.queues.take("steer") or parts.queues.take("followUp")
        return run.failure

    async def _end_with_session(self, period: int | None) -> None:
        state = self._parent.session_state
        await self._parent.work.until(lambda: period is None or state.guard_period != period)
        self.abort()

    def _tools(self) -> dict[str, Tool]:
        """Looked up each turn, so that the child loses a tool when its parent does."""
        toolset, task = self._parent.toolset, self._task
        own = {tool.spec.name: tool for tool in task.own_tools if toolset.choice.allows(tool.spec.name)}
        return own | {name: tool for name, tool in toolset.active().items() if name in task.tools}
