"""Lets the standard library work around calls that a Python worker's jail refuses."""

import os
import socket
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pi_sandbox.kernel.paths import MAKE_FILE, within
from pi_sandbox.kernel.spec import Spec


def install(spec: Spec) -> None:
    socket.socket.sendmsg = _send_joined  # type: ignore[method-assign, assignment]
    # shutil.copy, tarfile and the like end by setting a mode and times. Without a gate the jail refuses that
    # everywhere, since seccomp cannot tell one path from another. Where the worker writes, neither matters.
    if not spec.gated:
        folders = [path for path, rights in spec.rules if rights & MAKE_FILE]
        os.chmod = _tolerant(os.chmod, folders)
        os.utime = _tolerant(os.utime, folders)


def _send_joined(
    self: socket.socket, buffers: Iterable[bytes], ancillary: Sequence[object] = (), flags: int = 0
) -> int:
    """asyncio's `writelines` uses sendmsg. It stays refused, as a descriptor in flight would hide a file's size."""
    if ancillary:
        raise PermissionError("a worker cannot pass descriptors")
    return self.send(b"".join(buffers), flags)


def _tolerant(change: Callable[..., None], folders: Sequence[bytes]) -> Callable[..., None]:
    def attempt(path: Any, *args: Any, **kwargs: Any) -> None:
        try:
            change(path, *args, **kwargs)
        except PermissionError:
            if isinstance(path, int) or kwargs.get("dir_fd") is not None:
                raise
            real = os.path.realpath(os.fsdecode(path), strict=True)
            if not any(within(real, os.path.realpath(os.fsdecode(folder))) for folder in folders):
                raise

    return attempt
