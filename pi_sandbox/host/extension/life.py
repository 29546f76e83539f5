"""Keeps one extension's worker alive: load, deadlines, restart and quarantine.

starting -> running <-> restarting -> quarantined, and from any of them -> disabled.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

import anyio
from msgspec import Raw, Struct

from pi_core.errors import UserError
from pi_core.events import SessionStartEvent
from pi_core.extension import State
from pi_core.text import plain
from pi_core.ui import ExtensionFailure
from pi_sandbox.access.worker_jail import ExtensionJail, worker_job
from pi_sandbox.host.extension.clock import Clock
from pi_sandbox.host.extension.log import Log
from pi_sandbox.host.extension.process import YIELD_SECONDS, Process
from pi_sandbox.host.services import Services
from pi_sandbox.removal import remove_tree
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire import calls
from pi_sandbox.wire.budget import Budget
from pi_sandbox.wire.frames import WireError
from pi_sandbox.wire.peer import PeerClosed, RemoteError

if TYPE_CHECKING:
    from pi_sandbox.host.extension.sandboxed import SandboxedExtension

STRIKES, STRIKE_SECONDS = 3, 60


class NoAnswer(Exception):
    """A deadline passed, or the worker is dead or out of reach."""


class Life:
    def __init__(self, plan: Plan, services: Services, number: int) -> None:
        self.plan, self.services = plan, services
        self.name, self.path = plan.name, str(plan.path)
        self.state: State = "starting"
        self.clock, self.log = Clock(), Log(services.limits.log_kb)
        self.temp_dir = services.scratch / str(number)
        self.folders: Sequence[Path] = (plan.data_dir, self.temp_dir)
        self.process: Process | None = None
        self.session_start: SessionStartEvent | None = None
        # The host's tasks that are showing this extension's dialogs and screens.
        self.dialogs: set[asyncio.Task[object]] = set()
        # Its statuses and widgets, by kind and key.
        self.shown: set[tuple[str, str]] = set()
        # How many times it has come to run.
        self.starts = 0
        self._reviving = False
        self._strikes: deque[float] = deque(maxlen=STRIKES)
        self._reports = Budget(200, 10)
        self._changed = asyncio.Event()

    # What the watchdog needs.

    @property
    def pid(self) -> int | None:
        return self.process.child.pid if self.process and not self.process.is_closed else None

    def busy_seconds(self) -> float:
        return self.clock.busy_seconds()

    def overstep(self, cause: str) -> None:
        if self.process:
            self.process.close(cause)

    # Reporting.

    def report(self, event: str, cause: str, traceback: str = "") -> None:
        cause, traceback = self.as_authored(cause), self.as_authored(traceback)
        self.log.add(f"{event}: {cause}\n{traceback}".encode())
        if self._reports.spend(1 + (len(cause) + len(traceback)) / 2000):
            self.services.agent.ui.report(ExtensionFailure(self.name, self.path, event, cause, traceback))

    def as_authored(self, text: str) -> str:
        """Its own words, plain and bounded, naming its files as the author knows them."""
        return plain(text[:20_000]).replace(str(self.plan.code), self.path)

    def record(self, kind: str, detail: str = "", **fields: object) -> None:
        self.services.audit.record(kind, self.name, detail, **fields)

    # Calls.

    async def call(self, request: Struct, seconds: float, on_sent: Callable[[], None] | None = None) -> Raw:
        """Raises NoAnswer, or RemoteError when the extension raised."""
        if not (process := self.process):
            raise NoAnswer(f"is {self.state}")
        try:
            self.send_facts()
            with self.clock.limit(seconds):
                answer = process.call(request)
                if on_sent:
                    on_sent()
                return await answer
        except WireError as error:
            raise NoAnswer(f"could not be asked, since {error}") from None
        except PeerClosed:
            raise NoAnswer(await asyncio.shield(process.ending)) from None
        self.record("timeout", f"no answer in {seconds:g} s")
        if self.state == "running":
            self._strike()
        raise NoAnswer(f"gave no answer within its deadline of {seconds:g} s")

    def send_facts(self) -> None:
        agent = self.services.agent
        facts = calls.Facts(agent.model, *agent.ui.size)
        if self.process and self.process.facts != facts:
            self.process.facts = facts
            self.process.tell(facts)

    @property
    def is_ready(self) -> bool:
        return self.state == "running" and self.process is not None and not self.process.abandoned

    @property
    def is_down(self) -> bool:
        return self.state in ("quarantined", "disabled")

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """Wait out a kill and a restart, at most. Raises NoAnswer."""
        with self.clock.limit(YIELD_SECONDS + 2 * self.plan.timeout):
            while not self.is_down:
                if condition():
                    return
                await self._changed.wait()
        raise NoAnswer(f"is {self.state}; /reload starts it again" if self.is_down else "is not ready")

    def note_change(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _enter(self, state: State) -> None:
        self.state = state
        self.note_change()

    # Starting and stopping.

    def jail(self) -> ExtensionJail:
        services = self.services
        return ExtensionJail(
            self.plan,
            services.places,
            services.limits,
            self.temp_dir,
            services.environ,
            services.unconfined,
            services.agent.models.credential_variables(),
            services.code_paths,
        )

    def spawn(self) -> None:
        """Ask for a worker, without waiting for it. Raises UserError."""
        plan, services = self.plan, self.services
        node, extra_read = None, cast(Sequence[Path], ())
        if plan.language == "typescript":
            from pi_sandbox.packages.node import cache_folder, node_command

            self.folders = (*self.folders[:2], cache_folder(plan, services.places))
            node, extra_read = node_command(plan, services.places, services.environ)
        try:
            for folder in self.folders:
                folder.mkdir(0o700, parents=True, exist_ok=True)
            job = worker_job(self.jail(), node, extra_read, extra_write=self.folders[2:])
            self.process = Process(cast("SandboxedExtension", self), job)
        except OSError as error:
            raise UserError(f"its worker could not be started: {error}") from None

    async def load(self) -> None:
        """Raises NoAnswer or RemoteError."""
        plan, agent = self.plan, self.services.agent
        libraries = str(plan.libraries) if plan.libraries else None
        request = calls.Load(
            plan.name, str(plan.entry), str(agent.cwd), str(plan.data_dir), agent.ui.mode, agent.ui.has_ui, libraries
        )
        await self.call(request, plan.timeout)

    def mark_running(self) -> None:
        """Raises NoAnswer when the worker has died since its last answer."""
        if not self.process or self.process.is_closed:
            raise NoAnswer("died as soon as it had loaded")
        self.starts += 1
        self._enter("running")

    def stop(self, state: State) -> None:
        self._enter(state)
        if self.process:
            self.process.close(f"was {state}")
            # It points back here. The cycle would keep the log and the conversation until a rare collection.
            self.process = None
        self.clear_display()

    def clear_display(self) -> None:
        self.shown.clear()
        self.services.agent.ui.clear(self.name)

    def discard_temp_dir(self) -> None:
        """Or each reload would leave one behind until the end of the run, which removes them all."""
        if self.services.phase == "open":
            with suppress(OSError):
                self.temp_dir.rmdir()
            with suppress(OSError):
                # Renamed first, since a restart makes it anew.
                old = self.temp_dir.rename(f"{self.temp_dir}-{self.starts}")
                self.services.agent.spawn(anyio.to_thread.run_sync, remove_tree, old)

    def on_death(self, process: Process) -> None:
        if self.services.phase == "closing":
            self._enter("disabled")
        was_running = self.state == "running"
        if was_running:
            self._enter("restarting")
        self.services.agent.spawn(self._after_death, process, was_running)

    async def _after_death(self, process: Process, was_running: bool) -> None:
        cause = await process.reap()
        if not was_running:
            return
        self.record("kill" if process.violation else "death", cause)
        if not process.had_callers:
            self.report("worker", cause)
        if not process.excused and process is self.process:
            self._strike()
        await self.revive()

    async def revive(self) -> None:
        """Start workers until one has loaded and had its `session_start`, or the extension is quarantined."""
        if self._reviving:
            return
        self._reviving = True
        while self.state == "restarting":
            self.clear_display()
            try:
                self.spawn()
                await self.load()
                await self.replay_session_start()
                if self.state == "restarting":
                    self.mark_running()
            except (NoAnswer, RemoteError, UserError) as error:
                if self.state == "restarting":
                    self.report("restart", str(error))
                    self.overstep("failed to restart")
                    self._strike()
        self._reviving = False

    async def replay_session_start(self) -> None:
        raise NotImplementedError

    def _strike(self) -> None:
        now = time.monotonic()
        self._strikes.append(now)
        if len(self._strikes) == STRIKES and now - self._strikes[0] <= STRIKE_SECONDS and not self.is_down:
            cause = f"quarantined after {STRIKES} deaths or missed deadlines in a minute; /reload starts it again"
            self.record("quarantine", cause)
            self.report("worker", cause)
            self.stop("quarantined")

    async def restart(self) -> None:
        """At the user's wish, with a clean record. Cancelling ends only the wait."""
        self._strikes.clear()
        if self.state != "restarting":
            self._enter("restarting")
            self.overstep("was restarted by the user")
            self.services.agent.spawn(self.revive)
        while self.state == "restarting":
            await self._changed.wait()
