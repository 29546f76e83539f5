"""Puts the layers together, and checks that they took."""

import os
from collections.abc import Iterable

from pi_sandbox.kernel import landlock, seccomp
from pi_sandbox.kernel.libc import JailError
from pi_sandbox.kernel.paths import Rule
from pi_sandbox.kernel.process import drop_privileges


def confine(rules: Iterable[Rule], program: bytes, abi: int) -> None:
    """Confine this process, which has one thread, to `rules` and the compiled seccomp `program`."""
    drop_privileges()
    landlock.restrict(rules, abi)
    seccomp.load(program)
    # Anyone may read both, and no worker is ever granted the first.
    self_test(denied="/dev/zero", allowed="/dev/null")
    try:
        os.setpriority(os.PRIO_PROCESS, 0, os.getpriority(os.PRIO_PROCESS, 0))
    except PermissionError:
        return
    raise JailError("the seccomp filter was accepted but is not enforced")


def self_test(*, denied: str, allowed: str) -> None:
    """Try to read one path of each kind: some sandboxes accept Landlock's calls and enforce nothing."""
    try:
        os.close(os.open(allowed, os.O_RDONLY))
    except OSError as error:
        raise JailError(f"the jail refuses {allowed}, which it should allow: {error.strerror}") from None
    try:
        os.close(os.open(denied, os.O_RDONLY))
    except PermissionError:
        return
    raise JailError(f"the Landlock rules were accepted but are not enforced: {denied} can be read")
