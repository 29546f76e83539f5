"""Removes a folder that confined code has written in."""

import os
from contextlib import suppress
from pathlib import Path


def remove_tree(folder: Path | str) -> None:
    """Never raises and follows no link, however deep the tree and whatever its modes."""
    with suppress(OSError):
        os.rmdir(folder)  # Most are empty, and shutil is slow to import.
        return
    import shutil

    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if not os.path.isdir(folder) or os.path.islink(folder):
        return
    # Unlike rmtree, the system's programs cope with any depth, and with folders made unreadable.
    import subprocess

    for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        with suppress(OSError):
            subprocess.run([*command, os.path.abspath(folder)], env={"PATH": os.defpath}, stderr=subprocess.DEVNULL)
