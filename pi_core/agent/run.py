"""A run: turns until the model is done, and again after a retry or a compaction.

An abort never unwinds this code. Each stage stops waiting, so every record that was opened is closed.
"""

from collections.abc import Callable, Mapping

import anyio
from msgspec import Struct

from pi_core.abort import Signal
from pi_core.agent.bus import EventBus
from pi_core.agent.compaction import Compactor
from pi_core.agent.conversation import Conversation
from pi_core.agent.project import Project
from pi_core.agent.queues import Queues
from pi_core.agent.recorder import Recorder
from pi_core.agent.records import AutoRetryEnd, AutoRetryStart, EntryAppended
from pi_core.agent.reply import Requests, retry_delay
from pi_core.agent.summaries import Summaries
from pi_core.agent.toolcalls import ToolCalls
from pi_core.agent.turn import Reply, Turns
from pi_core.agent.work import Work
from pi_core.dispatch import ABORTED
from pi_core.errors import UserError
from pi_core.events import AgentEndEvent, AgentStartEvent, CompactReason, TurnEndEvent, TurnOutcome, TurnStartEvent
from pi_core.messages import Message, now_ms
from pi_core.model import ProviderError
from pi_core.sessions.entries import ContextEditEntry
from pi_core.settings import RetrySettings
from pi_core.tool import Tool


class RunParts(Struct, frozen=True):
    """What a run works with."""

    conversation: Conversation
    turns: Turns
    calls: ToolCalls
    recorder: Recorder
    summaries: Summaries
    compactor: Compactor
    queues: Queues
    bus: EventBus
    work: Work


def make_run_parts(
    conversation: Conversation,
    project: Project,
    requests: Requests,
    active_tools: Callable[[], Mapping[str, Tool]],
    bus: EventBus,
    work: Work,
) -> RunParts:
    calls, recorder = ToolCalls(active_tools, bus), Recorder(conversation, bus)
    turns, summaries = Turns(conversation, requests, calls, recorder), Summaries(conversation, project, requests, bus)
    queues = Queues(bus.publish)
    return RunParts(conversation, turns, calls, recorder, summaries, Compactor(summaries), queues, bus, work)


class Run:
    def __init__(self, parts: RunParts, retry: RetrySettings, system_prompt: Callable[[], str], signal: Signal) -> None:
        self._parts, self._retry, self._system_prompt, self._signal = parts, retry, system_prompt, signal
        # Why the latest attempt ended without an answer.
        self.failure: str | None = None
        self._problem: ProviderError | None = None
        self._retries = 0
        self._retry_wait = anyio.CancelScope()
        # False after a compaction that no good reply has followed, so that a hopeless one is not repeated.
        self._may_compact = True

    def abort_retry(self) -> None:
        self._retry_wait.cancel()

    async def answer(self, messages: list[Message]) -> None:
        """Store the messages and go on until the model is done. Raises UserError when the session cannot be written."""
        signal, bus = self._signal, self._parts.bus
        await self._compact_if_full()
        while True:
            added: list[Message] = []
            await bus.emit(AgentStartEvent(), signal)
            try:
                await self._take_turns(messages, added)
            except UserError:
                await bus.emit(AgentEndEvent(added, False), signal)
                raise
            messages, problem = [], self._problem
            delay = None if signal.aborted else retry_delay(self._retry, problem, self._retries)
            await bus.emit(AgentEndEvent(added, delay is not None), signal)
            if delay is not None:
                again = await self._wait_to_retry(delay)
            elif again := bool(problem and problem.overflow and await self._compact("overflow")):
                self._omit_last_reply()
            if signal.aborted or not again:
                break
        if signal.aborted:
            self.failure = ABORTED
        self._end_retries()
        if not self.failure:
            await self._compact_if_full()

    async def _take_turns(self, messages: list[Message], added: list[Message]) -> None:
        parts, signal, index = self._parts, self._signal, 0
        queues = parts.queues
        parts.conversation.record_choices()
        messages = [*messages, *queues.take("steer")]
        while True:
            await parts.bus.emit(TurnStartEvent(index, now_ms()), signal)
            for message in (*queues.take_passive(), *messages):
                queues.delivering(message)
                added.append(await parts.recorder.store(message, signal))
            reply = await self._reply()
            added.append(reply.message)
            results = await parts.turns.answer_calls(reply, signal)
            added += results.messages
            outcome: TurnOutcome = "aborted" if signal.aborted else "error" if self.failure else "completed"
            end = TurnEndEvent(index, reply.message, results.messages, outcome, reply.entry_id, results.entry_ids)
            await parts.bus.emit(end, signal)
            if self.failure or signal.aborted:
                return
            await parts.work.let_messages_in()
            if not (results.need_reply or len(queues)):
                return
            await self._compact_if_full()
            messages = queues.take("steer") or ([] if results.need_reply else queues.take("followUp"))
            if not (results.need_reply or messages):
                return
            index += 1

    async def _reply(self) -> Reply:
        reply = await self._parts.turns.reply(self._system_prompt(), self._signal)
        self.failure, self._problem = reply.failure, reply.problem
        if not reply.failure:
            self._may_compact = self._may_compact or not self._parts.compactor.is_needed()
            self._end_retries()
        return reply

    async def _wait_to_retry(self, delay: float) -> bool:
        """False when the user calls the retry off."""
        self._retries += 1
        start = AutoRetryStart(self._retries, self._retry.max_retries, round(delay * 1000), str(self._problem))
        self._parts.bus.publish(start)
        self._omit_last_reply()
        with self._signal.scope(), anyio.CancelScope() as self._retry_wait:
            await anyio.sleep(delay)
        return not self._retry_wait.cancel_called

    def _end_retries(self) -> None:
        if self._retries:
            self._parts.bus.publish(AutoRetryEnd(not self.failure, self._retries, self.failure))
            self._retries = 0

    def _omit_last_reply(self) -> None:
        """A reply that is tried again stays in the session, and leaves the conversation."""
        session = self._parts.conversation.session
        for entry in reversed(session.context.sources):
            if entry.type == "message" and entry.message.role == "assistant":
                return self._parts.bus.publish(EntryAppended(session.append(ContextEditEntry(entry.id, None))))

    async def _compact_if_full(self) -> None:
        if self._parts.compactor.is_needed():
            await self._compact("threshold")

    async def _compact(self, reason: CompactReason) -> bool:
        compactor = self._parts.compactor
        if self._signal.aborted or not (self._may_compact and compactor.automatic):
            return False
        self._may_compact = False
        try:
            await compactor.compact(reason, None, self._signal)
        except UserError:
            return False  # The compaction_end record has told the user.
        return True
