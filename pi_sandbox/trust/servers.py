"""What an MCP server's entry amounts to: the grants that it needs, and the hash that answers about it hold for."""

import hashlib
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from pi_core.errors import UserError
from pi_core.providers.credentials import variables_in
from pi_core.text import one_line
from pi_sandbox.kernel.paths import within, within_any
from pi_sandbox.links import folder_left_by_link
from pi_sandbox.packages.servers import Server, expand_home, working_folder
from pi_sandbox.packages.snapshot import Budget, read_file
from pi_sandbox.places import Places
from pi_sandbox.trust import grants
from pi_sandbox.trust.permissions import join_address

ENTRY = Path(__file__).resolve().parents[1] / "worker" / "mcp" / "extension.py"
_SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx", ".py", ".sh", ".rb", ".php", ".pl", ".jar")
_MANIFESTS = ("package.json", "pyproject.toml")
_KERNEL = ("/proc", "/sys", "/dev")
# As in dist/src/index.js.
_SCRIPT_DEPTH = 3


def required(server: Server, places: Places) -> list[str]:
    """What it does not start without. Raises UserError."""
    needs = ["tools", f"net:{_address(server.url)}" if server.url else f"run:{command(server, places)}"]
    for value in server.templates:
        if value.startswith("!"):
            needs.append(f"shell:{value[1:].strip()}")
        else:
            needs += [
                f"secret:{name}@{_address(server.url)}" if server.url else f"env:{name}" for name in variables_in(value)
            ]
    return list(dict.fromkeys(map(grants.normalize, needs)))


def implied(server: Server, places: Places) -> list[str]:
    """What else follows from the entry: its program's files, those that it names, or the addresses of localhost."""
    if server.url:
        parts = urlsplit(server.url)
        return [
            f"net:{join_address(host, parts.port)}" for host in ("127.0.0.1", "::1") if parts.hostname == "localhost"
        ]
    found, paths = [], [*program_files(server, places), *named_paths(server, places)]
    for path in paths:
        if any(other != path and within(path, other) for other in paths):
            continue
        with suppress(UserError):
            relative = os.path.relpath(path, places.project) if within(path, places.project) else path
            found.append(grants.normalize(f"read:{relative}"))
    return list(dict.fromkeys(found))


def digest(server: Server, places: Places, *, in_project: bool) -> str:
    """A project's also covers the scripts of the project's that it names. Raises OSError or UserError."""
    hashed = hashlib.sha256(server.identity)
    named = [path for path in _arguments_as_paths(server, places) if path.endswith(_SCRIPTS)]
    for path in dict.fromkeys(map(os.path.realpath, (*named, *_scripts(server, places))) if in_project else ()):
        if within(path, places.project) and os.path.isfile(path):
            hashed.update(hashlib.sha256(read_file(path, Budget())).digest())
    return hashed.hexdigest()


def describe(server: Server) -> list[str]:
    """The whole entry, for the consent question."""
    if not server.url:
        words = [*(f"{name}={value}" for name, value in server.env.items()), server.command, *server.args]
        line = f"It runs, in a jail{f' in {server.cwd}' if server.cwd else ''}: {shlex.join(words)}"
        return [line if line.isprintable() else ascii(line), "You are asked before it writes a file or reaches a host."]
    lines = [
        f"It is the MCP server at {server.url}",
        *(f"Header {name}: {value}" for name, value in server.headers.items()),
    ]
    if elsewhere := server.oauth.auth_server_metadata_url:
        lines.append(f"You would sign in as described at {elsewhere}")
    return [one_line(line, 10_000) for line in lines]


def command(server: Server, places: Places) -> str:
    """A name to look for on PATH, or an absolute path."""
    name = expand_home(server.command, places.home)
    return (
        os.path.normpath(os.path.join(working_folder(server, places.home, places.project), name))
        if "/" in name
        else name
    )


def named_paths(server: Server, places: Places) -> Iterator[str]:
    """The files and folders in its arguments."""
    for path in _arguments_as_paths(server, places):
        if os.path.exists(path) and not within_any(path, _KERNEL) and _is_as_named(path, places):
            yield path


def program_files(server: Server, places: Places) -> Iterator[str]:
    """The package that it runs in, the project's virtualenv, or a script with the package that it is part of."""
    folder = Path(working_folder(server, places.home, places.project))
    is_apart = not any(one.is_relative_to(folder) for one in (places.home, places.project))
    if is_apart and _is_as_named(str(folder), places) and any((folder / name).exists() for name in _MANIFESTS):
        yield str(folder)
    environment = Path(command(server, places)).parent.parent
    if environment.is_relative_to(places.project) and (environment / "pyvenv.cfg").is_file():
        yield from [str(environment)] * (environment != places.project and _is_as_named(str(environment), places))
    for script in _scripts(server, places):
        yield script
        real = Path(os.path.realpath(script))
        if "node_modules" in real.parts:
            yield str(Path(*real.parts[: real.parts.index("node_modules") + 1]))
            continue
        roots = (root for root in real.parents[:_SCRIPT_DEPTH] if any((root / name).exists() for name in _MANIFESTS))
        if not (root := next(roots, None)) or places.home.is_relative_to(root):
            continue
        if not places.project.is_relative_to(root):
            yield str(root)
            continue
        # The rest of the project is not its program.
        parts = [root / "node_modules", root / "package.json", real if real.parent == root else real.parent]
        yield from (str(part) for part in parts if part.exists() and _is_as_named(str(part), places))


def _arguments_as_paths(server: Server, places: Places) -> list[str]:
    folder = working_folder(server, places.home, places.project)
    texts = (argument.partition("=")[2] if argument.startswith("-") else argument for argument in server.args)
    return [os.path.normpath(os.path.join(folder, expand_home(text, places.home))) for text in texts if text]


def _scripts(server: Server, places: Places) -> list[str]:
    scripts = [path for path in named_paths(server, places) if path.endswith(_SCRIPTS) and os.path.isfile(path)][:1]
    program = command(server, places)
    if "/" in program and os.path.isfile(real := os.path.realpath(program)):
        is_script = program.endswith(_SCRIPTS) and _is_as_named(program, places)
        scripts += [real] if is_script or within(real, places.project) else []
    return scripts


def _is_as_named(path: str, places: Places) -> bool:
    """The project chooses where its links lead, and a tool those in any folder that it can write."""
    return os.path.realpath(path) == path or not (within(path, places.project) or folder_left_by_link(path, places))


def _address(url: str) -> str:
    parts = urlsplit(url)
    return join_address(parts.hostname or "", parts.port)
