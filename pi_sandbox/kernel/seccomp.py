"""Seccomp: which system calls a process may make. libseccomp compiles a filter once; each child loads the bytes."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable
from functools import cache

from pi_sandbox.kernel.libc import JailError, call

# An argument's position, a comparison and its operands: struct scmp_arg_cmp.
Condition = tuple[int, int, int, int]
# An action, the names of the calls it applies to, and conditions that must all hold.
Rule = tuple[int, str, tuple[Condition, ...]]

ALLOW = 0x7FFF0000
_ERRNO, _NOTIFY, _KILL_PROCESS = 0x00050000, 0x7FC00000, 0x80000000
DENY = _ERRNO | errno.EPERM
# Every filter fails chroot with this odd error, which is how a process knows that one is in force.
IN_FORCE = errno.EDOM
# Stands for the id of the process that loads the filter. No real id is this large.
OWN_PID = 0x7E1F_91D5

_UNKNOWN_NAME, _ON_FOREIGN_ARCHITECTURE = -1, 2
_OPTIMIZE, _BINARY_TREE = 8, 2
_TREE_TESTED_FROM = (2, 5, 4)
_PR_SET_SECCOMP, _MODE_FILTER = 22, 2
_INSTRUCTION = struct.Struct("HBBI")
ALLOW_ALL = _INSTRUCTION.pack(0x06, 0, 0, ALLOW)
# Calls from number 451 (Linux 6.5) on look unimplemented, so C libraries fall back on those the rules know.
_HIDE_NEWER_CALLS = b"".join(
    _INSTRUCTION.pack(*instruction)
    for instruction in (
        (0x20, 0, 0, 0),  # load the call's number
        (0x35, 0, 1, 451),  # unless it is at least 451, skip one
        (0x06, 0, 0, _ERRNO | errno.ENOSYS),  # return
    )
)


def allow(names: str, *conditions: Condition) -> Rule:
    return ALLOW, names, conditions


def refuse(names: str, *conditions: Condition, code: int = errno.EPERM) -> Rule:
    """The calls fail with `code`. With 0 they do nothing and report success."""
    return _ERRNO | code, names, conditions


def trap(names: str, *conditions: Condition) -> Rule:
    """The calls wait for the filter's listener."""
    return _NOTIFY, names, conditions


def equals(argument: int, value: int) -> Condition:
    """Compares all 64 bits. To refuse by an `int` argument use `masked`, as the kernel ignores the upper half."""
    return argument, 4, value, 0


def at_most(argument: int, value: int) -> Condition:
    return argument, 3, value, 0


def masked(argument: int, mask: int, value: int) -> Condition:
    return argument, 7, mask, value


@cache
def library() -> ctypes.CDLL:
    # By file name: searching for it would start ldconfig, which takes longer than all the rest.
    try:
        seccomp = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise JailError(
            "libseccomp is missing; install the package libseccomp2 (Debian, Ubuntu, SUSE) "
            "or libseccomp (Fedora, Arch, Alpine)"
        ) from None
    seccomp.seccomp_init.restype = ctypes.c_void_p
    seccomp.seccomp_version.restype = ctypes.POINTER(ctypes.c_uint)
    return seccomp


def number(name: str) -> int:
    """Negative for a call that this architecture lacks."""
    found: int = library().seccomp_syscall_resolve_name(name.encode())
    return found


def compile_filter(rules: Iterable[Rule], default: int = DENY, architecture: str | None = None) -> bytes:
    """A BPF program for this machine, or for an `architecture` such as "aarch64". Other call conventions kill."""
    seccomp = library()
    context = ctypes.c_void_p(seccomp.seccomp_init(default))
    try:
        _check(seccomp.seccomp_attr_set(context, _ON_FOREIGN_ARCHITECTURE, _KILL_PROCESS), "its settings")
        # The kernel runs the filter for every call number as it loads it, and a tree halves that time.
        if tuple(seccomp.seccomp_version()[:3]) >= _TREE_TESTED_FROM:
            seccomp.seccomp_attr_set(context, _OPTIMIZE, _BINARY_TREE)
        if architecture:
            seccomp.seccomp_arch_remove(context, 0)
            token = seccomp.seccomp_arch_resolve_name(architecture.encode())
            _check(seccomp.seccomp_arch_add(context, token), architecture)
        for action, names, conditions in rules:
            packed = b"".join(struct.pack("IIQQ", *condition) for condition in conditions)
            for name in names.split():
                # A call too new for this libseccomp may be left out only if that denies it.
                if action != default and (number(name) != _UNKNOWN_NAME or default == ALLOW):
                    _check(seccomp.seccomp_rule_add_array(context, action, number(name), len(conditions), packed), name)
        return _HIDE_NEWER_CALLS + _export(context)
    finally:
        seccomp.seccomp_release(context)


def load(program: bytes) -> None:
    """Apply a compiled filter to this thread and its children, for good. Call `drop_privileges` first."""
    program = program.replace(struct.pack("I", OWN_PID), struct.pack("I", os.getpid()))
    call("prctl", _PR_SET_SECCOMP, _MODE_FILTER, describe(program), 0, 0)


def describe(program: bytes) -> bytes:
    """A struct sock_fprog. It points into `program`, which the caller keeps."""
    address = ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value
    return struct.pack("HP", len(program) // _INSTRUCTION.size, address)


def _export(context: ctypes.c_void_p) -> bytes:
    reader, writer = os.pipe()
    with open(reader, "rb") as source:
        with open(writer, "wb"):
            _check(library().seccomp_export_bpf(context, writer), "the filter")
        return source.read()


def _check(status: int, what: str) -> None:
    if status < 0:
        raise JailError(f"libseccomp refused {what}: {os.strerror(-status)}")
