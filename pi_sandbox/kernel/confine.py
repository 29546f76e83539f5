"""Puts the layers together, and checks that they took."""

import errno
import os
from collections.abc import Callable

from pi_sandbox.kernel import commands, landlock, profiles, seccomp
from pi_sandbox.kernel.libc import JailError, prctl
from pi_sandbox.kernel.paths import READ
from pi_sandbox.kernel.process import drop_privileges
from pi_sandbox.kernel.spec import Spec

_PR_SET_DUMPABLE = 4
# The files of /proc/self that each profile may read. Without `maps`, V8 copies 1.6 MB of code that it could share.
_OWN_FACTS = {
    "program": ("auxv", "cgroup", "cmdline", "fd", "limits", "maps", "stat", "statm", "status"),
    "node": ("maps", "stat"),
}


def confine(spec: Spec, *, files_restricted: bool = False) -> None:
    """Confine this process, which has one thread, for good. Raises JailError or OSError."""
    if spec.profile in ("python", "node", "program"):
        program = profiles.compiled(spec.profile, spec.landlock_abi, spec.gated)
    else:
        program = seccomp.compile_filter(commands.rules(spec), default=seccomp.ALLOW)
    drop_privileges()
    if spec.profile == "command" and not spec.gated:
        prctl(_PR_SET_DUMPABLE, 0)  # Keeps commands out of the tool server's memory. A gate has to read it.
    if not files_restricted:
        restrict_files(spec)
    seccomp.load(program)
    _self_test()


def restrict_files(spec: Spec) -> None:
    """The Landlock layer. A gate applies it before it forks, as it may look only into jails nested in its own."""
    has_sockets = spec.namespaces or spec.profile in ("installer", "gate")
    # The rest of /proc shows every process's command line. So a program reads of itself, and its children do not.
    own = [(f"/proc/{os.getpid()}/{name}".encode(), READ) for name in _OWN_FACTS.get(spec.profile, ())]
    landlock.restrict([*spec.rules, *own], spec.landlock_abi, allow_tcp=has_sockets)


def _self_test() -> None:
    """Some sandboxes accept these calls and enforce nothing."""
    try:
        os.close(os.open("/dev/null", os.O_RDONLY))
    except OSError as error:
        raise JailError(f"the jail refuses /dev/null, which it should allow: {error.strerror}") from None
    # No jail is granted the terminal, and without Landlock opening it fails in another way, if at all.
    if _error_of(lambda: os.close(os.open("/dev/tty", os.O_RDONLY))) != errno.EACCES:
        raise JailError("the Landlock rules were accepted but are not enforced")
    if _error_of(lambda: os.chroot("")) != seccomp.IN_FORCE:
        raise JailError("the seccomp filter was accepted but is not enforced")


def _error_of(act: Callable[[], None]) -> int | None:
    try:
        act()
    except OSError as error:
        return error.errno
    return None
