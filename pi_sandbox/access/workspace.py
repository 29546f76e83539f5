"""Which paths the agent's own tools may read and write in a project. Decides only; `rules` enforces."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

import pi_core
from pi_sandbox.access import repository
from pi_sandbox.access.secrets import credential_stores
from pi_sandbox.kernel.paths import links_in, overlap, resolve_folder, within, within_any
from pi_sandbox.places import Places

_SHARED_TEMP = ("/tmp", "/var/tmp", "/dev/shm")


class Workspace(Struct, kw_only=True):
    read_only: bool
    writable: list[str] = []
    # All else can be read.
    hidden: list[str]
    # Readable although they lie in a hidden folder.
    readable: list[str]
    # Never written, with all beneath them, although they lie in a writable folder. Some do not exist.
    protected: list[str] = []
    # The git directories in writable folders. They are written, but stay where they are.
    git_dirs: list[str] = []
    # Those of `protected` that are our own code.
    installation: list[str] = []
    # What the user should know.
    notices: list[str] = []

    def pinned(self) -> list[str]:
        """The folders that lead from a git directory down to a protected path."""
        folders = set(self.git_dirs)
        for path in self.protected:
            while (path := os.path.dirname(path)) not in folders and within_any(path, self.git_dirs):
                folders.add(path)
        return sorted(folders)


def _our_code() -> list[str]:
    """Whoever writes these, or our interpreter, owns the next run."""
    packages = [Path(pi_core.__file__).parent, Path(__file__).parents[1]]
    libraries = [entry for entry in sys.path if os.path.basename(entry) in ("site-packages", "dist-packages")]
    # PYTHONPYCACHEPREFIX moves the bytecode that we import.
    return [os.path.realpath(path) for path in (*packages, *libraries, sys.pycache_prefix) if path]


def why_unwritable(path: str, places: Places, stores: Sequence[str]) -> str | None:
    """Why no tool may write this resolved path, whoever asks."""
    if within(places.home, path):
        return "it holds your home folder"
    for agent_dir in (places.agent_dir, places.home / ".pi"):
        if overlap(path, agent_dir):
            return f"it overlaps the agent's own folder, {agent_dir}"
    for store in stores:
        if overlap(path, store):
            return f"it overlaps {store}, where credentials are kept"
    return None


def plan_workspace(
    places: Places,
    environ: Mapping[str, str],
    *,
    read_only: bool,
    extra_read: Sequence[str] = (),
    extra_write: Sequence[str] = (),
    extra_obeyed: Sequence[str] = (),
) -> Workspace:
    """The caller adds the private cache and temp folders to `writable`."""
    project = str(places.project)
    stores = [str(store) for store in credential_stores(places)]
    workspace = Workspace(read_only=read_only, hidden=stores, readable=[str(places.code), *extra_read])
    if read_only:
        return workspace
    top = repository.top_of(project)
    obeyed, git_dirs = obeyed_paths(project, top, str(places.home), environ, extra_write)
    obeyed += extra_obeyed
    code = _our_code()
    # The parts count when the project itself is the virtualenv.
    parts = ("", "bin", "pyvenv.cfg", "share/pi-sandbox")
    ours = [*code, os.path.realpath(sys.base_prefix), *(os.path.realpath(f"{sys.prefix}/{part}") for part in parts)]

    def refusal(root: str) -> str | None:
        holder = next((path for path in (*obeyed, *code) if within(root, path)), None)
        return why_unwritable(root, places, stores) or (holder and f"programs outside the sandbox obey {holder}")

    writable, notices = workspace.writable, workspace.notices
    if reason := refusal(project):
        notices.append(f"Tools cannot write in {project}, because {reason}. Start in another folder to let them.")
        roots = list(extra_write)
    else:
        roots = [project, *extra_write, *_own_git_dirs(project, top, extra_write, notices)]
        if os.geteuid() == 0 and os.stat(project).st_uid != 0:
            notices.append(f"Tools have none of root's privileges, and {project} is another user's. Run as that user.")
    for root in dict.fromkeys(roots):
        if reason := refusal(root):
            notices.append(f"Tools cannot write in {root}, because {reason}.")
        else:
            writable.append(root)
    # A writable folder opens all beneath it.
    closed = ours if project in writable else [*ours, project]
    for temp in dict.fromkeys(map(os.path.realpath, (environ.get("TMPDIR") or "/tmp", *_SHARED_TEMP))):
        overlaps = any(within(path, temp) for path in closed) or (project in closed and within(temp, project))
        if os.path.isdir(temp) and temp not in writable and not overlaps and not refusal(temp):
            writable.append(temp)

    _protect(workspace, {*obeyed, *ours}, git_dirs)
    workspace.installation = [path for path in workspace.protected if path in ours]
    return workspace


def _protect(workspace: Workspace, never_written: set[str], git_dirs: list[str]) -> None:
    """Lists the outermost of these paths that lie in a writable folder, and the git directories left open."""
    writable, protected = workspace.writable, workspace.protected
    # In this order, only the last one listed can hold the next.
    for path in sorted(never_written.difference(writable), key=lambda path: path.split("/")):
        if within_any(path, writable) and not within_any(path, protected[-1:]):
            protected.append(path)
    workspace.git_dirs = [
        folder for folder in sorted(set(git_dirs)) if within_any(folder, writable) and not within_any(folder, protected)
    ]


def _own_git_dirs(project: str, top: str | None, allowed: Sequence[str], notices: list[str]) -> list[str]:
    """The git directories outside the project that a commit in it writes."""
    folders = repository.git_dirs(top) if top else []
    outside = [folder for folder in folders if not within_any(folder, (project, *allowed))]
    if not top or not outside or repository.points_back(top, folders):
        return outside
    notices.append(
        f"{outside[-1]} does not name this project as its own, so tools cannot commit to it. "
        "If you know that it is this project's repository, add it with `pi-sandbox allow write`."
    )
    return []


def obeyed_paths(
    project: str, top: str | None, home: str, environ: Mapping[str, str], extra: Sequence[str]
) -> tuple[list[str], list[str]]:
    """What the user's own programs obey unseen, and the git directories."""
    markers = {f"{folder}/{name}" for folder in (project, *extra) for name in (".git", ".pi")}
    markers.update(repository.nested(project), [os.path.join(top, ".git")] if top else [])
    user_configs = [f"{home}/.gitconfig", f"{environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git/config"]
    # With a HEAD in it, git takes the project folder itself for a git directory once .git is damaged.
    obeyed, git_dirs = [f"{project}/HEAD", *user_configs], []
    for marker in markers:
        if not marker.endswith("/.git") or os.path.islink(marker) or not os.path.isdir(marker):
            obeyed.append(marker)
        if marker.endswith("/.git") and (folders := repository.git_dirs(os.path.dirname(marker))):
            control = [path for folder in folders for path in repository.control_files(folder)]
            configs = [f"{folder}/{name}" for folder in folders for name in ("config", "config.worktree")]
            obeyed += control + repository.named_by_config(os.path.dirname(marker), configs + user_configs, home)
            git_dirs += folders
    # A hook or an extension is often a link to a file elsewhere in the project.
    links, names = links_in(set(obeyed)), list(map(resolve_folder, set(obeyed)))
    targets = [os.path.realpath(path) for path in (*names, *links) if os.path.islink(path) and path[-5:] != "/.git"]
    pointers = [real for marker in markers if os.path.isfile(real := os.path.realpath(marker))]
    return [*names, *targets, *pointers], git_dirs
