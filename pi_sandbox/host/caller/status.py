"""The states of an extension, and what moves it from one to the next."""

import asyncio
from enum import Enum, StrEnum, auto


class State(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    RESTARTING = "restarting"
    QUARANTINED = "quarantined"
    DISABLED = "disabled"


class Change(Enum):
    LOADED = auto()
    WORKER_ENDED = auto()
    FAILED_TOO_OFTEN = auto()
    USER_RESTARTED = auto()
    STOPPED = auto()


# A change that a state does not list leaves it as it is: a worker that ends during a restart starts no second one.
TRANSITIONS: dict[State, dict[Change, State]] = {
    State.STARTING: {Change.LOADED: State.RUNNING, Change.STOPPED: State.DISABLED},
    State.RUNNING: {
        Change.WORKER_ENDED: State.RESTARTING,
        Change.FAILED_TOO_OFTEN: State.QUARANTINED,
        Change.USER_RESTARTED: State.RESTARTING,
        Change.STOPPED: State.DISABLED,
    },
    State.RESTARTING: {
        Change.LOADED: State.RUNNING,
        Change.FAILED_TOO_OFTEN: State.QUARANTINED,
        Change.STOPPED: State.DISABLED,
    },
    State.QUARANTINED: {Change.USER_RESTARTED: State.RESTARTING, Change.STOPPED: State.DISABLED},
    State.DISABLED: {Change.USER_RESTARTED: State.RESTARTING},
}


class Status:
    def __init__(self) -> None:
        self._state = State.STARTING
        self._changed = asyncio.Event()

    @property
    def state(self) -> State:
        return self._state

    @property
    def is_down(self) -> bool:
        return self._state in (State.QUARANTINED, State.DISABLED)

    def apply(self, change: Change) -> bool:
        """False when the change means nothing in the present state."""
        if change not in TRANSITIONS[self._state]:
            return False
        self._state = TRANSITIONS[self._state][change]
        self.notify()
        return True

    def notify(self) -> None:
        """Wake all who wait for the extension, to look again."""
        self._changed.set()
        self._changed.clear()

    async def changed(self) -> None:
        await self._changed.wait()
