"""Downloads npm packages with the user's own npm, which writes only in a staging folder and starts no process."""

import json
import os
import re
import tarfile
from pathlib import Path
from typing import Any

from msgspec import Struct

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.kernel.support import unavailable
from pi_sandbox.launcher import oneshot
from pi_sandbox.packages import programs
from pi_sandbox.packages.jail import installer_job
from pi_sandbox.packages.layout import package_json
from pi_sandbox.packages.snapshot import MAX_DEPTH, Budget
from pi_sandbox.packages.sources import NPM_NAME
from pi_sandbox.places import Places

SECONDS = 900
_GUARD = Path(__file__).with_name("no_processes.cjs")
# The worker supplies these, and would not load a package's own copy.
_SUPPLIED = r"@(earendil-works|mariozechner)/pi-(ai|agent-core|coding-agent|tui)|(@sinclair/)?typebox"
_QUIET = ("--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error", "--logs-max=0")
# Whatever the user's .npmrc says. Packages ask for the newest Node, though most run on an older one.
_INSTALL = ("--legacy-peer-deps", "--no-bin-links", "--no-install-links", "--no-global", "--no-engine-strict")
# The lock file says where each package came from.
_LOCK = ("--package-lock", "--lockfile-version=3")


class _Needs(Struct, rename="camel"):
    dependencies: dict[str, str] = {}
    optional_dependencies: dict[str, str] = {}


def download(spec: str, stage: Path, target: Path, places: Places) -> None:
    """Unpacks `NAME[@VERSION]` as the folder `target`, without its dependencies."""
    work = stage / "npm-pack"
    work.mkdir()
    _run(work, places, f"download {spec}. Check its name and version", "pack", f"--pack-destination={work}", "--", spec)
    try:
        _unpack(next(work.glob("*.tgz")), target)
    except (tarfile.TarError, EOFError, StopIteration) as error:
        raise UserError(f"{spec} is not a package that can be unpacked ({error}). Try another version.") from None


def missing_dependencies(package: Path) -> dict[str, dict[str, str]]:
    """The dependency keys of its package.json, without what it carries itself or the worker supplies."""
    document = package_json(str(package))
    needs = document.json(_Needs)
    missing: dict[str, dict[str, str]] = {}
    for key, listed in (("dependencies", needs.dependencies), ("optionalDependencies", needs.optional_dependencies)):
        for name, versions in listed.items():
            if not re.fullmatch(NPM_NAME, name):
                raise document.error(f"{name!r} is not a package's name. Correct it.", key, name)
            if not (re.fullmatch(_SUPPLIED, name) or os.path.lexists(package / "node_modules" / name)):
                missing.setdefault(key, {})[name] = versions
    return missing


def add_dependencies(package: Path, needs: dict[str, dict[str, str]], stage: Path, places: Places) -> None:
    """npm works in a folder of its own, so it never reads the package's .npmrc, lock file or scripts."""
    work = stage / "npm-install"
    work.mkdir()
    (work / "package.json").write_text(json.dumps(needs))
    _run(work, places, f"install the dependencies of {package.name}", "install", *_LOCK, *_INSTALL)
    locked: dict[str, Any] = json.loads((work / "package-lock.json").read_bytes())["packages"]
    for path, entry in locked.items():
        if entry.get("link") or not entry.get("resolved", "https:").startswith(("https:", "http:")):
            origin = one_line(entry.get("resolved", path))
            raise UserError(f"{package.name} depends on {origin}, which is in no registry. Tell its author.")
    modules = work / "node_modules"
    for folder in [*modules.glob("[!@.]*"), *modules.glob("@*/*")]:
        target = package / folder.relative_to(work)
        if not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            folder.rename(target)


def _run(work: Path, places: Places, purpose: str, command: str, *arguments: str) -> None:
    environ = programs.node_environment(places)
    if not (npm := programs.find("npm", environ)):
        raise UserError("npm is not on PATH. It comes with Node; install it and try again.")
    if reason := unavailable():
        raise UserError(f"npm cannot be confined here: {reason}.")
    environ |= {"TMPDIR": str(work), "NODE_OPTIONS": f"--require {json.dumps(str(_GUARD), ensure_ascii=False)}"}
    jailed = [npm, command, "--ignore-scripts", f"--prefix={work}", f"--cache={work}/cache", *_QUIET, *arguments]
    done = oneshot.run_blocking(installer_job(jailed, work, work, environ), SECONDS)
    if done.status is None:
        raise UserError(f"npm did not finish in {SECONDS} s. Check that your registry answers.")
    if done.status:
        lines = (re.sub(r"^npm (error|ERR!) ?", "", line) for line in done.stderr.decode(errors="replace").split("\n"))
        said = [one_line(line, 300) for line in lines if line.strip()][:4]
        raise UserError(f"Cannot {purpose}. npm said:\n  " + "\n  ".join(said))


def _unpack(archive: Path, target: Path) -> None:
    """As npm does: regular files only, and without the archive's top folder."""
    budget = Budget()
    target.mkdir(parents=True)
    with tarfile.open(archive, "r:gz") as tar:
        for member in tar:
            budget.spend(member.name, 1, member.size)
            parts = [part for part in member.name.split("/") if part not in ("", ".")][1:]
            if ".." in parts or len(parts) > MAX_DEPTH:
                raise UserError(f"The package holds the unsafe path {one_line(member.name)}. Do not install it.")
            if parts and member.isreg() and (content := tar.extractfile(member)):
                file = target.joinpath(*parts)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content.read())
                file.chmod(0o700 if member.mode & 0o100 else 0o600)
