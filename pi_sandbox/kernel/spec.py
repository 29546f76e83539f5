"""All that the kernel is to enforce on one process. Paths are bytes, since they need not be text."""

from typing import Literal

from msgspec import Struct

from pi_sandbox.kernel.paths import Rule

# The first three list the system calls that are allowed (`profiles`), the others those that are refused (`commands`).
Profile = Literal["python", "node", "program", "command", "installer", "gate"]


class Caps(Struct, frozen=True):
    memory_bytes: int
    file_bytes: int


class Spec(Struct, frozen=True, kw_only=True):
    profile: Profile
    rules: list[Rule]
    landlock_abi: int
    # Whether a gate decides the calls that change files, so that the profile lets them through.
    gated: bool = False
    # Whether it has user, mount, PID, IPC and network namespaces of its own.
    namespaces: bool = False
    # For commands with namespaces and no gate: the only mounts that are writable, and read-only ones inside them.
    writable_mounts: list[bytes] = []
    read_only_mounts: list[bytes] = []
    # Processes that it may not signal, for when the kernel cannot keep its signals inside the jail.
    shielded: list[int] = []
