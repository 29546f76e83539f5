"""Fetches what `pi-sandbox install` names. Nothing of it runs, and nothing is kept before consent."""

import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.kernel.paths import absolute
from pi_sandbox.packages import discovery, git, npm, npm_dependencies, sources
from pi_sandbox.packages.snapshot import MAX_FILES, Budget, Snapshot
from pi_sandbox.places import Places

BUNDLED = Path(__file__).parents[1] / "bundled"
_TRIAL_SECONDS = 24 * 3600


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
        npm_dependencies.add(target, stage, places, progress)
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
        git.clone(source, stage / "repository", tree, git.as_user(places))
    return tree
