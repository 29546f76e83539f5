"""The layout of a Pi package: where Pi has installed it, and which files are extensions, skills or themes."""

import os
import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.kernel.paths import absolute
from pi_sandbox.packages.documents import Document
from pi_sandbox.packages.filters import FILTER_MARKS, is_selected, matching
from pi_sandbox.packages.snapshot import LEFT_OUT, Budget, Snapshot, read_file, walk
from pi_sandbox.packages.sources import NPM_NAME, identity, is_remote

MAX_ENTRIES = 128

_Patterns = Annotated[list[Annotated[str, Meta(max_length=300)]], Meta(max_length=MAX_ENTRIES)]


class _Resources(Struct):
    extensions: _Patterns = []
    skills: _Patterns = []
    prompts: _Patterns = []
    themes: _Patterns = []


class _Package(Struct):
    pi: _Resources | None = None
    # Other tools' keys, which may hold anything.
    version: Any = None
    main: Any = None
    exports: Any = None


class Selection(Struct):
    """An item under `packages` in the settings. An empty list of filters selects nothing, and no list everything."""

    source: str
    extensions: list[str] | None = None
    skills: list[str] | None = None
    prompts: list[str] | None = None
    themes: list[str] | None = None


class _Needs(Struct, rename="camel"):
    dependencies: dict[str, Any] = {}
    optional_dependencies: dict[str, Any] = {}


def package_entries(root: str, index: list[str], by_convention: bool) -> list[str]:
    """The entry files, from the root: those in `pi.extensions`, else the index, else `extensions/`, else `main`."""
    document = package_json(root)
    package = document.json(_Package)
    patterns = package.pi.extensions if package.pi else []
    if not patterns and (index or package.pi or not by_convention):
        return index
    if not patterns and not os.path.isdir(f"{root}/extensions"):
        return [] if has_resources(root, "skills", "prompts", "themes") else _main_file(root, package)
    files = [name for name, _ in walk(root, Budget(), LEFT_OUT | {"node_modules"}) if name.endswith((".ts", ".js"))]
    entries: list[str] = []
    for pattern in patterns or ["extensions"]:
        path = os.path.normpath(pattern)
        if pattern.startswith(FILTER_MARKS):
            continue
        if path.startswith("/") or ".." in path.split("/"):
            raise document.error(f"{pattern!r} leads out of the package. Name a file inside it.", "extensions", pattern)
        if any(mark in path for mark in "*?["):
            entries += matching(files, path)
        elif os.path.isdir(f"{root}/{path}"):
            inside = "" if path == "." else f"{path}/"
            entries += matching(files, f"{inside}index.[tj]s")[-1:] or [
                *matching(files, f"{inside}*"),
                *matching(files, f"{inside}*/index.[tj]s"),
            ]
        elif os.path.lexists(f"{root}/{path}"):
            entries.append(path)
        else:
            raise document.error(f"{pattern!r} is missing from the package. Build it, or correct this.", pattern)
        if len(entries := list(dict.fromkeys(entries))) > MAX_ENTRIES:
            raise UserError(f"{one_line(root)} has more than {MAX_ENTRIES} extensions. List fewer in package.json.")
    return [entry for entry in entries if is_selected(entry, [p for p in patterns if p.startswith(FILTER_MARKS)])]


def _main_file(root: str, package: _Package) -> list[str]:
    """What importing the package would load."""
    target = package.exports
    while isinstance(target, dict):
        target = next((target[key] for key in (".", "import", "node", "default", "require") if key in target), None)
    for name in (target, package.main):
        if isinstance(name, str) and not (path := os.path.normpath(name)).startswith(("/", "..")):
            for file in (path, f"{path}.js", f"{path}/index.js"):
                if file.endswith((".ts", ".js", ".mjs", ".cjs")) and os.path.isfile(f"{root}/{file}"):
                    return [file]
    return []


def has_resources(root: str, *kinds: str) -> bool:
    """Whether it lists any of these kinds, or has their usual folder. Raises UserError."""
    listed = package_json(root).json(_Package).pi
    return any(getattr(listed, kind) if listed else os.path.isdir(f"{root}/{kind}") for kind in kinds)


def version_of(root: str) -> str | None:
    version = package_json(root).json(_Package).version
    return version if isinstance(version, str) else None


def resource_files(root: str, kind: str) -> list[str]:
    """The skills, prompts or themes, from the root: those under `pi` in package.json, else in the usual folder."""
    listed = package_json(root).json(_Package).pi
    patterns = getattr(listed, kind) if listed else [kind] * os.path.isdir(f"{root}/{kind}")
    filters = [pattern for pattern in patterns if pattern.startswith(FILTER_MARKS)]
    globs = [os.path.normpath(pattern) for pattern in patterns if pattern not in filters]
    suffix = ".json" if kind == "themes" else ".md"
    every = walk(root, Budget(), LEFT_OUT | {"node_modules"}) if globs else ()
    files = [name for name, _ in every if name.endswith(suffix)]
    found: set[str] = set()
    for glob in globs:
        inside = "" if glob == "." else f"{glob}/"
        deeper = "**/SKILL.md" if kind == "skills" else "**"
        for pattern in (glob, f"{inside}*", f"{inside}{deeper}"):
            found.update(matching(files, pattern))
    # What lies beside a SKILL.md is that skill's own material.
    found -= {
        name for name in found if name != (skill := os.path.join(os.path.dirname(name), "SKILL.md")) and skill in found
    }
    return sorted(name for name in found if is_selected(name, filters))


def selection(package: str | dict[str, Any], agent_dir: str) -> Selection:
    try:
        return Selection(package) if isinstance(package, str) else msgspec.convert(package, Selection)
    except msgspec.ValidationError as error:
        raise UserError(f"{agent_dir}/settings.json: an item under packages is wrong: {error}. Correct it.") from None


def installed_at(source: str, agent_dir: str) -> str:
    """The folder in which Pi keeps a package from its settings."""
    if not is_remote(source):
        return absolute(source, agent_dir)
    kind, _, name = identity(source).partition(":")
    return f"{agent_dir}/npm/node_modules/{name}" if kind == "npm" else f"{agent_dir}/git/{name}"


def add_hoisted(snapshot: Snapshot, modules: str, budget: Budget) -> None:
    """npm puts a package's dependencies beside it. They are its code too, so they are hashed and copied with it."""
    added = {os.path.relpath(snapshot.root, modules)}
    read: set[str] = set()
    while unread := [name for name in snapshot.files if name not in read and _is_package_json(name)]:
        for name in unread:
            read.add(name)
            needs = Document.of_bytes(name, snapshot.read(name)).json(_Needs)
            for need in sorted({*needs.dependencies, *needs.optional_dependencies} - added):
                folder, prefix = f"{modules}/{need}", f"node_modules/{need}/"
                if re.fullmatch(NPM_NAME, need) and f"{prefix}package.json" not in snapshot.files:
                    added.add(need)
                    if os.path.isdir(folder) and os.path.realpath(folder) == folder:
                        snapshot.add_folder(prefix, folder, budget)


def _is_package_json(name: str) -> bool:
    return name.endswith("package.json") and bool(re.fullmatch(rf"(?:node_modules/{NPM_NAME}/)*package\.json", name))


def package_json(root: str) -> Document:
    path = f"{root}/package.json"
    content = read_file(path, Budget(size=1 << 20)) if os.path.lexists(path) else b"{}"
    return Document.of_bytes(path, content)
