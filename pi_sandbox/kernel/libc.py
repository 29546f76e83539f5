"""The system calls that the standard library does not wrap."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
# Looked up once, before any fork. Other systems lack some.
for _name in ("syscall", "prctl", "capset"):
    hasattr(_libc, _name)


class JailError(Exception):
    """This process could not be confined, so it must not go on."""


def call(function: str, *arguments: object) -> int:
    """Call a C library function whose arguments are words or pointers, and which fails with -1."""
    # A bare int would be passed as 32 bits, leaving the rest of the register undefined.
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc, function)(*words)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)
