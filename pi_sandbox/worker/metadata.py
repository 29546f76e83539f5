"""Lets shutil.copy, tarfile and the like finish in a worker's own folders.

They end by setting a mode and times. The jail refuses that everywhere, because seccomp cannot tell one path from
another. In the private folders neither matters, so there the refusal is passed over.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

from pi_sandbox.kernel.paths import within


def tolerate_in(folders: Sequence[bytes]) -> None:
    os.chmod = _tolerant(os.chmod, folders)
    os.utime = _tolerant(os.utime, folders)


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
