"""Install the pinned libraries that TypeScript extensions need."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pi_core.errors import UserError
from pi_core.text import plain
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.packages import node as runtime
from pi_sandbox.packages import programs
from pi_sandbox.places import Places

_NPM_CI = ("ci", "--ignore-scripts", "--omit=dev", "--include=optional", "--no-audit", "--no-fund", "--loglevel=error")
# Pi asks for a newer Node than the bundles made from it need.
_ANY_ENGINE = "--engine-strict=false"


def main(argv: list[str]) -> int:
    parser = parser_for("setup", __doc__)
    parser.add_argument("language", choices=["typescript"])
    parser.add_argument("--force", action="store_true", help="install again, though the libraries are there")
    arguments = parser.parse_args(argv)
    places = Places.find()
    environ = programs.node_environment(places)
    node = _checked_node(places, environ)
    folders = runtime.library_folders(places)
    if (present := next(filter(Path.is_dir, folders), None)) and not arguments.force:
        say(f"TypeScript extensions are already set up, in {present}.")
        return 0
    if not (npm := programs.find("npm", environ)):
        raise UserError("npm is not on PATH. It comes with Node; install it and run this again.")
    target = _first_writable([present] if present else folders)
    say(f"Installing into {target}, with no install scripts...")
    try:
        _install(target, node, npm, environ)
    except OSError as error:
        raise UserError(f"Cannot install into {target}: {error}. Put that right and run this again.") from None
    # Those of earlier versions. In the agent's folder they may be another installation's.
    for folder in folders[0].parent.glob("typescript-*"):
        if folder != target:
            shutil.rmtree(folder, ignore_errors=True)
    say(f"TypeScript extensions are set up. They run on {node}.")
    return 0


def _checked_node(places: Places, environ: Mapping[str, str]) -> str:
    needed = f"TypeScript extensions need Node {runtime.OLDEST_NODE} or later"
    if not (node := runtime.find_node(places)):
        raise UserError(f"{needed} on PATH, outside the project. Install it and run this again.")
    version = runtime.ask_node(node, "process.versions.node", environ)
    if _numbers(version) < _numbers(runtime.OLDEST_NODE):
        raise UserError(f"{needed}, and {node} is version {version[:40]}. Put a newer one first on PATH.")
    return node


def _numbers(version: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d{1,9}", version)]


def _first_writable(folders: Sequence[Path]) -> Path:
    for folder in folders:
        with suppress(OSError):
            folder.parent.mkdir(parents=True, exist_ok=True)
            if os.access(folder.parent, os.W_OK):
                return folder
    raise UserError(f"Cannot write to {' or '.join(str(f.parent) for f in folders)}. Run this as a user who can.")


def _install(target: Path, node: str, npm: str, environ: Mapping[str, str]) -> None:
    """The folder appears whole or not at all."""
    with tempfile.TemporaryDirectory(prefix=".setup-", dir=target.parent) as name:
        work = Path(name)
        for file in runtime.RECIPE:
            shutil.copyfile(runtime.ADAPTER / file, work / file)
        # With a prefix, npm looks for no package or .npmrc above it, where the project may be.
        _run("Downloading", [npm, *_NPM_CI, _ANY_ENGINE, f"--prefix={work}"], work, environ)
        _run("Bundling", [node, "bundle.cjs"], work, environ)
        if target.exists():
            target.rename(work / "replaced")
        (work / "out").rename(target)


def _run(step: str, command: list[str], folder: Path, environ: Mapping[str, str]) -> None:
    done = subprocess.run(command, cwd=folder, env=environ, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        output = plain(done.stderr.decode(errors="replace")).strip()[-2000:]
        raise UserError(f"{output}\n{step} the libraries failed, and nothing was installed. Run this again to retry.")
