"""An MCP server's own program: where it is, and the installations that it needs in order to run."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from pi_core.errors import UserError
from pi_sandbox.access.file_grants import read_rules
from pi_sandbox.access.private_folders import OpenPaths, closed_folders
from pi_sandbox.access.protected import Protected
from pi_sandbox.access.system_paths import CONDA_TLS, PROGRAM_FOLDERS, program_rules
from pi_sandbox.access.worker_jail import ExtensionJail
from pi_sandbox.kernel.paths import EXECUTE, READ, Rule, within, within_any
from pi_sandbox.links import SHARED_TEMP, first_jail_folder
from pi_sandbox.places import Places

_SHEBANG_BYTES = 256


def server_program(name: str, search: list[str], jail: ExtensionJail) -> tuple[str, list[Rule], list[str]]:
    """The program, the rules that it needs besides its grants, and its PATH. `search` leaves the project out."""
    places = jail.places
    if not (program := shutil.which(name, path=os.pathsep.join(search))):
        where = "it is not an executable file" if "/" in name else "it is not on PATH, outside the project"
        raise UserError(f"Cannot run {name}: {where}.")
    chain = [program, *_interpreters(program, search)]
    if os.path.basename(program) in ("uv", "uvx"):
        chain += filter(None, (shutil.which(other, path=os.pathsep.join(search)) for other in ("uv", "python3")))
    rules, protected = list(program_rules("/bin/sh", places)), Protected(places, jail.environ)
    paths = list(dict.fromkeys(path for one in chain for path in _installation(one, places)))
    for path in _without_private(paths, program, jail):
        # What lies in the project is read only by a grant, which the user has seen.
        if not protected.why_unreadable(path):
            rules += read_rules(path, protected, EXECUTE if within(path, places.project) else READ | EXECUTE)
    return program, rules, list(dict.fromkeys([*map(os.path.dirname, chain), *PROGRAM_FOLDERS]))


def _without_private(paths: list[str], program: str, jail: ExtensionJail) -> list[str]:
    """Whoever can write the program chooses its links and its first line. They open only toolchains and grants."""
    places = jail.places
    if not (folder := first_jail_folder(program, places)):
        return paths
    closed = closed_folders(places)
    toolchains = OpenPaths(places, closed, [str(places.project), folder])
    toolchains.add_toolchains(jail.environ)
    readable = [folder, *toolchains.found.values(), *map(places.named, jail.plan.permissions.values("read"))]
    return [path for path in paths if within_any(path, readable) or not within_any(path, closed)]


def _interpreters(program: str, search: list[str]) -> Iterator[str]:
    """What its first line names, directly or through `env`."""
    try:
        with open(program, "rb") as file:
            line = os.fsdecode(file.readline(_SHEBANG_BYTES))
    except OSError:
        return
    words = [word for word in line[2:].split() if not word.startswith("-")] if line.startswith("#!") else []
    if words and os.path.basename(words[0]) == "env":
        words = words[1:]
    if words and (found := shutil.which(words[0], path=os.pathsep.join(search))):
        yield found


def _installation(program: str, places: Places) -> Iterator[str]:
    """The file, and the folders of code that it belongs to. Never a folder that may hold the user's data."""
    real = Path(os.path.realpath(program))
    yield str(real)
    if "node_modules" in real.parts:
        yield str(Path(*real.parts[: real.parts.index("node_modules") + 1]))
    for prefix in {Path(os.path.realpath(os.path.dirname(program))).parent, real.parent.parent}:
        if places.home.is_relative_to(prefix) or not (prefix / "bin").is_dir():
            continue
        if (prefix / "pyvenv.cfg").is_file():
            # `python -m venv .` makes a virtualenv of a folder that holds much else.
            is_shared = places.project.is_relative_to(prefix) or str(prefix) in SHARED_TEMP
            if is_shared or os.path.lexists(prefix / ".git"):
                yield from (str(prefix / "pyvenv.cfg"), *_folders_of_code(prefix, places))
            else:
                yield str(prefix)
            if (python := prefix / "bin" / "python").is_symlink() and not within(os.path.realpath(python), prefix):
                yield from _folders_of_code(Path(os.path.realpath(python)).parent.parent, places)
        elif prefix == real.parent.parent and real.parent.name == "bin":
            yield from _folders_of_code(prefix, places)


def _folders_of_code(prefix: Path, places: Places) -> Iterator[str]:
    if not places.home.is_relative_to(prefix):
        # Not resolved: a link there gives nothing.
        yield from (str(prefix / name) for name in ("bin", "lib", "lib64", "libexec", "share/zoneinfo", *CONDA_TLS))
