"""Finds extensions and names them. Paths are strings here, since pathlib would double the cost."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.text import one_line

if TYPE_CHECKING:
    from pi_sandbox.packages.servers import Server

# In load order. "cli" and "user" are the user's own; "policy" guards are the administrator's.
Origin = Literal["project", "installed", "cli", "user", "policy"]
OWN_ORIGINS = ("cli", "user", "policy")
SUFFIXES = (".py", ".ts", ".js")
_ENTRIES = ("__init__.py", "index.ts", "index.js")
_SKIPPED = ("node_modules", "__pycache__", "__init__.py", "conftest.py", "tests")
_LOOKALIKES = str.maketrans("i10", "llo", "-_.")
HOST_NAMES = ("pi", "pi-sandbox", "host", "system")


class Found(Struct):
    name: str
    origin: Origin
    # The file or folder as it was found, and the same with links resolved.
    path: str
    root: str
    # The files to load, from the root. Empty when the root is the file.
    entries: tuple[str, ...] = ()
    # A Pi package, whose entries run in one worker. It may have none, but only skills, prompts or themes.
    package: bool = False
    # Why it cannot load, when that is already known.
    problem: str = ""
    # Where an installed one came from.
    source: str = ""
    # An npm or git package given with -e, which is the user's consent to load it.
    trial: bool = False
    # An MCP server. Its path is the mcp.json that lists it.
    server: "Server | None" = None

    @property
    def key(self) -> str:
        """What decisions about it are saved under."""
        if self.server:
            return f"{self.path}#{self.server.name}"
        return self.entry_key(self.entries[0]) if self.entries and not self.package else self.path

    @property
    def is_folder(self) -> bool:
        return self.package or bool(self.entries)

    @property
    def runs(self) -> bool:
        return bool(self.entries) or not self.package

    @property
    def files(self) -> list[str]:
        return [f"{self.root}/{entry}" for entry in self.entries] or [self.key if self.server else self.root]

    @property
    def own(self) -> bool:
        return self.origin in OWN_ORIGINS

    @property
    def language(self) -> Literal["python", "typescript"]:
        return "python" if self.server or (not self.package and self.key.endswith(".py")) else "typescript"

    def entry_key(self, entry: str) -> str:
        return f"{self.path}/{entry}" if entry else self.path

    def entry_name(self, entry: str) -> str:
        """`NAME.ENTRY`, by which one entry of a package can be disabled."""
        part = stem(os.path.dirname(entry) or entry if entry.endswith(_ENTRIES) else entry)
        return safe_name(f"{self.name}.{part}")

    def keeping(self, wanted: Callable[[str], bool]) -> list["Found"]:
        """Itself with only the wanted entries, or nothing if none is left. A lone file is asked about as ""."""
        kept = tuple(filter(wanted, self.entries or ("",)))
        return [replace(self, entries=kept) if self.entries else self] if kept else []


def in_folder(folder: str, origin: Origin, most: int) -> list[Found]:
    """The extensions in an `extensions` folder. A project's may not be links, nor be reached by one."""
    try:
        real = os.path.realpath(folder)
        if origin == "project" and real != folder:
            return [_linked(folder)] if os.path.lexists(folder) else []
        found: list[Found] = []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in _SKIPPED or _is_test(folder, entry.name):
                    continue
                if not entry.is_symlink():
                    found += _at(entry.path, f"{real}/{entry.name}", entry.is_dir(), origin)
                elif origin == "project":
                    found.append(_linked(entry.path))
                else:
                    found += _at(entry.path, os.path.realpath(entry.path), os.path.isdir(entry.path), origin)
                if len(found) > most:
                    problem = f"the folder has more than {most} extensions, which is the limit. Move some out of it."
                    return [broken(folder, origin, problem)]
        return found
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        return [broken(folder, origin, f"cannot use this folder: {error.strerror}. Put that right.")]


def at_path(path: str, origin: Origin, most: int, *, or_none: bool = False) -> list[Found]:
    """The extensions at a path that the user named: one, a Pi package, or a folder of them.

    `or_none` is for a Pi package, which may hold only skills and the like.
    """
    root = os.path.realpath(path)
    if not os.path.exists(root):
        return [broken(path, origin, "there is no such file or folder. Check the path.")]
    found = _at(path, root, os.path.isdir(root), origin, named=True)
    if found or or_none:
        return found
    hint = "it is no extension. Name a .py, .ts or .js file, or a folder with __init__.py, index.ts or package.json."
    return in_folder(path, origin, most) or _without_code(path, root, origin) or [broken(path, origin, hint)]


def _without_code(path: str, root: str, origin: Origin) -> list[Found]:
    from pi_sandbox.packages.layout import has_resources

    wanted = origin == "installed" and os.path.isdir(root) and has_resources(root, "skills", "prompts", "themes")
    return [Found(stem(path), origin, path, root, package=True)] if wanted else []


def broken(path: str, origin: Origin, problem: str) -> Found:
    return Found(stem(path), origin, path, path, problem=problem)


def stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return name[:-3] if name.endswith(SUFFIXES) else name


def _is_test(folder: str, name: str) -> bool:
    """Only beside what it tests, so that an extension about tests is not passed over."""
    tested = name.removeprefix("test_").replace(".test.", ".")
    return tested != name and any(os.path.exists(f"{folder}/{other}") for other in (tested, stem(tested)))


def _linked(path: str) -> Found:
    return broken(path, "project", "a project's extension cannot be reached by a link. Put the files themselves there.")


def _at(path: str, root: str, is_folder: bool, origin: Origin, named: bool = False) -> list[Found]:
    if not is_folder:
        if named and origin == "cli" and path.endswith("/__init__.py"):
            return _at(os.path.dirname(path), os.path.dirname(root), True, origin)
        return [Found(stem(path), origin, path, root)] if path.endswith(SUFFIXES) and path[-5:] != ".d.ts" else []
    try:
        present = os.listdir(root)
        entries = [name for name in _ENTRIES if name in present][:1]
        package = "__init__.py" not in present and ("package.json" in present or (named and not entries))
        if package:
            from pi_sandbox.packages.layout import package_entries

            entries = package_entries(root, entries, by_convention=named)
    except (UserError, OSError) as error:
        return [broken(path, origin, str(error))]
    found = Found(stem(path), origin, path, root, tuple(entries), package)
    if not any(entry.endswith(".py") for entry in entries):
        return [found] if entries else []
    # A Python worker loads one file.
    names = [found.name] if len(entries) == 1 else map(found.entry_name, entries)
    return [Found(name, origin, path, root, (entry,)) for name, entry in zip(names, entries, strict=True)]


def arrange(tiers: Iterable[list[Found]]) -> list[Found]:
    """Load order from tiers given most trusted first. Each file appears once, under a name of its own.

    A name that is taken, or that looks like a more trusted one, gets its origin in front.
    """
    ordered: list[Found] = []
    files: set[str] = set()
    taken: set[str] = set()
    for tier in tiers:
        above = {_skeleton(name) for name in (*taken, *HOST_NAMES)} if tier and not tier[0].own else set()
        kept = []
        # Guards run in the order that the policy gives.
        for found in tier if tier and tier[0].origin == "policy" else sorted(tier, key=lambda f: (f.name, f.key)):
            if not files.issuperset(found.files):
                found.entries = tuple(entry for entry in found.entries if f"{found.root}/{entry}" not in files)
                files.update(found.files)
                names = _choices(safe_name(found.name), found.origin)
                found.name = next(n for n in names if n.lower() not in taken and not (above and _skeleton(n) in above))
                taken.add(found.name.lower())
                kept.append(found)
        ordered[:0] = kept
    return ordered


def safe_name(name: str) -> str:
    """ASCII only, so that no letter of another script passes for one of ours."""
    if not (name.isascii() and name.replace("-", "").replace("_", "").isalnum()):
        import unicodedata

        letters = (c for c in unicodedata.normalize("NFKD", one_line(name)) if not unicodedata.combining(c))
        name = "".join(c if c.isascii() and (c.isalnum() or c in "-.") else "_" for c in letters)
    return name.lstrip("-.")[:64] or "_"


def _choices(name: str, origin: Origin) -> Iterator[str]:
    yield name
    yield f"{origin}-{name}"
    yield from (f"{origin}-{name}-{number}" for number in range(2, 1 << 30))


def _skeleton(name: str) -> str:
    return name.lower().translate(_LOOKALIKES).replace("rn", "m").replace("vv", "w")
