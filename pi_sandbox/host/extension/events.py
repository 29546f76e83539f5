"""Takes one event to one handler, and gives back as much of its result as may take effect."""

import time
from collections import deque
from functools import partial

from pi_core.errors import UserError
from pi_core.events import RULES, ContextEvent, ContextResult, Event, Result, SessionStartEvent
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.extension.channel import Channel
from pi_sandbox.host.extension.effects import Effects
from pi_sandbox.host.extension.errors import NoAnswer
from pi_sandbox.host.extension.failures import Failures
from pi_sandbox.host.extension.runner import Runner
from pi_sandbox.trust.permissions import Refused
from pi_sandbox.wire import calls, history
from pi_sandbox.wire.frames import WireError


class EventHandlers:
    def __init__(self, caller: Caller, runner: Runner, channel: Channel, effects: Effects, failures: Failures) -> None:
        self._caller, self._runner, self._channel = caller, runner, channel
        self._effects, self._failures = effects, failures
        self.calls = 0
        self._latencies: deque[float] = deque(maxlen=200)
        # The `session_start` that a new worker has been given whole, in the middle of its handlers.
        self._replayed: Event | None = None

    @property
    def median_seconds(self) -> float:
        return sorted(self._latencies)[len(self._latencies) // 2] if self._latencies else 0.0

    async def handle(self, handler: int, event: Event) -> Result | None:
        """Raises ExtensionError."""
        name, started, registrations = event.type, time.perf_counter(), self._caller.registrations
        starts, numbers = self._runner.starts, registrations.handlers.get(name)
        kind, stops = RULES[name].kind, self._caller.plan.on_failure == "stop"
        is_guard = kind == "guard" or (kind == "change" and stops)
        result = await (self._call_guard if is_guard else self._call)(handler, event)
        if starts != self._runner.starts and numbers != registrations.handlers.get(name):
            # The number was the dead worker's, so the new one's silence is no consent.
            raise self._failures.unanswered(name, NoAnswer("was restarted meanwhile, with other handlers"))
        seconds = time.perf_counter() - started
        self.calls += 1
        self._latencies.append(seconds)
        self._channel.trace(event, result, seconds)
        try:
            return await self._effects.permit(event, result) if result else None
        except Refused as refusal:
            raise self._failures.refused(name, refusal) from None
        except UserError as error:
            raise self._failures.wrong_result(name, str(error)) from None

    async def _call_guard(self, handler: int, event: Event) -> Result | None:
        """A guard that could not read a file may lack its rules, so it blocks until a person has decided."""
        while True:
            await self._settle_unread(event.type)
            self._caller.guarded.append(event)
            try:
                result, answerer = await self._call(handler, event), self._runner.process
            finally:
                self._caller.guarded.remove(event)
            await self._settle_unread(event.type)
            if not (answerer and answerer.replaced):
                return result

    async def _settle_unread(self, name: str) -> None:
        grants = self._caller.grants
        if not grants.has_missed_a_read:
            return
        for need in grants.unread:
            await grants.ask(need)
        self._runner.apply_file_grants()
        for need in grants.unread:
            raise self._failures.refused(name, Refused(need.permission, f"it may lack its rules: {need.what}"))

    async def _call(self, handler: int, event: Event) -> Result | None:
        if isinstance(event, ContextEvent):
            return await self._call_context(handler, event)
        if isinstance(event, SessionStartEvent):
            await self._call_session_start(handler, event)
            return None
        kind, request = RULES[event.type].result, partial(calls.Handle, handler, event)
        result: Result | None = await self._channel.call(event.type, request, kind and kind | None, self._timeout)
        return result

    async def _call_session_start(self, handler: int, event: SessionStartEvent) -> None:
        if event is self._replayed:
            return
        process, request = self._runner.process, partial(calls.Handle, handler, event)
        try:
            await self._channel.call(event.type, request, None, self._timeout, repeat=False)
        finally:
            self._runner.remember_session_start(event)
        if process and process.replaced:
            self._replayed = event
            try:
                await self._runner.wait_until(lambda: self._runner.is_ready)
            except NoAnswer as error:
                raise self._failures.unanswered(event.type, error) from None

    async def _call_context(self, handler: int, event: ContextEvent) -> ContextResult | None:
        def request() -> calls.Handle:
            assert self._runner.process
            patch = history.diff(self._runner.process.conversation, event.messages)
            return calls.Handle(handler, ContextEvent([], subagent=event.subagent), patch)

        def sent() -> None:
            if self._runner.process:
                self._runner.process.conversation = event.messages

        answer = await self._channel.call("context", request, history.ContextPatch | None, self._timeout, sent)
        if answer is None or answer.messages is None or answer.messages == [(0, len(event.messages))]:
            return None
        try:
            history.check_repeats(event.messages, answer.messages)
            return ContextResult(messages=history.apply(event.messages, answer.messages))
        except WireError as error:
            raise self._failures.wrong_result(event.type, str(error)) from None

    @property
    def _timeout(self) -> float:
        return self._caller.plan.timeout
