"""What the host and a gate say to each other."""

import os
import time

from msgspec import Struct


class Run(Struct, frozen=True):
    """The changes that are undone together. Ids sort by time."""

    id: str
    title: str
    # Whether it takes changes back, and so is passed over by the next undo.
    is_undo: bool = False

    @classmethod
    def new(cls, title: str, *, is_undo: bool = False) -> "Run":
        return cls(f"{time.time_ns():016x}{os.urandom(3).hex()}", title, is_undo)


class Begin(Struct):
    """To the gate: record changes under this run, or nowhere. It serves no call before the first."""

    run: Run | None


class Settle(Struct):
    """To the gate, after a command: answered once its changes are in place and recorded. Approvals end here."""


class Started(Struct):
    """From the gate: the job's process id, as the gate sees it."""

    pid: int


class Unsettled(Struct):
    """From the gate, before it answers the first call since `Settle` that gives it something to settle."""


class Refusal(Struct, frozen=True):
    """From the gate. `kind` is an allowance that would lift it, or guarded, protected, failed or journal."""

    kind: str
    value: str
    reason: str = ""


class Question(Struct, frozen=True):
    """From the gate, while a call waits. Answered with whether it may go on."""

    kind: str
    value: str
    reason: str = ""
