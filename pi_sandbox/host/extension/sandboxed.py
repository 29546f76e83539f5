"""An extension in a worker, as the agent sees it. This is where the failure table is applied."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct

from pi_core.errors import UserError
from pi_core.events import RULES, ContextEvent, ContextResult, Event, Result, SessionStartEvent
from pi_core.extension import CommandSpec, Completion, ExtensionError, Health, RenderKind, ShortcutSpec
from pi_core.text import one_line
from pi_core.tool import Progress, Tool
from pi_core.ui import Screen
from pi_sandbox.host.extension import effects, registration
from pi_sandbox.host.extension.life import Life, NoAnswer
from pi_sandbox.host.extension.outbox import Outbox
from pi_sandbox.host.footprint import usage
from pi_sandbox.host.requests.ui import styled_lines
from pi_sandbox.host.services import Services
from pi_sandbox.trust.permissions import Refused
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire import calls, frames, history
from pi_sandbox.wire.budget import Budget
from pi_sandbox.wire.frames import WireError
from pi_sandbox.wire.peer import RemoteError
from pi_sandbox.wire.requests import FlagSpec, Lines, Register

_SLOW_SECONDS = 0.3
_Completions = Annotated[list[Completion], msgspec.Meta(max_length=1000)]


class SandboxedExtension(Life):
    def __init__(self, plan: Plan, services: Services, number: int) -> None:
        super().__init__(plan, services, number)
        self.permissions = plan.permissions
        self.must_answer = plan.on_failure == "stop" or (plan.own and plan.on_failure is None)
        self.handlers: Mapping[str, Sequence[int]] = {}
        self.tools: Mapping[str, Tool] = {}
        self.commands: Mapping[str, CommandSpec] = {}
        self.shortcuts: Mapping[str, ShortcutSpec] = {}
        self.renderers: frozenset[tuple[RenderKind, str]] = frozenset()
        self.flags: Mapping[str, FlagSpec] = {}
        self.topics: frozenset[str] = frozenset()
        self.registered = Register()
        # What it has open, and what it has spent.
        self.progress: dict[str, Progress] = {}
        self.approved: dict[str, calls.RunTool] = {}  # Its running tool calls, as the guards let them pass.
        # Weak, since a request that is cancelled before its task starts has no chance to tidy up.
        self.screens: WeakValueDictionary[int, Screen] = WeakValueDictionary()
        self.notices, self.bus_messages = Budget(1000, 100), Budget(500, 100)
        self.session_bytes = self.model_tokens = 0
        self._outbox = Outbox()
        self._latencies: deque[float] = deque(maxlen=200)
        self._calls = 0

    def register(self, registered: Register) -> None:
        """Takes effect once the worker is running, so that a restart never leaves a gap in its guards."""
        self.registered = registered
        if self.state == "running":
            registration.adopt(self, registered)

    def mark_running(self) -> None:
        super().mark_running()
        registration.adopt(self, self.registered)

    async def replay_session_start(self) -> None:
        if self.session_start:
            await self.call(calls.Deliver([self.session_start]), self.plan.timeout)

    async def renew(self) -> None:
        self.session_start, self.session_bytes, self.model_tokens = None, 0, 0
        self.clear_display()
        if not self.is_down:
            try:
                await self.ask("setup", calls.Renew, Any, self.plan.timeout)
            except ExtensionError:
                self.overstep("could not be set up for the new session")

    # Events.

    async def handle(self, handler: int, event: Event) -> Result | None:
        name, started = event.type, time.perf_counter()
        starts, numbers = self.starts, self.handlers.get(name)
        if isinstance(event, ContextEvent):
            result = await self._handle_context(handler, event)
        else:
            result_type = RULES[name].result
            request = partial(calls.Handle, handler, event)
            try:
                result = await self.ask(name, request, result_type and result_type | None, self.plan.timeout)
            finally:
                if isinstance(event, SessionStartEvent):
                    self.session_start = event
        if starts != self.starts and numbers != self.handlers.get(name):
            # The number was the dead worker's, so the new one's silence is no consent.
            raise self._unanswered(name, "was restarted meanwhile, with other handlers")
        seconds = time.perf_counter() - started
        self._calls += 1
        self._latencies.append(seconds)
        self._trace(event, result, seconds)
        try:
            return effects.permit(self, event, result) if result else None
        except Refused as refusal:
            raise self._error(self.refuse(name, refusal), vetoes=refusal.permission == "rewrite") from None
        except UserError as error:
            raise self.reject(event, str(error)) from None

    async def _handle_context(self, handler: int, event: ContextEvent) -> ContextResult | None:
        def request() -> calls.Handle:
            assert self.process
            patch = history.diff(self.process.conversation, event.messages)
            return calls.Handle(handler, ContextEvent([]), patch)

        def sent() -> None:
            if self.process:
                self.process.conversation = event.messages

        answer = await self.ask("context", request, history.ContextPatch | None, self.plan.timeout, sent)
        if answer is None or answer.messages is None or answer.messages == [(0, len(event.messages))]:
            return None
        try:
            history.check_repeats(event.messages, answer.messages)
            return ContextResult(messages=history.apply(event.messages, answer.messages))
        except WireError as error:
            raise self.reject(event, str(error)) from None

    def post(self, event: Event) -> None:
        outbox = self._outbox
        if isinstance(event, SessionStartEvent):
            self.session_start = event
        if not self.is_down:
            if outbox.posted == outbox.delivered:
                self.services.agent.spawn(self._deliver)
            outbox.add(event)

    async def _deliver(self) -> None:
        outbox = self._outbox
        while outbox.delivered < outbox.posted:
            posted, batch, started = outbox.posted, outbox.take(), time.perf_counter()
            try:
                if not self.is_ready:
                    await self.wait_until(lambda: self.is_ready)
                await self.call(calls.Deliver(batch), self.plan.timeout)
            except (NoAnswer, RemoteError) as error:
                if not self.is_down:
                    self.report(batch[0].type, str(error))
            self._trace(batch[0], None, time.perf_counter() - started)
            outbox.delivered = posted
            self.note_change()

    def _trace(self, event: Event, result: Result | None, seconds: float) -> None:
        if self.services.trace:
            from pi_sandbox.host.extension.trace import trace

            trace(self, event, result, seconds)

    async def ask(
        self,
        label: str,
        request: Callable[[], Struct],
        answer_type: Any,
        seconds: float,
        on_sent: Callable[[], None] | None = None,
    ) -> Any:
        """One awaited call, after everything posted before it. Raises ExtensionError, having reported it."""
        ui, outbox, posted = self.services.agent.ui, self._outbox, self._outbox.posted
        slow = ui.mode == "tui" and asyncio.get_running_loop().call_later(
            _SLOW_SECONDS, ui.set_waiting, self.name, label
        )
        try:
            if not self.is_ready or outbox.delivered < posted:
                await self.wait_until(lambda: self.is_ready and outbox.delivered >= posted)
            answer = await self.call(request(), seconds, on_sent)
            return frames.decode(answer, answer_type) if answer_type else None
        except NoAnswer as error:
            raise self._unanswered(label, str(error)) from None
        except RemoteError as error:
            self.report(label, str(error), error.problem.traceback)
            raise self._error(self.as_authored(str(error))) from None
        except WireError as error:
            raise self._wrong(label, str(error)) from None
        finally:
            if slow:
                slow.cancel()
                if slow.when() <= time.monotonic():
                    ui.set_waiting(self.name, None)

    # Failures.

    def reject(self, event: Event, cause: str) -> ExtensionError:
        return self._wrong(event.type, cause)

    def _wrong(self, label: str, cause: str) -> ExtensionError:
        self.report(label, cause := f"returned a wrong result: {cause}")
        return self._error(self.as_authored(cause))

    def _unanswered(self, label: str, cause: str) -> ExtensionError:
        kind = RULES[label].kind if label in RULES else "guard"
        matters = kind == "guard" or (kind == "change" and self.must_answer)
        # An extension that is down has been reported once; say it again only where it stops something.
        if self.state != "disabled" and (matters or not cause.startswith("is quarantined")):
            self.report(label, cause)
        return ExtensionError(self.attributed(cause), stops=self.must_answer)

    def _error(self, cause: str, *, vetoes: bool = False) -> ExtensionError:
        return ExtensionError(self.attributed(cause), stops=self.plan.on_failure == "stop", vetoes=vetoes)

    def attributed(self, words: str) -> str:
        """Its words as the model may read them: without `steer`, too short to carry many orders."""
        return f"Extension {self.name}: {words if 'steer' in self.permissions else one_line(words, 200)}"

    def refuse(self, label: str, refusal: Refused) -> str:
        """Report a refusal with the way to allow it, and give those words."""
        permission = one_line(refusal.permission)
        if self.plan.own:
            remedy = f'Add "{permission}" to `permissions` in its manifest.'
        else:
            remedy = f"To allow it: pi-sandbox grant {self.name} {permission}"
        if self.plan.origin == "project":
            # Saved grants do not count under --approve.
            remedy += f" (or, with --approve: --grant {self.name}={permission})"
        self.record("refusal", str(refusal), event=label, permission=permission)
        self.report(label, words := f"{refusal}. {remedy}")
        return words

    # The rest of what the agent asks.

    async def run_command(self, name: str, args: str) -> None:
        await self._run(f"/{name}", partial(calls.RunCommand, name, args))

    async def run_shortcut(self, key: str) -> None:
        await self._run(key, partial(calls.RunShortcut, key))

    async def _run(self, label: str, request: Callable[[], Struct]) -> None:
        try:
            await self.ask(label, request, None, self.services.limits.tool_seconds)
        except ExtensionError:
            if self.state != "disabled":  # As after its own call of `reload`.
                raise

    async def complete(self, name: str, prefix: str) -> list[Completion]:
        found = await self.ask(f"/{name}", partial(calls.Complete, name, prefix), _Completions, self.plan.timeout)
        return [Completion(*(text and one_line(text, 500) for text in msgspec.structs.astuple(item))) for item in found]

    async def render(self, kind: RenderKind, name: str, subject: Any, expanded: bool) -> list[str] | None:
        request = partial(calls.Render, kind, name, subject, expanded)
        lines = await self.ask("render", request, Lines | None, self.plan.timeout)
        try:
            return None if lines is None else styled_lines(lines)
        except UserError as error:
            raise self._wrong("render", str(error)) from None

    def spend_space(self, addition: Struct) -> None:
        """Charge for something it adds to the session. Raises UserError."""
        # Roughly what it takes in the host's memory, where an empty map's two bytes become seventy.
        text, limit = msgspec.json.encode(addition), self.services.limits.session_mb
        size = 1000 + len(text) + 64 * (text.count(b"{") + text.count(b"[")) + 16 * text.count(b",")
        if self.session_bytes + size > limit << 20:
            raise UserError(f"it may add at most {limit} MB to a session; keep large data in ctx.data_dir")
        self.session_bytes += size

    def resource_root(self, path: str) -> Path:
        from pi_sandbox.host.extension.resource_paths import resource_root

        return resource_root(self, path)

    def health(self) -> Health:
        memory, cpu = usage(self.pid) if self.pid else (0, 0.0)
        latency = sorted(self._latencies)[len(self._latencies) // 2] * 1000 if self._latencies else 0.0
        permissions = list(self.permissions)
        return Health(
            self.state, self.plan.origin, permissions, self.pid, memory, cpu, self._calls, latency, self.log.text()
        )

    def disable(self) -> None:
        if self.plan.origin == "policy":
            raise UserError(f"{self.name} is required by your team's policy and cannot be disabled.")
        self.record("disable")
        self.retire()

    def retire(self) -> None:
        self.stop("disabled")
        registration.adopt(self, Register())
        self.discard_temp_dir()
