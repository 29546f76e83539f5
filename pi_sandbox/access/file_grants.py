"""Turns `read:` and `write:` grants into Landlock rules that leave credentials and trusted code out."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from pi_core.errors import UserError
from pi_sandbox.access import repository
from pi_sandbox.access.secrets import credential_stores
from pi_sandbox.access.system_paths import installation
from pi_sandbox.access.workspace import obeyed_paths
from pi_sandbox.kernel.paths import READ, WRITE, Rule, grant_resolved, within
from pi_sandbox.places import Places
from pi_sandbox.trust.plan import Plan

# Other processes' command lines, the terminal, raw disks.
_KERNEL = ("/proc", "/sys", "/dev")
# The user's own programs obey what is in these, unseen.
_OBEYED = (".git", ".pi")


def granted_rules(plan: Plan, places: Places, other_code: Iterable[Path]) -> list[Rule]:
    reads, writes = plan.permissions.values("read"), plan.permissions.values("write")
    hidden = hidden_paths(places)
    rules: list[Rule] = []
    for text in reads:
        rules += grant_resolved(_resolve(f"read:{text}", places, hidden), READ, hidden)
    for text in writes:
        path = _resolve(f"write:{text}", places, hidden)
        protected = _never_written(path, places, [plan.path, plan.code, *other_code])
        _check_write(f"write:{text}", path, hidden, protected)
        _create(f"write:{text}", path)
        rules += grant_resolved(path, READ) + grant_resolved(path, WRITE, protected)
    return rules


def check_grant(permission: str, places: Places, code: Iterable[Path] = ()) -> None:
    """Raises UserError for a path that no extension can be given. `code` is where the extensions are."""
    if permission.startswith(("read:", "write:")):
        hidden = hidden_paths(places)
        path = _resolve(permission, places, hidden)
        if permission.startswith("write:"):
            _check_write(permission, path, hidden, _never_written(path, places, list(code)))


def hidden_paths(places: Places) -> list[str]:
    return [*map(str, credential_stores(places)), *_KERNEL]


def _resolve(permission: str, places: Places, hidden: list[str]) -> str:
    text = permission.partition(":")[2]
    if text == "~" or text.startswith("~/"):
        text = f"{places.home}{text[1:]}"
    named = os.path.normpath(os.path.join(places.project, text))
    path = os.path.realpath(named)
    # The project's author chooses where its symlinks lead; the user agreed only to the name.
    if within(named, places.project) and not within(path, places.project):
        raise UserError(
            f"{permission} leads out of the project, through a symlink, to {path}. Grant that path if you mean it."
        )
    if store := next((store for store in hidden if within(path, store)), None):
        raise UserError(f"{permission} cannot be granted: no extension may use {store}. Remove that permission.")
    return path


def _never_written(path: str, places: Places, code: list[Path]) -> list[str]:
    """What the agent's own tools may not write, the whole of each git directory, and all extensions' code."""
    project = str(places.project)
    repositories = {os.path.dirname(marker) for marker in repository.nested(path)}
    obeyed, git_dirs = obeyed_paths(project, repository.top_of(project), str(places.home), os.environ, [*repositories])
    ours = [*installation(), sys.prefix, sys.executable, str(places.agent_dir), "/etc/pi-sandbox", "/etc/gitconfig"]
    ours += filter(None, [os.environ.get("PI_SANDBOX_POLICY"), sys.pycache_prefix])
    named = [os.path.abspath(entry) for entry in (*obeyed, *git_dirs, *ours, *map(str, code))]
    return [*named, *map(os.path.realpath, named)]


def _check_write(permission: str, path: str, hidden: list[str], protected: list[str]) -> None:
    if store := next((store for store in hidden if within(store, path)), None):
        raise UserError(f"{permission} cannot be granted: it covers {store}. Grant a narrower path.")
    inside = next((other for other in protected if within(path, other)), None)
    if inside := inside or next((name for name in _OBEYED if name in path.split("/")), None):
        raise UserError(
            f"{permission} cannot be granted: {inside} holds code or settings that run outside the extension's jail. "
            "Grant another path, or use ctx.data_dir."
        )


def _create(permission: str, path: str) -> None:
    """Landlock can grant only what exists. A name with a suffix and no final / becomes a file, any other a folder."""
    if os.path.lexists(path):
        return
    try:
        if os.path.splitext(path)[1] and not permission.endswith("/"):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            open(path, "x").close()
        else:
            os.makedirs(path)
    except OSError as error:
        raise UserError(f"{permission}: cannot create {path}: {error.strerror}. Create it, or grant another.") from None
