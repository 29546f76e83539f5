"""What the agent is doing, and how far its session has come. Two state machines, each an enum and a table.

A step that its table lacks for the present state waits, and waiting steps go in the order they came. That is all the
locking there is. Prompts are taken in one at a time, none is queued behind a run that is settling, none gets in
while the agent is paused, and session changes take turns.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from enum import Enum, auto
from typing import Generic, Literal, TypeVar

from pi_core.abort import Signal


class Activity(Enum):
    IDLE = auto()
    ADMITTING = auto()  # A prompt is being taken in.
    RUNNING = auto()
    QUEUEING = auto()  # A prompt is being taken in during a run.
    FINISHING = auto()  # The run has its answer. It goes on if a message is queued.
    SETTLING = auto()  # The run is over, and the extensions are being told.
    COMPACTING = auto()  # On request. A run that compacts stays RUNNING.
    PAUSED = auto()  # The session is being replaced, reloaded or moved in.


# Whoever takes "admit", "finish", "compact" or "pause" takes "done" afterwards. A run can "end" early by a crash.
ActivityStep = Literal["admit", "run", "finish", "settle", "end", "compact", "pause", "done"]
ACTIVITIES: dict[Activity, dict[ActivityStep, Activity]] = {
    Activity.IDLE: {"admit": Activity.ADMITTING, "compact": Activity.COMPACTING, "pause": Activity.PAUSED},
    Activity.ADMITTING: {"run": Activity.QUEUEING, "done": Activity.IDLE},
    Activity.RUNNING: {"admit": Activity.QUEUEING, "finish": Activity.FINISHING, "end": Activity.IDLE},
    Activity.QUEUEING: {"done": Activity.RUNNING, "end": Activity.ADMITTING},
    Activity.FINISHING: {"settle": Activity.SETTLING, "done": Activity.RUNNING, "end": Activity.IDLE},
    Activity.SETTLING: {"end": Activity.IDLE},
    Activity.COMPACTING: {"done": Activity.IDLE},
    Activity.PAUSED: {"done": Activity.IDLE},
}


class Phase(Enum):
    CLOSED = auto()  # The extensions have no session: it has yet to start, or has ended.
    LOADING = auto()  # The same, during a change.
    STARTING = auto()  # The extensions are handling `session_start`.
    CUT_SHORT = auto()  # Quitting has interrupted that.
    OPEN = auto()
    CHANGING = auto()  # Open, during a change.


PhaseStep = Literal["change", "start", "ready", "end", "done"]
PHASES: dict[Phase, dict[PhaseStep, Phase]] = {
    Phase.CLOSED: {"change": Phase.LOADING},
    Phase.LOADING: {"start": Phase.STARTING, "done": Phase.CLOSED},
    Phase.STARTING: {"ready": Phase.CHANGING, "end": Phase.LOADING, "done": Phase.CUT_SHORT},
    Phase.CUT_SHORT: {"change": Phase.STARTING},
    Phase.OPEN: {"change": Phase.CHANGING},
    Phase.CHANGING: {"end": Phase.LOADING, "done": Phase.OPEN},
}

State = TypeVar("State", bound=Enum)
Step = TypeVar("Step", bound=str)


class Machine(Generic[State, Step]):
    def __init__(self, table: Mapping[State, Mapping[Step, State]], state: State, changed: Callable[[], None]) -> None:
        self._table, self._changed = table, changed
        self.state = state
        self._waiting: dict[asyncio.Future[None], Step] = {}

    def can(self, step: Step) -> bool:
        return step in self._table[self.state]

    def is_awaited(self, step: Step) -> bool:
        return step in self._waiting.values()

    def take(self, step: Step) -> None:
        """Take a step that is possible now, and then the first waiting one that this makes possible."""
        self.state = self._table[self.state][step]
        for turn, waiting in self._waiting.items():
            if self.can(waiting) and not turn.cancelled():
                self.state = self._table[self.state][self._waiting.pop(turn)]
                turn.set_result(None)
                break
        self._changed()

    async def wait_to(self, step: Step, undo: Step) -> None:
        """Take the step once it is possible. `undo` is for a caller that is cancelled just as its turn comes."""
        if self.can(step):
            return self.take(step)
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[turn] = step
        try:
            await turn
        except asyncio.CancelledError:
            if self._waiting.pop(turn, None) is None:
                self.take(undo)
            raise


class RunState(Machine[Activity, ActivityStep]):
    def __init__(self, changed: Callable[[], None]) -> None:
        super().__init__(ACTIVITIES, Activity.IDLE, changed)
        self._signal = Signal()

    @property
    def running(self) -> bool:
        return self.state in (Activity.RUNNING, Activity.QUEUEING, Activity.FINISHING)

    @property
    def run_signal(self) -> Signal:
        """The present run's. With no run, one that nothing aborts."""
        return self._signal if self.running else Signal()

    def start_run(self) -> Signal:
        """The new run's signal. It is aborted already if something is waiting for the agent to stop."""
        self._signal = Signal()
        if self.is_awaited("pause") or self.is_awaited("compact"):
            self._signal.abort()
        self.take("run")
        return self._signal

    def abort_run(self) -> None:
        self.run_signal.abort()

    @asynccontextmanager
    async def stopped(self, step: Literal["pause", "compact"] = "pause") -> AsyncIterator[None]:
        """Stop the run, and keep new prompts waiting until the block ends. Commands go on."""
        self.abort_run()
        await self.wait_to(step, undo="done")
        try:
            yield
        finally:
            self.take("done")


class SessionState(Machine[Phase, PhaseStep]):
    def __init__(self, changed: Callable[[], None]) -> None:
        super().__init__(PHASES, Phase.CLOSED, changed)
        self._starts = 0
        # Aborted as soon as the user quits, which may be in any phase.
        self.quit = Signal()

    @property
    def guard_period(self) -> int | None:
        """Numbers each stretch from the end of `session_start` to `session_shutdown`. None between them."""
        return self._starts if self.state in (Phase.OPEN, Phase.CHANGING) else None

    def ready(self) -> None:
        self._starts += 1
        self.take("ready")

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        await self.wait_to("change", undo="done")
        try:
            yield
        finally:
            self.take("done")
