"""The one table of what no jail may read, and what none may write. Tools, grants and allowances all go by it."""

import os
import sys
from collections.abc import Iterable, Mapping

from pi_sandbox.access.repository import UserGit
from pi_sandbox.access.secrets import credential_stores
from pi_sandbox.access.system_paths import installation
from pi_sandbox.kernel.paths import overlap, resolve_folder, within
from pi_sandbox.places import Places


class Protected:
    """Each path stands for all beneath it, need not exist, and comes with its reason."""

    def __init__(self, places: Places, environ: Mapping[str, str], loaded: Iterable[str] = ()) -> None:
        """`loaded` is where the policy and the extensions and resources that take effect unasked are."""
        self._places = places
        self.git = UserGit.find(places, environ)
        self.unreadable = dict.fromkeys(map(str, credential_stores(places)), "it holds credentials or our own state")
        rows = {
            "it belongs to the kernel": ["/proc", "/sys"],
            "it is the agent's own folder": [str(places.agent_dir), f"{places.home}/.pi"],
            "it is part of pi-sandbox's own installation": _installation(places),
            "pi-sandbox loads it without asking": [*loaded, "/etc/pi-sandbox", environ.get("PI_SANDBOX_POLICY", "")],
            "your own git runs or obeys it": self.git.obeyed,
            "the gate runs it to read git's settings": [self.git.program],
        }
        self.unwritable = self.unreadable | {
            name: reason
            for reason, paths in rows.items()
            for path in map(os.path.abspath, filter(None, paths))
            for name in (resolve_folder(path), os.path.realpath(path))
            if name != os.devnull
        }

    def why_unreadable(self, path: str) -> str | None:
        """For a resolved path."""
        return _holder(path, self.unreadable)

    def why_not_a_root(self, path: str) -> str | None:
        """Why no jail may be given this resolved path to write. Protected code may lie inside it, but no secret."""
        if within(self._places.home, path):
            return "it covers your home folder"
        if inside := _holder(path, self.unwritable):
            return inside
        covered = next((store for store in (*self.unreadable, "/dev/null") if within(store, path)), None)
        return covered and f"it covers {covered}, which no jail may write"

    def inside(self, roots: Iterable[str]) -> dict[str, str]:
        roots = list(roots)
        return {path: reason for path, reason in self.unwritable.items() if any(overlap(path, r) for r in roots)}


def _holder(path: str, table: dict[str, str]) -> str | None:
    return next((f"{other} is protected: {reason}" for other, reason in table.items() if within(path, other)), None)


def _installation(places: Places) -> list[str]:
    """Whoever writes these owns the next run."""
    libraries = [entry for entry in sys.path if os.path.basename(entry) in ("site-packages", "dist-packages")]
    # PYTHONPYCACHEPREFIX moves the bytecode that we import.
    paths = [*installation(), *libraries, sys.executable, sys.pycache_prefix or ""]
    for prefix in map(os.path.realpath, (sys.prefix, sys.base_prefix)):
        # The project may be the virtualenv itself, or lie in /usr/src.
        parts = ("bin", "pyvenv.cfg", "share/pi-sandbox") if within(places.project, prefix) else ("",)
        paths += [os.path.join(prefix, part) for part in parts]
    return paths
