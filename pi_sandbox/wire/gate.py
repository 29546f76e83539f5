"""What the host and a gate say to each other."""

import os
import time
from typing import Annotated

from msgspec import Meta, Struct

# The title of what background commands change from one /undo until the next run.
SINCE_UNDO = "(in the background, since /undo)"
# How long a gate may outlast its job, to pass on what the job has sent.
FLUSH_SECONDS = 10


class Run(Struct, frozen=True):
    """The changes that are undone together. Ids sort by time."""

    id: str
    title: str
    # Whether it takes changes back, and so is passed over by the next undo.
    is_undo: bool = False
    # Tells two agents in one project apart. It is the id of a run from when the agent started.
    session: str = ""

    @classmethod
    def new(cls, title: str, session: str = "", *, is_undo: bool = False) -> "Run":
        return cls(f"{time.time_ns():016x}{os.urandom(3).hex()}", title, is_undo, session)


class Begin(Struct):
    """To the gate: record changes under this run, or nowhere. It serves no call before the first."""

    run: Run | None


class Checkpoint(Struct):
    """To the gate, while commands run: record what has become of the files that they are done with."""


class Settle(Struct):
    """To the gate, after a command: answered once its changes are in place and recorded. Approvals end here."""

    # Whether the run goes on.
    is_running: bool


class Started(Struct):
    """From the gate: the job's process id, as the gate sees it."""

    pid: Annotated[int, Meta(gt=1)]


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


class Connect(Struct, frozen=True):
    """From the gate: may the job connect there, and how? Answered with a `Route`, as are the next two."""

    # A name that nobody has looked up yet, or an address.
    host: str
    port: int

    @property
    def is_address(self) -> bool:
        return ":" in self.host or self.host.rpartition(".")[2].isdigit()

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class ConnectUnix(Struct, frozen=True):
    """From the gate: may the job connect to this socket file, which it did not make?"""

    path: str
    # Its device and inode.
    file: tuple[int, int]


class Listen(Struct, frozen=True):
    """From the gate: may the job listen on this port?"""

    port: int


RouteRequest = Connect | ConnectUnix | Listen


class Route(Struct, frozen=True):
    # The call's error number, or 0 for a yes.
    error: int = 0
    # Where to connect. With a proxy these are the proxy's, and its name and the headers for it follow.
    addresses: list[str] = []
    port: int = 0
    proxy: str = ""
    proxy_fields: bytes = b""
    # Files of the certificates that the user trusts besides the system's.
    authorities: list[str] = []
    # How long the answer holds, unless the command ends first.
    seconds: float = 30


class ListListeners(Struct):
    """To the gate: answered with a list of `Listening`."""


class Listening(Struct, frozen=True):
    """A TCP port with the process that opened it, as the gate sees it, or the file of a Unix socket."""

    address: str = ""
    port: int = 0
    pid: int = 0
    file: tuple[int, int] | None = None

    def serves(self, address: str, port: int) -> bool:
        """For a loopback address. A listener at `::` serves both families."""
        return bool(port) and port == self.port and self.address in (address, "::")
