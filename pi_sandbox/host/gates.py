"""The host's end of the gates. It starts jobs behind them, and tells each which run its changes belong to."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from pi_sandbox.host.gate_owner import GateOwner
from pi_sandbox.host.network.outside import Outside
from pi_sandbox.launcher.client import Child, Stream, Zygote
from pi_sandbox.places import Places
from pi_sandbox.undo.lock import locked
from pi_sandbox.wire import frames
from pi_sandbox.wire.gate import (
    Begin,
    Checkpoint,
    Connect,
    ConnectUnix,
    Listen,
    Listening,
    ListListeners,
    Question,
    Refusal,
    Run,
    Settle,
    Started,
)
from pi_sandbox.wire.jobs import Job
from pi_sandbox.wire.peer import Peer, PeerClosed, RemoteError

if TYPE_CHECKING:
    from pi_sandbox.host.network.router import Router

_ROUTE_REQUESTS = {request.__name__: request for request in (Connect, ConnectUnix, Listen)}
# An unsettled gate makes a checkpoint this often. At every fourth it settles, unless a command is running.
_CHECKPOINT_SECONDS, _CHECKPOINTS_TO_SETTLE = 0.25, 4
OUTSIDE_A_RUN = "Outside a run"


class GateLink(Peer):
    def __init__(
        self, gates: "Gates", owner: GateOwner, child: Child, to_gate: int, from_gate: int, *, has_journal: bool
    ) -> None:
        super().__init__(from_gate, to_gate, distrust=True)
        self.owner, self._gates, self._child = owner, gates, child
        # The commands that are being waited for. The gate settles once they have all ended.
        self.commands = 0
        self.has_journal = has_journal
        self._is_settled, self._has_started = True, False
        self._settling: asyncio.Task[None] | None = None
        self._acknowledged: Run | None = None
        self._timer: asyncio.Task[None] | None = None

    def serve(self, call_id: int, name: str, body: Raw) -> Any:
        if name == "Question":
            return self.owner.question(frames.decode(body, Question))
        if name in _ROUTE_REQUESTS:
            return self._gates.router.route(frames.decode(body, _ROUTE_REQUESTS[name]), self.owner, self._own_listeners)
        if name == "Refusal":
            self.owner.refusal(frames.decode(body, Refusal))
        elif name == "Started":
            if not self._has_started:
                self._has_started, self._child.job_pid = True, frames.decode(body, Started).pid
        else:
            self._is_settled = False
            self._gates.on_change()
            self._timer = self._timer or self.loop.create_task(self._settle_later())

    def on_close(self, violation: str | None) -> None:
        self._child.kill()
        if self._timer:
            self._timer.cancel()
        self._gates.on_gate_closed(self, self._is_settled)

    async def catch_up(self) -> None:
        """Returns once the gate knows the present run."""
        if (run := self._gates.run) != self._acknowledged:
            await self._ask(Begin(run))
            self._acknowledged = run

    async def settle(self) -> None:
        # One that is under way may leave a file open, which this one has to see to.
        await self._finish_settling()
        self.poll()
        if not self._is_settled and not self.commands:
            self._is_settled = True
            # In a task of its own, or an abort would leave the command's changes unsealed.
            self._settling = self.loop.create_task(self._ask(Settle(self._gates.is_running)))
        await self._finish_settling()

    async def _finish_settling(self) -> None:
        while self._settling and not self._settling.done() and not self.commands:
            await asyncio.shield(self._settling)

    async def listeners(self) -> list[Listening]:
        """The ports and Unix sockets on which the job listens now."""
        with suppress(PeerClosed, RemoteError):
            return frames.decode(await self.call(ListListeners()), list[Listening])  # type: ignore[no-any-return]
        return []

    async def _own_listeners(self) -> list[Listening]:
        links = [link for link in self._gates.links.values() if link.owner is self.owner]
        return [listening for link in links for listening in await link.listeners()]

    def withdraw_questions(self) -> None:
        for task in self.serving.values():
            task.cancel()

    async def _settle_later(self) -> None:
        ticks = 0
        while not self._is_settled:
            await asyncio.sleep(_CHECKPOINT_SECONDS)
            if (ticks := ticks + 1) % _CHECKPOINTS_TO_SETTLE == 0 and not self.commands:
                await self.settle()
                self._gates.report_late_changes()
            elif not self._is_settled:
                await self._ask(Checkpoint())
        self._timer = None

    async def _ask(self, request: Begin | Checkpoint | Settle) -> None:
        with suppress(PeerClosed, RemoteError):  # Its job has died with it, and whoever waits for that is told.
            await self.call(request)


class Gates:
    def __init__(self, zygote: Zygote, places: Places, outside: Outside | None = None) -> None:
        self._zygote, self._places, self._outside = zygote, places, outside or Outside()
        self.links: dict[Child, GateLink] = {}
        self.session = Run.new("").id
        self.run, self.is_running = Run.new(OUTSIDE_A_RUN, self.session), False
        self._lock: ExitStack | None = None
        self._has_late_changes = False
        self._subscribers: list[Callable[[], None]] = []

    @cached_property
    def router(self) -> "Router":
        from pi_sandbox.host.network.router import Router

        return Router(self._outside, lambda: self.run)

    def prepare(self) -> None:
        self._zygote.prepare_tools()

    def start(self, job: Job, owner: GateOwner, *streams: Stream | int) -> tuple[Child, list[int]]:
        """As `Zygote.start`, for a job that may have a gate."""
        if not job.gate:
            return self._zygote.start(job, *streams)
        child, (*ends, to_gate, from_gate) = self._zygote.start(job, *streams, Stream.IN, Stream.OUT)
        link = self.links[child] = GateLink(self, owner, child, to_gate, from_gate, has_journal=bool(job.gate.journal))
        self._announce(link)
        return child, ends

    def begin(self, title: str, *, is_running: bool) -> None:
        self.report_late_changes()
        self._unlock()
        self._has_late_changes = False
        self.run, self.is_running = Run.new(title, self.session), is_running
        for link in self.links.values():
            self._announce(link)

    async def settle(self) -> None:
        """Ends the run, if there is one. Returns once all changes so far are in the journal."""
        self.is_running = False
        try:
            for link in list(self.links.values()):
                await link.settle()
                self._announce(link)
        finally:
            self._unlock()

    def subscribe(self, on_late_changes: Callable[[], None]) -> None:
        """It is called when files may have been changed since the run ended."""
        self._subscribers.append(on_late_changes)

    def report_late_changes(self) -> None:
        for subscriber in self._subscribers if self._has_late_changes else ():
            subscriber()

    def on_change(self) -> None:
        self._has_late_changes |= not self.is_running
        if self.is_running and not self._lock:
            self._lock = ExitStack()
            self._lock.enter_context(locked(f"{self._places.journal}/{self.run.id}"))

    def _unlock(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = None

    def close(self) -> None:
        self.report_late_changes()
        self._unlock()
        for link in list(self.links.values()):
            link.close()

    def on_gate_closed(self, link: GateLink, is_settled: bool) -> None:
        self.links = {child: other for child, other in self.links.items() if other is not link}
        if link.has_journal and not is_settled:
            from pi_sandbox.undo.history import seal_ended

            seal_ended(str(self._places.journal), self.run)

    def _announce(self, link: GateLink) -> None:
        link.tell(Begin(self.run if self.is_running or link.owner.records_between_runs else None))
