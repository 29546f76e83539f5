"""Whether this machine can confine a process."""

import os
import sys
from collections.abc import Mapping
from functools import cache

from pi_core.errors import UserError

ABI_VARIABLE, NO_GATE_VARIABLE = "PI_SANDBOX_LANDLOCK_ABI", "PI_SANDBOX_NO_GATE"


def landlock_abi() -> int:
    """The version of Landlock to use; 0 for none."""
    if sys.platform != "linux":
        return 0
    from pi_sandbox.kernel.landlock import kernel_abi

    cap = os.environ.get(ABI_VARIABLE, "").strip()
    if cap and not cap.isdecimal():
        raise UserError(f"{ABI_VARIABLE} is {cap!r}. Set it to a whole number such as 3, or unset it.")
    return min(kernel_abi(), int(cap)) if cap else kernel_abi()


def unavailable() -> str | None:
    """Why nothing can be confined here, or None."""
    if sys.platform != "linux":
        return f"confinement needs Linux, and this is {sys.platform}"
    machine = os.uname().machine
    if machine not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        return f"confinement needs a 64-bit Python on x86-64 or arm64, and this machine is {machine}"
    from pi_sandbox.kernel import landlock, libc, seccomp

    if not landlock.kernel_abi():
        return (
            "this kernel offers no Landlock; it needs Linux 5.13 or later with `landlock` in its lsm= list, "
            "and a container runtime that lets the calls through"
        )
    if not landlock_abi():
        return f"Landlock is switched off by {ABI_VARIABLE}=0"
    try:
        seccomp.library()
    except libc.JailError as error:
        return str(error)
    return None


def wants_namespaces(environ: Mapping[str, str]) -> bool:
    return environ.get("PI_SANDBOX_NO_NAMESPACES", "") in ("", "0")


def no_gate(environ: Mapping[str, str]) -> str | None:
    """Why there can be no gate on a machine that confines, or None."""
    return f"{NO_GATE_VARIABLE} is set" if environ.get(NO_GATE_VARIABLE, "") not in ("", "0") else _gate_obstacle()


@cache
def _gate_obstacle() -> str | None:
    from pi_sandbox.kernel import notify

    return notify.obstacle()
