"""The command line of a TypeScript extension's worker, and where its libraries and its cache are."""

import hashlib
import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec

from pi_core.errors import UserError
from pi_core.events import RULES
from pi_sandbox.packages import programs
from pi_sandbox.places import Places
from pi_sandbox.removal import remove_tree

ADAPTER = Path(__file__).resolve().parent.parent / "worker" / "node"
# What the libraries are made from.
RECIPE = ("package.json", "package-lock.json", "bundle.cjs")
# What else decides the content of a cache.
_CACHE_FORMAT = ("cache.cjs", "transpile.cjs")
OLDEST_NODE = "20.3"


def node_command(name: str, folder: Path, places: Places) -> tuple[list[str], list[Path]]:
    """The worker's command line, and what it reads besides the extension. `folder` is its cache. Raises UserError."""
    node = find_node(places)
    libraries = next((folder for folder in library_folders(places) if folder.is_dir()), None)
    if not node or not libraries:
        missing = "its libraries are not installed" if node else f"it needs Node {OLDEST_NODE} or later on PATH"
        raise UserError(
            f"it is TypeScript, and {missing}. {'Run' if node else 'Install Node and run'} "
            f"`pi-sandbox setup typescript`, or do without it: `pi-sandbox extensions disable {name}`."
        )
    _drop_other_versions(folder)
    settings = {"libraries": libraries, "cache": folder, "events": _event_table()}
    return [node, str(ADAPTER / "main.cjs"), msgspec.json.encode(settings, enc_hook=str).decode()], [ADAPTER, libraries]


def cache_folder(digest: str, data_dir: Path, places: Places) -> Path:
    """For transpiled code. One per version, or a version could plant code for a later one with more permissions."""
    version = _short_hash(f"{digest} {_hash_of(RECIPE + _CACHE_FORMAT)}".encode())
    return places.state / "transpiled" / _short_hash(os.fsencode(data_dir)) / version


def _drop_other_versions(folder: Path) -> None:
    if folder.parent.is_dir() and not folder.exists():
        remove_tree(folder.parent)


def library_folders(places: Places) -> tuple[Path, Path]:
    """Beside our installation, and for when that cannot be written. The name changes with the pinned versions."""
    name = f"typescript-{_hash_of(RECIPE)}"
    return Path(sys.prefix).resolve() / "share" / "pi-sandbox" / name, places.state / name


@cache
def find_node(places: Places) -> str | None:
    """Node's real binary, the only program that its jail may run. Never one from inside the project."""
    environ = programs.environment(places)
    if not (found := programs.find("node", environ)):
        return None
    path = os.path.realpath(found)
    if places.in_project(path):
        return None
    with open(path, "rb") as file:
        is_shim = file.read(2) == b"#!" or os.path.basename(path) not in ("node", "nodejs")
    return ask_node(found, "process.execPath", environ) if is_shim else path


def ask_node(node: str, expression: str, environ: Mapping[str, str]) -> str:
    """Away from the project, whose files a version manager would obey."""
    import subprocess

    try:
        done = subprocess.run(
            [node, "--print", expression],
            cwd=programs.NEUTRAL_FOLDER,
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=30,
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise UserError(f"{node} does not run. Put a working Node first on PATH. ({error})") from None
    return os.fsdecode(done.stdout.strip())


@cache
def _event_table() -> dict[str, dict[str, object]]:
    """What the adapter needs of the event table, under the names on the wire."""
    table: dict[str, dict[str, object]] = {}
    for name, rule in RULES.items():
        on_wire = dict(zip(rule.event.__struct_fields__, rule.event.__struct_encode_fields__, strict=True))
        result = rule.result and rule.result.__struct_encode_fields__
        table[name] = {"result": result, "inPlace": [on_wire[field] for field in rule.in_place]}
    return table


@cache
def _hash_of(names: tuple[str, ...]) -> str:
    return _short_hash(b"".join((ADAPTER / name).read_bytes() for name in names))


def _short_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
