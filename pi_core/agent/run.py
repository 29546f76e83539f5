"""A run: turns until the model is done, again after a retry or a compaction, then settling.

An abort never unwinds this code. Each stage stops waiting, so every record that was opened is closed.
"""

from typing import TYPE_CHECKING, cast

import anyio

from pi_core.abort import Signal
from pi_core.agent.records import AutoRetryEnd, AutoRetryStart, EntryAppended
from pi_core.agent.reply import TurnRequest, retry_delay
from pi_core.agent.stats import needs_compaction
from pi_core.agent.storing import finish, store
from pi_core.agent.toolcalls import run_calls
from pi_core.dispatch import ABORTED
from pi_core.errors import UserError
from pi_core.events import (
    AgentEndEvent,
    AgentSettledEvent,
    AgentStartEvent,
    CompactReason,
    TurnEndEvent,
    TurnOutcome,
    TurnStartEvent,
)
from pi_core.messages import AssistantMessage, Message, ToolCall, ToolResultMessage, failed, now_ms
from pi_core.model import ModelRequest, ProviderError
from pi_core.sessions.entries import ContextEditEntry, ThinkingLevelEntry

if TYPE_CHECKING:
    from pi_core.agent.agent import Agent

_CUT_OFF = (
    "The reply reached its token limit, so this call may be incomplete and was not run. "
    "Make it again, in smaller parts if it is long."
)


class Run:
    def __init__(self, system_prompt: str | None) -> None:
        self.signal = Signal()
        self.system_prompt = system_prompt
        self.retries = 0
        self.retry_wait: anyio.CancelScope | None = None
        # False after a compaction that no good reply has followed, so that a hopeless one is not repeated.
        self.may_compact = True
        self.problem: ProviderError | None = None


def start(agent: "Agent", messages: list[Message], system_prompt: str | None) -> None:
    agent.run, agent.failure = Run(system_prompt), None
    agent.add_work(1)
    agent.spawn(_run_and_settle, agent, agent.run, messages)


async def _run_and_settle(agent: "Agent", run: Run, messages: list[Message]) -> None:
    try:
        while True:
            stuck = False
            try:
                await _attempts(agent, run, messages)
            except UserError as error:
                stuck = True  # Such as a full disk, which would lose the queued messages too.
                _report(agent, error)
            await agent.let_messages_in()
            async with agent.turnstile:
                # Under the turnstile no message can be queued behind the run's back.
                if len(agent.queues) and not (stuck or run.signal.aborted):
                    messages = agent.queues.take("steer") or agent.queues.take("followUp")
                    continue
                await _settle(agent, run)
                return
    finally:
        if agent.run is run:
            agent.run = None
        agent.add_work(-1)


def _report(agent: "Agent", error: UserError) -> None:
    agent.failure = str(error)
    agent.ui.notify(None, agent.failure, "error")


async def _settle(agent: "Agent", run: Run) -> None:
    for message in agent.queues.take_passive():
        try:
            await store(agent, message, run.signal)
        except UserError as error:
            _report(agent, error)
    agent.run = None
    agent.note_change()
    await agent.emit(AgentSettledEvent(run.signal.aborted), run.signal if run.signal.aborted else None)


async def _attempts(agent: "Agent", run: Run, messages: list[Message]) -> None:
    signal = run.signal
    await _compact_if_full(agent, run)
    while True:
        added: list[Message] = []
        await agent.emit(AgentStartEvent(), signal)
        try:
            await _turns(agent, run, messages, added)
        except UserError:
            await agent.emit(AgentEndEvent(added, False), signal)
            raise
        messages, problem = [], run.problem
        delay = None if signal.aborted else retry_delay(agent, problem, run.retries)
        await agent.emit(AgentEndEvent(added, delay is not None), signal)
        if delay is not None:
            again = await _wait_to_retry(agent, run, delay)
        elif again := bool(problem and problem.overflow and await _compact(agent, run, "overflow")):
            _omit_last_reply(agent)
        if signal.aborted or not again:
            break
    if signal.aborted:
        agent.failure = ABORTED
    if run.retries:
        agent.publish(AutoRetryEnd(False, run.retries, agent.failure))
        run.retries = 0
    if not agent.failure:
        await _compact_if_full(agent, run)


async def _wait_to_retry(agent: "Agent", run: Run, delay: float) -> bool:
    """False when the user calls the retry off."""
    run.retries += 1
    agent.publish(AutoRetryStart(run.retries, agent.settings.retry.max_retries, round(delay * 1000), str(run.problem)))
    _omit_last_reply(agent)
    with run.signal.scope(), anyio.CancelScope() as run.retry_wait:
        await anyio.sleep(delay)
    return not run.retry_wait.cancel_called


def _omit_last_reply(agent: "Agent") -> None:
    """A reply that is tried again stays in the session, and leaves the conversation."""
    for entry in reversed(agent.session.context.sources):
        if entry.type == "message" and entry.message.role == "assistant":
            return agent.publish(EntryAppended(agent.session.append(ContextEditEntry(entry.id, None))))


async def _turns(agent: "Agent", run: Run, messages: list[Message], added: list[Message]) -> None:
    signal, queues, index = run.signal, agent.queues, 0
    _record_choices(agent)
    messages = [*messages, *queues.take("steer")]
    while True:
        await agent.emit(TurnStartEvent(index, now_ms()), signal)
        for message in (*queues.take_passive(), *messages):
            queues.delivering(message)
            added.append(await store(agent, message, signal))
        reply, veto = await _reply(agent, run)
        added.append(reply)
        calls = [] if agent.failure else reply.tool_calls
        reply_id = agent.session.context.sources[-1].id
        stored, result_ids, goes_on = await _answer_calls(agent, calls, signal, veto)
        added += stored
        outcome: TurnOutcome = "aborted" if signal.aborted else "error" if agent.failure else "completed"
        await agent.emit(TurnEndEvent(index, reply, stored, outcome, reply_id, result_ids), signal)
        if agent.failure or signal.aborted:
            return
        await agent.let_messages_in()
        if not (goes_on or len(queues)):
            return
        await _compact_if_full(agent, run)
        messages = queues.take("steer") or ([] if goes_on else queues.take("followUp"))
        if not (goes_on or messages):
            return
        index += 1


async def _answer_calls(
    agent: "Agent", calls: list[ToolCall], signal: Signal, veto: str | None
) -> tuple[list[ToolResultMessage], list[str], bool]:
    """The stored results, their entries' ids, and whether the model is to reply to them."""
    stored, entry_ids = [], []
    durations: dict[str, int] = {}
    results = await run_calls(agent, calls, signal, veto, durations) if calls else []
    for call, result in zip(calls, results, strict=True):
        message = ToolResultMessage(
            call.id, call.name, result.content, result.details, result.is_error, result.usage, durations.get(call.id)
        )
        stored.append(await store(agent, message, signal))
        entry_ids.append(agent.session.context.sources[-1].id)
    return stored, entry_ids, not all(result.terminate for result in results)


def _record_choices(agent: "Agent") -> None:
    """So that resuming restores them, whoever resumes."""
    agent.record_model()
    if agent.session.thinking_level != agent.thinking_level:
        agent.session.append(ThinkingLevelEntry(agent.thinking_level))


async def _reply(agent: "Agent", run: Run) -> tuple[AssistantMessage, str | None]:
    """The stored reply, and why its tool calls must not run."""
    request = ModelRequest(
        model=agent.require_model(),
        system_prompt=agent.system_prompt,
        messages=agent.session.messages,
        tools=agent.toolset.active_specs(),
        thinking_level=agent.thinking_level,
        session_id=agent.session.id,
    )
    turn = TurnRequest(agent, request, run.signal)
    run.problem = await turn.send()
    await turn.started()
    outcome = await finish(agent, turn.reply, run.signal)
    reply = cast(AssistantMessage, outcome.event.message)
    # An extension can make a reply fail, but not make a broken one good.
    broken = next(filter(failed, (turn.reply, reply)), None)
    agent.failure = (broken.error_message or "The request failed") if broken else None
    if not broken:
        run.may_compact = run.may_compact or not needs_compaction(agent)
        if run.retries:
            agent.publish(AutoRetryEnd(True, run.retries))
            run.retries = 0
    return reply, _CUT_OFF if turn.reply.stop_reason == "length" else outcome.veto


async def _compact_if_full(agent: "Agent", run: Run) -> None:
    if needs_compaction(agent):
        await _compact(agent, run, "threshold")


async def _compact(agent: "Agent", run: Run, reason: CompactReason) -> bool:
    from pi_core.agent.compaction import compact

    if run.signal.aborted or not (run.may_compact and agent.settings.compaction.enabled):
        return False
    run.may_compact = False
    try:
        await compact(agent, reason, will_retry=reason == "overflow", signal=run.signal)
    except UserError:
        return False  # The compaction_end record has told the user.
    return True
