"""Fetches what `pi-sandbox install` names. Nothing of it runs, and nothing is kept before consent."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.kernel.paths import absolute
from pi_sandbox.packages import discovery, npm, programs, sources
from pi_sandbox.packages.snapshot import MAX_BYTES, MAX_FILES, Budget, Snapshot
from pi_sandbox.places import Places

BUNDLED = Path(__file__).parents[1] / "bundled"
GIT_SECONDS = 300
_TRIAL_SECONDS = 24 * 3600
_GIT_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "transfer.fsckObjects=true", "gc.auto=0")


def bundled() -> dict[str, Path]:
    return {found.name: Path(found.root) for found in discovery.in_folder(str(BUNDLED), "installed", MAX_FILES)}


def resolve(text: str, places: Places) -> str:
    """The source as it is saved. A bare word is always a bundled name, so no project's file can stand in for one."""
    if sources.is_remote(text):
        return sources.normalize(text)
    if text in bundled() or text.replace("-", "_") in bundled():
        return f"bundled:{text if text in bundled() else text.replace('-', '_')}"
    path = absolute(text, places.project)
    if ("/" in text or text.startswith(".") or text.endswith(discovery.SUFFIXES)) and os.path.exists(path):
        return path
    raise UserError(
        f"Cannot install {one_line(text)!r}. Give npm:NAME, git:HOST/PATH, a path that exists, such as ./my-extension,"
        f" or a bundled extension: {', '.join(sorted(bundled())) or 'there are none'}."
    )


def fetch(source: str, stage: Path, places: Places, progress: Callable[[str], None], dependencies: bool) -> Path:
    """Puts the source's files into a new folder under `stage`, as its one file or folder, and returns that.

    `dependencies` is whether the policy lets those in its package.json be added.
    """
    if sources.is_remote(source):
        progress(f"Fetching {source}")
    origin = _original(source, stage, places)
    stem = discovery.safe_name(discovery.stem(origin.name) if origin.is_dir() else origin.stem)
    target = stage / "ready" / (stem if origin.is_dir() else stem + origin.suffix)
    Snapshot(os.path.realpath(origin), Budget()).write(target)
    target.parent.mkdir(exist_ok=True)
    if not (target / "__init__.py").exists() and (needs := npm.missing_dependencies(target)):
        if not dependencies:
            raise UserError(f"{stem} has dependencies, and the policy does not allow them. Ask your administrator.")
        names = ", ".join(name for listed in needs.values() for name in listed)
        progress(f"Fetching its dependencies, with no install scripts: {one_line(names, 400)}")
        npm.add_dependencies(target, needs, stage, places)
    return target


def fetch_trial(text: str, places: Places, progress: Callable[[str], None], dependencies: bool) -> None:
    """For -e. The copy is used again for a day, and after that for as long as no newer one can be fetched."""
    source = sources.normalize(text)
    folder = sources.trial_folder(source, places)
    if folder.is_dir() and (sources.is_pinned(source) or time.time() - folder.stat().st_mtime < _TRIAL_SECONDS):
        return
    with (
        places.locked(folder.with_name("lock")),
        tempfile.TemporaryDirectory(prefix=".new-", dir=folder.parent) as stage,
    ):
        try:
            fetched = fetch(source, Path(stage), places, progress, dependencies)
        except UserError as error:
            if not folder.is_dir():
                raise
            os.utime(folder)
            progress(f"Using the copy fetched before. {error}")
            return
        if folder.exists():
            folder.rename(Path(stage, "replaced"))
        fetched.parent.rename(folder)


def _original(source: str, stage: Path, places: Places) -> Path:
    if source.startswith("bundled:"):
        name = source.removeprefix("bundled:")
        if name not in bundled():
            raise UserError(f"{name} is no longer bundled. Run `pi-sandbox remove {name}`.")
        return bundled()[name]
    if source.startswith("/"):
        return Path(source)
    name = re.split("[/:]", sources.identity(source).removesuffix("/"))[-1]
    tree = stage / "tree" / discovery.safe_name(name)
    if source.startswith("npm:"):
        npm.download(source.removeprefix("npm:"), stage, tree, places)
    else:
        _clone(source, stage / "repository", tree, places)
    return tree


def _clone(source: str, repository: Path, tree: Path, places: Places) -> None:
    """A bare clone, whose files we write out ourselves: a checkout would obey its .gitattributes."""
    url, _, ref = source.partition("#")
    # A clone can start at a branch or a tag. Finding a commit takes the history.
    by_commit = re.fullmatch("[0-9a-f]{7,64}", ref)
    extent = [] if by_commit else ["--depth=1", f"--branch={ref}"] if ref else ["--depth=1"]
    _git(places, "clone", "--quiet", "--bare", "--template=", *extent, "--", url, str(repository))
    tree.mkdir(parents=True)
    _export(f"--git-dir={repository}", ref if by_commit else "HEAD", tree, places)


def _export(git_dir: str, commit: str, tree: Path, places: Places) -> None:
    # A few objects can stand for billions of files, so the listing is bounded too.
    listing = _git(places, git_dir, "ls-tree", "-r", "-z", "--long", commit, most=MAX_FILES * 400)
    budget, files = Budget(), []
    for line in listing.split(b"\0")[:-1]:
        facts, _, path = os.fsdecode(line).partition("\t")
        mode, kind, identity, size = facts.split()
        if not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise UserError(f"The repository holds the unsafe path {one_line(path)}. Do not install it.")
        if kind == "blob":  # Submodules are left out.
            budget.spend(path, 1, int(size))
            files.append((tree / path, mode, identity, int(size)))
    asked = "".join(f"{identity}\n" for _, _, identity, _ in files).encode()
    contents = _git(places, git_dir, "cat-file", "--batch", given=asked)
    position, links = 0, []
    for file, mode, _, length in files:
        start = contents.index(b"\n", position) + 1
        position = start + length + 1
        file.parent.mkdir(parents=True, exist_ok=True)
        # A link is first written as a file, so that nothing can be written through it.
        with file.open("xb") as stream:
            stream.write(contents[start : position - 1])
        file.chmod(0o700 if mode == "100755" else 0o600)
        links += [file] if mode == "120000" else []
    for link in links:
        destination = link.read_bytes().partition(b"\0")[0]
        link.unlink()
        link.symlink_to(os.fsdecode(destination))


def _git(places: Places, *arguments: str, given: bytes = b"", most: int = 2 * MAX_BYTES) -> bytes:
    """Runs git with the user's own configuration, for proxies and logins, and with no repository's."""
    environ = programs.environment(places)
    git = programs.find("git", environ)
    if not git:
        raise UserError("Installing from a URL needs git. Install it, or download the extension and give its path.")
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"):
        environ.pop(name, None)
    environ |= {"GIT_ALLOW_PROTOCOL": "https:http:ssh:file", "GIT_NO_LAZY_FETCH": "1"}
    command = [git, *(word for setting in _GIT_SETTINGS for word in ("-c", setting)), *arguments]
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        stdin.write(given)
        stdin.seek(0)
        deadline = time.monotonic() + GIT_SECONDS
        child = subprocess.Popen(
            command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=programs.NEUTRAL_FOLDER, env=environ
        )
        try:
            while True:
                ended = child.poll() is not None
                if os.fstat(stdout.fileno()).st_size > most or time.monotonic() > deadline:
                    raise UserError(
                        "The repository is too large or too slow. Download the extension and give its path."
                    )
                if ended:
                    break
                time.sleep(0.01)
        finally:
            child.kill()
            child.wait()
        stdout.seek(0)
        stderr.seek(0)
        if child.returncode:
            said = one_line(stderr.read(4000).decode(errors="replace"), 500)
            raise UserError(f"git failed. Check the URL, the branch or tag, and your access. It said: {said}")
        return stdout.read()
