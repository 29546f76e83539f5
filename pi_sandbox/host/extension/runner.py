"""Keeps one extension's worker running: start, deadlines, restart and quarantine. The states are in `status.py`."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec import Raw, Struct

from pi_core.agent.work import Work
from pi_core.errors import UserError
from pi_core.events import SessionStartEvent
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.caller.roster import Roster
from pi_sandbox.host.caller.status import Change, State
from pi_sandbox.host.extension.errors import NoAnswer, Quarantined, Replaced
from pi_sandbox.host.extension.process import YIELD_SECONDS, Process
from pi_sandbox.host.extension.setup import WorkerSetup
from pi_sandbox.host.requests.handlers import Handlers, WorkerControls
from pi_sandbox.host.requests.table import Server
from pi_sandbox.host.services import Services
from pi_sandbox.host.watchdog import Meter
from pi_sandbox.wire import calls, frames
from pi_sandbox.wire.frames import WireError
from pi_sandbox.wire.peer import PeerClosed, RemoteError

STRIKES, STRIKE_SECONDS = 3, 60
PREPARE_SECONDS = 300

_LONG_CALLS = (calls.RunTool, calls.RunCommand, calls.RunShortcut)


class AgentLink(NamedTuple):
    """All that a runner has of the agent."""

    work: Work
    facts: Callable[[], calls.Facts]
    make_handlers: Callable[[Caller, WorkerControls], Handlers]


class Runner:
    def __init__(
        self, caller: Caller, setup: WorkerSetup, services: Services, roster: Roster, agent: AgentLink
    ) -> None:
        self._caller, self._setup, self._services, self._roster, self._agent = caller, setup, services, roster, agent
        self._status, self._reporter, self._timeout = caller.status, caller.reporter, caller.plan.timeout
        self.process: Process | None = None
        self._meter: Meter | None = None
        self._file_grants: object = None
        # How many times it has come to run.
        self.starts = 0
        # Given again to each new worker.
        self._session_start: SessionStartEvent | None = None
        self._reviving = False
        self._strikes: deque[float] = deque(maxlen=STRIKES)

    @property
    def pid(self) -> int | None:
        return self.process.child.pid if self.process and not self.process.is_closed else None

    @property
    def is_ready(self) -> bool:
        return self._status.state is State.RUNNING and self.process is not None and not self.process.abandoned

    def remember_session_start(self, event: SessionStartEvent | None) -> None:
        self._session_start = event

    # Calls.

    async def call(self, request: Struct, seconds: float, on_sent: Callable[[], None] | None = None) -> Raw:
        """Raises NoAnswer, or RemoteError when the extension raised."""
        if not (process := self.process):
            raise self._unavailable()
        acts, said = process.server.acts, ""
        try:
            self.send_facts()
            with self._caller.clock.move_on_after(seconds, may_delegate=isinstance(request, _LONG_CALLS)):
                answer = process.call(request)
                if on_sent:
                    on_sent()
                return await answer
        except WireError as error:
            raise NoAnswer(f"could not be asked, since {error}") from None
        except RemoteError as error:
            said = str(error)
            raise
        except PeerClosed:
            if process.replaced:
                raise Replaced(repeatable=process.server.acts == acts) from None
            raise NoAnswer(await asyncio.shield(process.ending)) from None
        finally:
            self._reporter.release(said)
        self._reporter.record("timeout", f"no answer in {seconds:g} s")
        if self._status.state is State.RUNNING:
            self._strike()
        raise NoAnswer(f"gave no answer within its deadline of {seconds:g} s")

    def send_facts(self) -> None:
        if self.process:
            self.process.send_facts(self._agent.facts())

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """Wait out a kill and a restart, at most. Raises NoAnswer."""
        with self._caller.clock.move_on_after(YIELD_SECONDS + 2 * self._timeout):
            while not self._status.is_down:
                if condition():
                    return
                await self._status.changed()
        raise self._unavailable()

    def _unavailable(self) -> NoAnswer:
        if self._status.state is State.QUARANTINED:
            return Quarantined()
        return NoAnswer("is disabled; /reload starts it again" if self._status.is_down else "is not ready")

    # Starting.

    async def load(self) -> None:
        """Start a worker and load the code into it. Raises UserError, NoAnswer or RemoteError."""
        may_replace = True
        while True:
            process = self._spawn()
            try:
                if await self._prepare() and may_replace:
                    may_replace = False
                    process.make_way()  # The next one does without the transpiler and its memory.
                    continue
                await self.call(self._setup.load_call(), self._timeout)
                if self._session_start:
                    await self.call(calls.Deliver([self._session_start]), self._timeout)
                return
            except Replaced:
                if self._status.is_down:
                    raise

    async def _prepare(self) -> bool:
        """Whether it had to transpile. No code of the extension's has run yet, so its deadline does not apply."""
        plan = self._caller.plan
        if plan.language != "typescript":
            return False
        answer = await self.call(calls.Prepare(list(map(str, plan.entries))), PREPARE_SECONDS)
        return bool(frames.decode(answer, bool))

    async def activate(self) -> None:
        """Put what the loaded worker has registered into effect. Raises NoAnswer when it has died since."""
        await self._caller.registrations.ask_for_needs()
        if not self.process or self.process.is_closed:
            if not (self.process and self.process.replaced):
                raise NoAnswer("died as soon as it had loaded")
            await self.load()
            return await self.activate()
        if self._status.apply(Change.LOADED):
            self.starts += 1
            self._caller.registrations.adopt()

    def _spawn(self) -> Process:
        services, caller = self._services, self._caller
        try:
            self._file_grants = self._caller.grants.files
            process = self.process = Process(self._setup.job(), caller, services, self._make_server, self._on_ended)
        except OSError as error:
            raise UserError(f"its worker could not be started: {error}") from None
        self._roster.mailboxes[caller] = process.tell
        folders, busy_seconds = self._setup.folders, caller.clock.busy_seconds
        self._meter = Meter(process.child, folders, services.limits, process.close, busy_seconds)
        services.watchdog.add(self._meter)
        return process

    def _make_server(self, process: Process) -> Server:
        controls = WorkerControls(
            tell=process.tell,
            send_facts=self.send_facts,
            jail=self._setup.jail,
            apply_file_grants=self.apply_file_grants,
            disable=self.disable,
        )
        return Server(self._caller, self._roster, self._agent.make_handlers(self._caller, controls))

    # Stopping and starting again.

    def kill(self, cause: str) -> None:
        if self.process:
            self.process.close(cause)

    def apply_file_grants(self) -> bool:
        """Replace a worker whose jail lacks a file grant. Its guards stay registered, and calls wait for the next."""
        is_stale = self._file_grants != self._caller.grants.files
        if is_stale and self.process:
            self.process.make_way()
        return is_stale

    def disable(self) -> None:
        """At the user's wish. Raises UserError."""
        if self._caller.plan.origin == "policy":
            raise UserError(f"{self._caller.name} is required by your team's policy and cannot be disabled.")
        self._reporter.record("disable")
        self.stop()
        self._setup.discard_temp_dir(self._agent.work)

    def stop(self) -> None:
        self._stop(Change.STOPPED)
        self._caller.registrations.clear()

    async def restart(self) -> None:
        """At the user's wish, with a clean record. Cancelling ends only the wait."""
        self._strikes.clear()
        if self._status.apply(Change.USER_RESTARTED):
            self.kill("was restarted by the user")
            self._agent.work.spawn(self._revive)
        while self._status.state is State.RESTARTING:
            await self._status.changed()

    def _stop(self, change: Change) -> None:
        self._status.apply(change)
        self.kill(f"was {self._status.state}")
        self.process = None
        self._caller.display.clear()

    def _on_ended(self, process: Process) -> None:
        self._roster.mailboxes.pop(self._caller, None)
        if self._meter:
            self._services.watchdog.discard(self._meter)
            self._meter = None
        was_running = self._status.apply(Change.WORKER_ENDED)
        self._agent.work.spawn(partial(self._after_end, process, was_running))

    async def _after_end(self, process: Process, was_running: bool) -> None:
        cause = await process.reap()
        if not was_running:
            return
        if not process.replaced:
            self._reporter.record("kill" if process.violation else "death", cause)
            if not process.had_callers:
                self._reporter.report("worker", cause)
            if not process.excused and process is self.process:
                self._strike()
        await self._revive()

    async def _revive(self) -> None:
        """Start workers until one has loaded and had its `session_start`, or the extension is quarantined."""
        if self._reviving:
            return
        self._reviving = True
        while self._status.state is State.RESTARTING:
            self._caller.display.clear()
            try:
                await self.load()
                await self.activate()
            except (NoAnswer, RemoteError, UserError) as error:
                if self._status.state is State.RESTARTING:
                    self._reporter.report("restart", str(error))
                    self.kill("failed to restart")
                    self._strike()
        self._reviving = False

    def _strike(self) -> None:
        now = time.monotonic()
        self._strikes.append(now)
        if len(self._strikes) == STRIKES and now - self._strikes[0] <= STRIKE_SECONDS and not self._status.is_down:
            cause = f"quarantined after {STRIKES} deaths or missed deadlines in a minute; /reload starts it again"
            self._reporter.record("quarantine", cause)
            self._reporter.report("worker", cause)
            self._stop(Change.FAILED_TOO_OFTEN)
