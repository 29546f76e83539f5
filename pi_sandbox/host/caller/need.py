"""One permission that an act needs."""

import os
from typing import NamedTuple

from pi_core.text import one_line
from pi_sandbox.kernel.paths import within
from pi_sandbox.places import Places
from pi_sandbox.trust.permissions import Refused


class Need(NamedTuple):
    permission: str
    # The act, to stand before "needs the permission".
    what: str
    # Its effect outlasts the act, so it cannot be allowed just once.
    lasting: bool = False
    # In a registration, the kind and name of the part that is left out without it.
    part: tuple[str, str] | None = None

    def refusal(self) -> Refused:
        return Refused(self.permission, self.what)


def read_need(path: str, places: Places, act: str = "reading") -> Need:
    return Need(f"read:{as_granted(path, places)}", f"{act} {one_line(path, 500)}", lasting=True)


def write_grant(path: str, places: Places, *, is_folder: bool = False) -> str:
    """Only what exists can be granted, so a new file needs its folder, unless that is the whole home."""
    # Git's own data is written by whoever may write the work tree.
    path = path.partition("/.git/")[0] if within(path, places.project) else path
    folder = os.path.dirname(path)
    is_itself = is_folder or os.path.lexists(path) or within(places.home, folder)
    return f"write:{as_granted(path if is_itself else folder, places)}"


def as_granted(path: str, places: Places) -> str:
    """As a person would write it in a grant."""
    if within(path, places.project):
        relative = os.path.relpath(path, places.project)
        return path if relative.startswith("~") else relative
    return os.path.normpath(f"~/{os.path.relpath(path, places.home)}") if within(path, places.home) else path
