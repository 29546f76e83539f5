"""Requests to the model, with the extensions' part in them."""

import time
from typing import Any

import anyio
from msgspec.structs import replace

from pi_core.abort import Signal
from pi_core.agent.bus import EventBus
from pi_core.agent.project import Project
from pi_core.agent.records import SummaryRetryFinished, SummaryRetryScheduled, SummaryRetryStart
from pi_core.agent.work import Work
from pi_core.dispatch import ABORTED, E
from pi_core.errors import UserError
from pi_core.events import (
    AfterProviderResponseEvent,
    BeforeProviderHeadersEvent,
    BeforeProviderRequestEvent,
    ContextEvent,
    MessageStartEvent,
    MessageUpdateEvent,
    ProviderStreamEvent,
)
from pi_core.messages import AssistantMessage, Message, TextContent, ms_since
from pi_core.model import ModelRequest, ProviderError
from pi_core.providers.models import Models
from pi_core.settings import RetrySettings
from pi_core.updates import Update, merge_deltas

_LONG_HISTORY = 500
_BLOCKED_IMAGE = TextContent("(An image, which the user's settings keep from you.)")


def _without_images(message: Message) -> Message:
    content = getattr(message, "content", "")
    if isinstance(content, str) or all(block.type != "image" for block in content):
        return message
    return replace(message, content=[_BLOCKED_IMAGE if block.type == "image" else block for block in content])


class ModelCall:
    """One attempt at a request. It runs the provider hooks, and shows no message."""

    def __init__(self, models: Models, project: Project, bus: EventBus, request: ModelRequest, signal: Signal) -> None:
        self.models, self.project, self.bus, self.request, self.signal = models, project, bus, request, signal
        model = request.model
        self.reply = AssistantMessage([], model.api, model.provider, model.id, stop_reason="pending")
        self.reply.thinking_level = request.thinking_level

    async def send(self) -> ProviderError | None:
        """Fill `reply`. However this ends, it has a stop reason."""
        problem, started = None, time.monotonic()
        with self.signal.scope() as scope:
            try:
                await self.prepare()
                if self.project.settings.images.block_images:  # After the extensions, which may add some.
                    self.request.messages = [_without_images(message) for message in self.request.messages]
                await self.models.stream(self.request, self.reply, self)
            except ProviderError as error:
                # Tracebacks would tie the whole request into a cycle with this frame, for a rare collection to free.
                problem = error.with_traceback(None)
                problem.__context__ = problem.__cause__ = None
            except UserError as error:
                problem = ProviderError(str(error))
        self.reply.duration_ms = ms_since(started)
        if scope.cancelled_caught or (problem and self.signal.aborted):
            self.reply.stop_reason, self.reply.error_message = "aborted", ABORTED
            return None
        if problem:
            self.reply.stop_reason, self.reply.error_message = "error", str(problem)
        return problem

    async def through_extensions(self, event: E) -> E:
        outcome = await self.bus.ask(event, self.signal)
        outcome.check_before_sending(self.signal)
        return outcome.event

    async def prepare(self) -> None: ...

    @property
    def wants_payload(self) -> bool:
        return bool(self.bus.handling("before_provider_request"))

    async def headers(self, headers: dict[str, str]) -> dict[str, str]:
        return (await self.through_extensions(BeforeProviderHeadersEvent(headers))).headers

    async def payload(self, payload: dict[str, Any]) -> dict[str, Any]:
        return (await self.through_extensions(BeforeProviderRequestEvent(payload))).payload

    async def response(self, status: int, headers: dict[str, str]) -> None:
        await self.through_extensions(AfterProviderResponseEvent(status, headers))

    async def started(self) -> None: ...

    @property
    def wants_raw_events(self) -> bool:
        return bool(self.bus.handling("provider_stream_event"))

    def raw_events(self, events: list[Any]) -> None:
        model = self.request.model
        for extension in self.bus.handling("provider_stream_event"):
            for data in events:
                extension.post(ProviderStreamEvent(model.provider, model.api, model.id, data))

    def updates(self, updates: list[Update]) -> None: ...


class _TurnCall(ModelCall):
    """The conversation's next reply."""

    _start: AssistantMessage | None = None

    async def prepare(self) -> None:
        event = ContextEvent(list(self.request.messages))
        self.request.messages = (await self.through_extensions(event)).messages

    async def started(self) -> None:
        if not self._start:
            self._start = replace(self.reply, content=[])
            event = MessageStartEvent(self._start)
            self.bus.publish(event)
            await self.bus.ask(event, self.signal)

    def updates(self, updates: list[Update]) -> None:
        if observers := self.bus.handling("message_update"):
            for update in merge_deltas(updates):
                # Sent with the empty message, so that the stream's cost stays linear.
                event = MessageUpdateEvent(update, self._start or self.reply)
                for extension in observers:
                    extension.post(event)
        if self.bus.has_listeners:
            for update in updates:
                self.bus.publish(MessageUpdateEvent(update, self.reply))


def retry_delay(retry: RetrySettings, problem: ProviderError | None, attempts: int) -> float | None:
    """Seconds to wait before another attempt, or None to give up."""
    if not (problem and problem.retryable and retry.enabled and attempts < retry.max_retries):
        return None
    milliseconds = retry.base_delay_ms * 2**attempts if problem.retry_after is None else problem.retry_after * 1000
    return float(min(milliseconds, retry.max_delay_ms) / 1000)


class Requests:
    def __init__(self, models: Models, project: Project, bus: EventBus, work: Work) -> None:
        self._models, self._project, self._bus, self._work = models, project, bus, work

    async def send(self, call: ModelCall) -> ProviderError | None:
        call.request.thinking_budgets = self._project.settings.thinking_budgets
        return await call.send()

    async def stream(self, request: ModelRequest, signal: Signal) -> tuple[AssistantMessage, ProviderError | None]:
        """One attempt at the conversation's next reply, announced and shown as it arrives."""
        if len(request.messages) > _LONG_HISTORY and self._bus.handling("context"):
            # A worker takes as long to read a resumed history as the provider takes to encode it: do both at once.
            self._work.spawn(self._models.encode_ahead, replace(request))
        turn = _TurnCall(self._models, self._project, self._bus, request, signal)
        problem = await self.send(turn)
        await turn.started()
        return turn.reply, problem

    async def complete(
        self, request: ModelRequest, signal: Signal, *, summary: SummaryRetryStart | None = None
    ) -> AssistantMessage:
        """A request beside the conversation, with retries, which a `summary` announces. Check its `stop_reason`."""
        retry, attempts = self._project.settings.retry, 0
        while True:
            side = ModelCall(self._models, self._project, self._bus, request, signal)
            problem = await self.send(side)
            delay = retry_delay(retry, problem, attempts)
            if delay is None:
                if summary and attempts:
                    self._bus.publish(SummaryRetryFinished())
                return side.reply
            attempts += 1
            if summary:
                self._bus.publish(SummaryRetryScheduled(attempts, retry.max_retries, round(delay * 1000), str(problem)))
            with signal.scope():
                await anyio.sleep(delay)
                if summary:
                    self._bus.publish(summary)
