"""What the host asks of the zygote. Paths and variables are bytes, since they need not be text."""

import os
import struct
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, msgpack
from msgspec.structs import replace

from pi_sandbox.kernel.spec import Caps, Spec

# To the zygote: START or KILL, and the host's number for the child. START comes with descriptors: a file that holds
# the job, then the child's own. Only the child reads that file, so no job stays in the memory that later ones inherit.
ORDER = struct.Struct("cxxxI")
# PREPARE has it load the code of gates and of the tool server, for all later children to share.
START, PREPARE, KILL = b"s", b"p", b"k"
MAX_DESCRIPTORS = 16
# From the zygote: STARTED with a process id, or ENDED with an exit code, and between them the child's number.
REPORT = struct.Struct("cxxxIi")
STARTED, ENDED = b"p", b"e"
# The exit code of a child that could not be set up. It says why on descriptor 2.
NOT_STARTED = 125
# The same for one that was asked for namespaces on a system that refuses them.
NO_NAMESPACES = 123

# The modules of `pi_sandbox.worker` that a child can run, once it is confined.
Entry = Literal["runtime", "probes", "toolserver", "image"]


class GateSpec(Struct, frozen=True, kw_only=True):
    """What a gate does for its job. Every path is resolved."""

    # The gate's own jail.
    jail: Spec
    # Folders that the job writes by its own rights.
    native: list[bytes]
    # Files and folders that it writes through the gate, with undo. Then temp folders, without.
    journaled: list[bytes]
    served: list[bytes] = []
    # Those of them that need the host's yes before each change, each with the name by which it is asked about.
    on_request: dict[bytes, str] = {}
    # Never written, with all beneath them, each with its reason.
    protected: dict[bytes, str] = {}
    # The top of the project's own work tree, and its git directories.
    top: bytes = b""
    git_dirs: list[bytes] = []
    # The git program, the home folder, and what the user's settings name in every repository: see `gate.git`.
    git: bytes = b""
    home: bytes = b""
    named: dict[bytes, bool] = {}
    # The folder of the project's undo journal, and the lock that all gates of its work tree share.
    journal: bytes = b""
    lock: bytes = b""


class Job(Struct, frozen=True, kw_only=True):
    # A module's name and its arguments, or with no `entry` a program's absolute path and its arguments.
    entry: Entry | None = None
    argv: list[bytes] = []
    cwd: bytes
    environ: dict[bytes, bytes]
    caps: Caps | None = None
    # None runs it unconfined.
    spec: Spec | None = None
    # Whether it gets a keeper, which ends all its descendants with it. A gate is one.
    kept: bool = False
    # The gate takes the last two of the child's descriptors, for its channel to the host.
    gate: GateSpec | None = None


def pack(job: Job) -> bytes:
    """The variables stand apart, so that a gate never reads them: they may hold a granted secret."""
    head = msgpack.encode(replace(job, environ={}))
    return len(head).to_bytes(4) + head + msgpack.encode(job.environ)


def encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
