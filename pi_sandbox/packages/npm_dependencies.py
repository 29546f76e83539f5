"""Adds a package's dependencies. npm fetches those in a registry; folders and repositories are copied here."""

import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.kernel.paths import within
from pi_sandbox.packages import git, npm, sources
from pi_sandbox.packages.snapshot import Budget, Snapshot
from pi_sandbox.places import Places

_MAX_COPIED = 32
_PATH = r"(?:file:|link:|(?=[./]))([^\0]*)"
_SHORTHANDS = {"github:": "github.com", "gitlab:": "gitlab.com", "bitbucket:": "bitbucket.org", None: "github.com"}


def add(package: Path, stage: Path, places: Places, progress: Callable[[str], None]) -> None:
    budget, copied = Budget(), 0
    # Each with the folder that its paths start from, and the tree that they must stay in.
    pending = [(package, package, package)]
    while pending:
        folder, origin, tree = pending.pop(0)
        needs = npm.missing_dependencies(folder)
        for key, name, spec in [(key, *item) for key, listed in needs.items() for item in listed.items()]:
            path, url = re.fullmatch(_PATH, spec), repository(spec)
            if not (path or url):
                continue
            del needs[key][name]
            if os.path.lexists(target := package / "node_modules" / name):
                continue
            if (copied := copied + 1) > _MAX_COPIED:
                raise UserError(f"It has more than {_MAX_COPIED} git and path dependencies. Tell its author.")
            if path:
                source = _folder(origin / path[1], tree, spec)
            else:
                progress(f"Fetching {one_line(url)}, without your logins")
                source = _cloned(url, stage, places)
            Snapshot(str(source), budget).write(target)
            pending.append((target, source, tree if path else source))
        if any(needs.values()):
            npm.add_dependencies(folder, needs, Path(tempfile.mkdtemp(dir=stage)), places)


def repository(spec: str) -> str:
    """The URL of a git dependency, or nothing. One written for SSH is tried over HTTPS."""
    if short := re.fullmatch(r"(github:|gitlab:|bitbucket:)?(\w[\w.-]*/[\w.-]+(?:#.*)?)", spec):
        return f"https://{_SHORTHANDS[short[1]]}/{short[2]}"
    if ssh := re.fullmatch(r"(?:git\+ssh|git)://(?:\w+@)?([\w.-]+)[:/](.+)", spec):
        return f"https://{ssh[1]}/{ssh[2]}"
    return spec.removeprefix("git+") if re.match(r"git\+https?://|https?://[^#]+\.git(#|$)", spec) else ""


def _folder(path: Path, tree: Path, spec: str) -> Path:
    real = os.path.realpath(path)
    if not (within(real, os.path.realpath(tree)) and os.path.isdir(real)):
        raise UserError(f"It depends on {one_line(spec)}, which is no folder inside it. Tell its author.")
    return Path(real)


def _cloned(url: str, stage: Path, places: Places) -> Path:
    work = Path(tempfile.mkdtemp(dir=stage)).resolve()
    git.clone(sources.normalize(url), work / "repository", work / "tree", git.as_stranger(places))
    return work / "tree"
