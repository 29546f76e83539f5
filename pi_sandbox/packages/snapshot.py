"""Hashes an extension's files, and makes a private copy of exactly the bytes that were hashed."""

import hashlib
import os
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.packages.hashes import KnownHashes

MAX_FILES = 50_000
MAX_BYTES = 256 << 20
MAX_DEPTH = 40
KEEP_DAYS = 30
# Neither hashed nor copied, so they cannot run. Bytecode need not match the source that a person reviewed.
LEFT_OUT = frozenset({".git", "__pycache__", ".venv", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
_LINK = "link to "


class Budget:
    """How much may still be read. All the extensions of a project share one."""

    def __init__(self, files: int = MAX_FILES, size: int = MAX_BYTES) -> None:
        self.files = files
        self.size = size

    def spend(self, path: str, files: int, size: int) -> None:
        if files > self.files or size > self.size:
            raise UserError(
                f"{one_line(path)} takes it past the limit of {MAX_FILES} files and {MAX_BYTES >> 20} MB."
                " Remove what it does not need."
            )
        self.files -= files
        self.size -= size


def read_file(path: str, budget: Budget) -> bytes:
    """The bytes of a regular file. Never waits on a pipe, and never follows a link at the path's end."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise UserError(f"{one_line(path)} is not a regular file. Remove it.")
        budget.spend(path, 0, status.st_size)
        return os.read(descriptor, status.st_size)
    finally:
        os.close(descriptor)


def walk(root: str, budget: Budget, skip: Collection[str] = LEFT_OUT) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Everything but folders beneath the root, with its path from there. Follows no link."""
    folders = [""]
    while folders:
        folder = folders.pop()
        if folder.count("/") > MAX_DEPTH:
            raise UserError(f"{one_line(root)} has folders more than {MAX_DEPTH} deep. Flatten it.")
        with os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                budget.spend(entry.path, 1, 0)
                if entry.name in skip or entry.name.endswith(".pyc"):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}{entry.name}/")
                else:
                    yield folder + entry.name, entry


class Snapshot:
    """`files` maps each path from the root to its hash or link target. A lone file has the path ""."""

    def __init__(
        self, root: str, budget: Budget, skip: Collection[str] = LEFT_OUT, known: KnownHashes | None = None
    ) -> None:
        self.root = root
        self._known = known
        self.files: dict[str, str] = {}
        self._sources: dict[str, str] = {}
        self._executable: set[str] = set()
        if os.path.isdir(root):
            self.add_folder("", root, budget, skip)
        else:
            self._add_file("", root, budget)

    def add_folder(self, prefix: str, folder: str, budget: Budget, skip: Collection[str] = LEFT_OUT) -> None:
        for name, entry in walk(folder, budget, skip):
            if entry.is_symlink():
                target = os.path.realpath(entry.path)
                if not target.startswith(folder + "/") or os.path.islink(target):
                    raise UserError(
                        f"{one_line(entry.path)} is a link that leads out of the extension. Put the file itself there."
                    )
                # Spelled anew, so that it cannot pass through anything outside the copy.
                self.files[prefix + name] = _LINK + os.path.relpath(target, os.path.dirname(entry.path))
            elif entry.is_file(follow_symlinks=False):
                status = entry.stat(follow_symlinks=False)
                digest = self._known.get(prefix + name, status) if self._known else None
                if digest:
                    budget.spend(entry.path, 0, status.st_size)
                self._add_file(prefix + name, entry.path, budget, digest)
                if self._known:
                    self._known.put(prefix + name, status, self.files[prefix + name])
                if status.st_mode & stat.S_IXUSR:
                    self._executable.add(prefix + name)
            else:
                raise UserError(f"{one_line(entry.path)} is not a regular file. Remove it.")

    def _add_file(self, name: str, path: str, budget: Budget, digest: str | None = None) -> None:
        self.files[name] = digest or hashlib.sha256(read_file(path, budget)).hexdigest()
        self._sources[name] = path

    @property
    def digest(self) -> str:
        """Of a lone file, its plain SHA-256."""
        if "" in self.files:
            return self.files[""]
        listing = "".join(f"\0{name}\0{content}" for name, content in sorted(self.files.items()))
        return hashlib.sha256(os.fsencode(f"folder{listing}")).hexdigest()

    def read(self, name: str) -> bytes:
        """The bytes that were hashed."""
        if name not in self._sources:
            raise UserError(f"{one_line(name)} must be a regular file of the extension. Put the file itself there.")
        content = read_file(self._sources[name], Budget())
        if hashlib.sha256(content).hexdigest() != self.files[name]:
            raise UserError(f"{one_line(self._sources[name])} changed while it was being checked. Try again.")
        return content

    def write(self, target: Path) -> None:
        links = {name: content for name, content in self.files.items() if name not in self._sources}
        for name in [*self._sources, *links]:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            if name in links:
                (target / name).symlink_to(links[name].removeprefix(_LINK))
            else:
                mode = 0o500 if name in self._executable else 0o400
                with open(os.open(target / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                    file.write(self.read(name))

    def private_copy(self, store: Path) -> Path:
        copy = copy_path(store, self.digest, self.root, "" in self.files)
        if copy.exists():
            os.utime(copy.parent)
        else:
            with staged(copy.parent) as folder:
                self.write(folder / copy.name)
            prune(store)
        return copy


def copy_path(store: Path, digest: str, root: str, lone_file: bool) -> Path:
    """The copy keeps the original's name, which a Python package is imported by."""
    name = os.path.basename(root)
    variant = hashlib.sha256(os.fsencode(f"{lone_file}/{name}")).hexdigest()[:8]
    return store / f"{digest}-{variant}" / name


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A folder to fill, which then appears whole under its name in a cache. The first process to finish wins."""
    import shutil
    import tempfile

    folder.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.parent.mkdir(0o700, exist_ok=True)
    stage = Path(tempfile.mkdtemp(prefix=".new-", dir=folder.parent))
    try:
        yield stage
        try:
            stage.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def prune(store: Path) -> None:
    """Delete the copies that no run has used for a long time. They are made again when needed."""
    import shutil

    for copy in store.iterdir():
        try:
            if time.time() - copy.stat().st_mtime > KEEP_DAYS * 24 * 3600:
                shutil.rmtree(copy.rename(store / f".old-{os.urandom(8).hex()}"))
        except OSError:
            continue  # Another process is at it.
