"""Installs a manifest's dependencies: wheels only, once per set, with none of their code run."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.packages.snapshot import staged
from pi_sandbox.places import Places

SECONDS = 900
_PROGRESS = ("Collecting", "Downloading", "Installing", "Resolved", "Prepared")


async def install(requirements: Iterable[str], places: Places, progress: Callable[[str], None]) -> Path:
    """The folder to put on the worker's path. Raises UserError."""
    wanted = sorted(set(requirements))
    identity = [sys.implementation.cache_tag, sys.platform, os.uname().machine, *wanted]
    folder = places.state / "libraries" / hashlib.sha256("\n".join(identity).encode()).hexdigest()[:32]
    if not folder.is_dir():
        import shutil

        progress(f"installing {', '.join(wanted)}")
        with staged(folder) as stage:
            await _run_installer(wanted, stage, places, progress)
            if by_url := next(stage.glob("site/*.dist-info/direct_url.json"), None):
                raise UserError(f"a dependency names {by_url.parent.stem} by URL, which is not allowed. Use another.")
            shutil.rmtree(stage / "site" / "bin", ignore_errors=True)
            shutil.rmtree(stage / "temp")
        progress("installed")
    return folder / "site"


async def _run_installer(wanted: list[str], stage: Path, places: Places, progress: Callable[[str], None]) -> None:
    from collections import deque

    from pi_sandbox.launcher import oneshot
    from pi_sandbox.packages import programs
    from pi_sandbox.packages.jail import installer_job

    for name in ("site", "temp"):
        (stage / name).mkdir()
    environ = programs.environment(places) | {"TMPDIR": str(stage / "temp")}
    command = [*_installer(environ), "--no-cache-dir", "--only-binary", ":all:", "--target", str(stage / "site")]
    last: deque[str] = deque(maxlen=4)
    rest = b""

    def read_lines(chunk: bytes) -> None:
        nonlocal rest
        *lines, rest = (rest[-2000:] + chunk).split(b"\n")
        for line in filter(None, (one_line(line.decode(errors="replace"), 300) for line in lines)):
            last.append(line)
            if line.startswith(_PROGRESS):
                progress(line)

    job = installer_job([*command, "--", *wanted], stage, programs.NEUTRAL_FOLDER, environ)
    if (await oneshot.run(job, SECONDS, on_output=read_lines)).status == 0:
        return
    raise UserError(
        f"cannot install {', '.join(wanted)}. Check the names, that each has a wheel for this Python, and that your"
        f" package index answers within {SECONDS} s. The installer said:\n  " + "\n  ".join(last)
    )


def _installer(environ: dict[str, str]) -> list[str]:
    from importlib.util import find_spec

    from pi_sandbox.packages import programs
    from pi_sandbox.packages.jail import PIP_WITHOUT_PROCESSES

    if find_spec("pip"):
        quiet = ["--no-input", "--disable-pip-version-check", "--no-warn-conflicts", "--progress-bar", "off"]
        return [sys.executable, "-I", "-u", "-c", PIP_WITHOUT_PROCESSES, "install", "--no-user", *quiet]
    if uv := programs.find("uv", environ):
        return [uv, "pip", "install", "--python", sys.executable, "--compile-bytecode"]
    raise UserError(f"its dependencies need pip or uv. Put uv on PATH, or run `{sys.executable} -m ensurepip`.")
