"""Which paths an extension's `read:` and `write:` grants come to. The table of protected paths has the last word."""

import os
from collections.abc import Iterable
from pathlib import Path

from pi_core.errors import UserError
from pi_sandbox.access.protected import Protected
from pi_sandbox.access.secrets import is_grantable_by_name
from pi_sandbox.kernel.paths import READ, Rule, grant_resolved, within
from pi_sandbox.links import folder_left_by_link
from pi_sandbox.places import Places

# Other processes' command lines, the terminal, raw disks.
_KERNEL = ("/proc", "/sys", "/dev")


def read_rules(path: str, protected: Protected, rights: int = READ) -> list[Rule]:
    return grant_resolved(
        path, rights, [store for store in (*protected.unreadable, *_KERNEL) if not within(path, store)]
    )


def check_grant(permission: str, places: Places, code: Iterable[Path | str] = ()) -> None:
    """Raises UserError for a path that no extension can be given. `code` is where the extensions are."""
    if permission.startswith(("read:", "write:")):
        resolve(permission, places, Protected(places, os.environ, map(str, code)))


def why_unreadable(path: str, places: Places, protected: Protected | None = None) -> str | None:
    """Why no grant opens this real path."""
    if kernels := next((other for other in _KERNEL if within(path, other)), None):
        return f"{kernels} belongs to the kernel"
    if is_grantable_by_name(path, places):
        return None
    return (protected or Protected(places, os.environ)).why_unreadable(path)


def resolve(permission: str, places: Places, protected: Protected, writable: Iterable[str] = ()) -> str:
    """The real path that a grant is for. `writable` is what else its holder may write. Raises UserError."""
    kind, _, text = permission.partition(":")
    named = places.named(text)
    path = os.path.realpath(named)
    leaves_project = within(named, places.project) and not within(path, places.project)
    if left := "the project" if leaves_project else folder_left_by_link(named, places, writable):
        raise UserError(
            f"{permission} leads out of {left}, through a symlink, to {path}. Grant that path if you mean it."
        )
    reason = why_unreadable(path, places, protected)
    if kind == "write":
        reason = reason or protected.why_not_a_root(path)
        if "/.git/" in f"{path}/".casefold() or "/.pi/extensions/" in f"{path}/".casefold():
            reason = reason or "it holds code or settings that run outside the extension's jail"
    if reason:
        raise UserError(f"{permission} cannot be granted, because {reason}. Grant another path, or use ctx.data_dir.")
    return path


def create(permission: str, path: str) -> None:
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
