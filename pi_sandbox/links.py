"""Links that a project's author or a jailed process may have made. The user agreed to a name, not to where it leads."""

import os
from collections.abc import Iterable
from pathlib import Path

from pi_sandbox.gate.looking import follow
from pi_sandbox.kernel.paths import within
from pi_sandbox.places import Places

SHARED_TEMP = ("/tmp", "/var/tmp", "/dev/shm")


def jail_folder(path: str, places: Places, also: Iterable[str] = ()) -> str | None:
    """The outermost folder above a resolved path that a jail can write: a project, a temp folder or one of `also`."""
    named = {*also, *map(os.path.realpath, (*SHARED_TEMP, os.environ.get("TMPDIR") or "/tmp"))}
    for folder in reversed(Path(path).parents):
        is_work_tree = within(places.project, folder) and os.path.lexists(folder / ".git")
        if not within(places.home, folder) and (str(folder) in named or is_work_tree or places.is_any_project(folder)):
            return str(folder)
    return None


def first_jail_folder(path: str, places: Places) -> str | None:
    """The first such folder that has a say in what is at this absolute path. Raises OSError."""
    real, links = follow(path)
    return next(filter(None, (jail_folder(step, places) for step in (*links, real))), None)


def folder_left_by_link(path: str, places: Places, also: Iterable[str] = ()) -> str | None:
    """Such a folder, if a link in it takes this absolute path out of it."""
    try:
        real, links = follow(path)
    except OSError:
        return os.path.dirname(path) if os.path.realpath(path) != path else None
    folders = filter(None, (jail_folder(link, places, also) for link in links))
    return next((folder for folder in folders if not within(real, folder)), None)
