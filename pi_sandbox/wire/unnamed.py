"""A file with no name, which only those handed its descriptor can reach."""

import os
import sys

_CLOSE_ON_EXEC = 1


def unnamed_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("pi-sandbox")
    if sys.platform == "linux":  # A Python built for old C libraries, such as conda's.
        from pi_sandbox.kernel import libc

        return libc.call("memfd_create", b"pi-sandbox", _CLOSE_ON_EXEC)
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
