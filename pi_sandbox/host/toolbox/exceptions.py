"""The ways past the tool jail: the paths and commands saved for a project, and a command that the user confirms."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal

import msgspec

from pi_core.errors import UserError
from pi_core.files import read_json
from pi_core.tool import ToolError
from pi_core.ui import Ui
from pi_sandbox.access.protected import Protected
from pi_sandbox.kernel.paths import overlap
from pi_sandbox.places import Places
from pi_sandbox.trust.audit import Audit


class Allowances(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1] = 1
    read: list[str] = []
    write: list[str] = []
    command: list[str] = []


def allowances_file(places: Places) -> Path:
    return places.project_state / "allow.json"


def load(places: Places) -> Allowances:
    path = allowances_file(places)
    return read_json(path, Allowances) if os.path.lexists(path) else Allowances()


def check_path(kind: str, path: str, places: Places) -> None:
    """Raises UserError unless tools may be given this path to read, or to write."""
    try:
        is_plain = os.path.realpath(path) == path
    except ValueError:
        raise UserError(f"{path!a} cannot be a path in this locale. Remove it with `pi-sandbox allow`.") from None
    if not is_plain:
        # A tool may have put a link there since it was saved.
        reason: str | None = "it is not an absolute path free of links"
    elif kind == "write":
        reason = Protected(places, os.environ).why_not_a_root(path)
    elif any(overlap(path, own) for own in (places.agent_dir, places.home / ".pi", "/dev")):
        reason = "it overlaps the agent's own folder or the devices"
    else:
        reason = None
    if reason:
        raise UserError(f"Tools may not {kind} {path}, because {reason}. Name another path with `pi-sandbox allow`.")


class Exceptions:
    def __init__(
        self, places: Places, ui: Ui, audit: Audit, kinds: Collection[str], warn: Callable[[str], None]
    ) -> None:
        """`kinds` are the saved lists that apply. With none, the policy forbids every exception."""
        self._places, self._ui, self._audit, self._kinds, self._warn = places, ui, audit, kinds, warn

    @property
    def can_ask(self) -> bool:
        return bool(self._kinds) and self._ui.has_ui

    def saved(self, kind: str) -> list[str]:
        """What `pi-sandbox allow` saved, as far as it holds now."""
        usable: list[str] = []
        try:
            for value in getattr(load(self._places), kind) if kind in self._kinds else ():
                if kind != "command":
                    check_path(kind, value, self._places)
                usable.append(value)
        except UserError as error:
            self._warn(f"{error} Until then, not all that was saved with `pi-sandbox allow` applies.")
        return usable

    async def permit(self, command: str) -> None:
        """Raises ToolError unless the command may run outside the jail, and UserError if that cannot be audited."""
        from pi_sandbox.host.toolbox.messages import confirmation

        if not self._kinds:
            refusal = "the administrator's policy forbids it"
        elif command in self.saved("command"):
            return self._audit.record("exception", None, command, outcome="saved")
        elif not self._ui.has_ui:
            refusal = "there is no person to confirm it. The user can save it with `pi-sandbox allow command`"
        elif await self._ui.ask(None, confirmation(command, str(self._places.project))) is True:
            return self._audit.record("exception", None, command, outcome="confirmed")
        else:
            refusal = "the user declined"
        self._audit.record("exception", None, command, outcome="refused", reason=refusal)
        raise ToolError(f"The command was not run outside the sandbox: {refusal}.")
