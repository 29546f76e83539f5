"""Calls to one extension, in order: an awaited call comes after every event that was posted before it."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from pi_core.agent.work import Work
from pi_core.events import Event, Result, SessionStartEvent
from pi_core.ui import Ui
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.extension.errors import NoAnswer, Replaced
from pi_sandbox.host.extension.failures import Failures
from pi_sandbox.host.extension.outbox import Outbox
from pi_sandbox.host.extension.runner import Runner
from pi_sandbox.wire import calls, frames
from pi_sandbox.wire.frames import WireError
from pi_sandbox.wire.peer import RemoteError

_SLOW_SECONDS = 0.3


class Channel:
    def __init__(self, caller: Caller, runner: Runner, failures: Failures, ui: Ui, work: Work, *, traces: bool) -> None:
        self._caller, self._runner, self._failures, self._ui, self._work = caller, runner, failures, ui, work
        self._traces = traces
        self._outbox = Outbox()

    async def call(
        self,
        label: str,
        request: Callable[[], Struct],
        answer_type: Any,
        seconds: float,
        on_sent: Callable[[], None] | None = None,
        *,
        repeat: bool = True,
    ) -> Any:
        """Raises ExtensionError, having reported it. Without `repeat`, a call that a new grant cut short gives None."""
        ui, name, runner, outbox = self._ui, self._caller.name, self._runner, self._outbox
        posted = outbox.posted
        slow = ui.mode == "tui" and asyncio.get_running_loop().call_later(_SLOW_SECONDS, ui.set_waiting, name, label)
        try:
            while True:
                if not runner.is_ready or outbox.delivered < posted:
                    await runner.wait_until(lambda: runner.is_ready and outbox.delivered >= posted)
                try:
                    answer = await runner.call(request(), seconds, on_sent)
                    return frames.decode(answer, answer_type) if answer_type else None
                except Replaced as replaced:
                    if not repeat:
                        return None
                    if not replaced.repeatable:
                        raise
        except NoAnswer as error:
            raise self._failures.unanswered(label, error) from None
        except RemoteError as error:
            raise self._failures.raised(label, error) from None
        except WireError as error:
            raise self._failures.wrong_result(label, str(error)) from None
        finally:
            if slow:
                slow.cancel()
                if slow.when() <= time.monotonic():
                    ui.set_waiting(name, None)

    def post(self, event: Event) -> None:
        if isinstance(event, SessionStartEvent):
            self._runner.remember_session_start(event)
        if not self._caller.status.is_down:
            if self._outbox.posted == self._outbox.delivered:
                self._work.spawn(self._deliver)
            self._outbox.add(event)

    async def _deliver(self) -> None:
        caller, runner, outbox = self._caller, self._runner, self._outbox
        while outbox.delivered < outbox.posted:
            posted, batch, started = outbox.posted, outbox.take(), time.perf_counter()
            try:
                if not runner.is_ready:
                    await runner.wait_until(lambda: runner.is_ready)
                await runner.call(calls.Deliver(batch), caller.plan.timeout)
            except Replaced:
                pass
            except (NoAnswer, RemoteError) as error:
                if not caller.status.is_down:
                    caller.reporter.report(batch[0].type, str(error))
            self.trace(batch[0], None, time.perf_counter() - started)
            outbox.delivered = posted
            caller.status.notify()

    def trace(self, event: Event, result: Result | None, seconds: float) -> None:
        if self._traces:
            from pi_sandbox.host.extension.trace import trace_line

            self._ui.notify(None, trace_line(self._caller.name, event, result, seconds))
