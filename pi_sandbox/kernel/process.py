"""What a process gives up about itself: privileges, resources, and life after its parent."""

import ctypes
import os
import resource
import signal
import struct
import sys

from pi_sandbox.kernel.libc import call, prctl
from pi_sandbox.kernel.spec import Caps

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
# Version 3, for this process.
_CAPABILITY_HEADER = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0), 8)
_STACK_BYTES = 8 << 20
_DESCRIPTORS = 512


def forbid_new_privileges() -> None:
    prctl(_PR_SET_NO_NEW_PRIVS, 1)


def drop_privileges() -> None:
    """Give up every capability. With no_new_privs no program can win one back, not even for root."""
    forbid_new_privileges()
    call("capset", _CAPABILITY_HEADER, bytes(24))


def limit_resources(caps: Caps) -> None:
    lower_limit(resource.RLIMIT_CORE, 0)
    lower_limit(resource.RLIMIT_FSIZE, caps.file_bytes)
    lower_limit(resource.RLIMIT_NOFILE, _DESCRIPTORS)
    if sys.platform == "linux":
        lower_limit(resource.RLIMIT_DATA, caps.memory_bytes)
        lower_limit(resource.RLIMIT_STACK, _STACK_BYTES)


def lower_limit(kind: int, value: int) -> None:
    """Set the hard limit too, so that it cannot be raised again."""
    hard = resource.getrlimit(kind)[1]
    if hard != resource.RLIM_INFINITY:
        value = min(value, hard)
    resource.setrlimit(kind, (value, value))


def die_with_parent(parent: int) -> None:
    """The kernel watches the thread that forked this process, so `parent` must have only one."""
    signal_on_parent_death(signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def signal_on_parent_death(number: int) -> None:
    if sys.platform == "linux":
        prctl(_PR_SET_PDEATHSIG, number)


def adopt_orphans() -> None:
    """Descendants whose parent dies become this process's children, so none is lost from sight."""
    if sys.platform == "linux":
        prctl(_PR_SET_CHILD_SUBREAPER, 1)
