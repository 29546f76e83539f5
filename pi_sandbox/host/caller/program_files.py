"""Asks about the files that a program has not been granted: an MCP server, or one that an extension runs.

For a write in a folder that a server was given, the gate holds the call while the user answers. Otherwise the kernel
has refused by the time that we hear of it, so a yes takes a new start of the program.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence

from pi_core.text import one_line
from pi_sandbox.access.protected import Protected
from pi_sandbox.host.caller.grants import Grants
from pi_sandbox.host.caller.need import Need, read_need, write_grant
from pi_sandbox.host.gate_owner import GateOwner
from pi_sandbox.host.toolbox.reach import Reach
from pi_sandbox.kernel.paths import Rule, within
from pi_sandbox.places import Places
from pi_sandbox.trust.permissions import Refused
from pi_sandbox.wire.gate import Question, Refusal
from pi_sandbox.wire.requests import Command

_MAX_REFUSED = 3
_DENIED = re.compile("permission denied|eacces", re.IGNORECASE)
_SCANNED, _MAX_LINES = 4000, 10
_GIT_IN_SCRIPT = re.compile(r"(?:^|[;&|(\n]) ?git ")
GIT_NEED = Need("read:.", "running git in the project", lasting=True)


def runs_git(command: Command, places: Places) -> bool:
    """In the project."""
    script = command.args[-1] if command.program in ("sh", "bash") and command.args else ""
    is_git = command.program == "git" or bool(_GIT_IN_SCRIPT.search(script))
    return is_git and within(os.path.normpath(places.project / (command.cwd or "")), places.project)


class ProgramFiles:
    """The owner of a program's gate. What is not about a grant to write goes to the usual owner."""

    def __init__(
        self, usual: GateOwner, grants: Grants, places: Places, refuse: Callable[[str, Refused], object]
    ) -> None:
        self.records_between_runs = usual.records_between_runs
        self._usual, self._grants, self._places, self._refuse = usual, grants, places, refuse
        self._refused: list[str] = []
        # Those of the jail that the program last started in. None for one that is no program, or is not confined.
        self._rules: Sequence[Rule] | None = None

    @property
    def is_confined(self) -> bool:
        return self._rules is not None

    def note_start(self, rules: Sequence[Rule] | None) -> None:
        self._rules = rules

    async def question(self, question: Question) -> bool:
        if question.kind != "write":
            return await self._usual.question(question)
        return await self._allows(Need(f"write:{question.value}", "changing files there"))

    def holds(self, permission: str) -> bool:
        return self._usual.holds(permission)

    def refusal(self, refusal: Refusal) -> None:
        self._usual.refusal(refusal)
        if refusal.kind == "write" and refusal.value not in self._refused and len(self._refused) < _MAX_REFUSED:
            self._refused.append(refusal.value)

    async def ask_before(self, command: Command, arguments: Iterable[object]) -> None:
        """About what many programs take for missing when it is closed: a repository, or a file named in a tool call."""
        places = self._places
        if runs_git(command, places):
            await self._allows(GIT_NEED)
        named = (places.project / value for value in arguments if isinstance(value, str) and value.isprintable())
        for path in [os.path.realpath(path) for path in named if os.path.isfile(path)][:_MAX_REFUSED]:
            need = read_need(path, places, "giving a program")
            if self._grants.would_ask(need):
                await self._allows(need)

    async def ask_about_refusals(self, error: str, arguments: Iterable[object] = ()) -> bool:
        """Whether the user has allowed a write that was refused since the last time, or a read behind this error."""
        writes, self._refused = self._refused, []
        held, places = self._grants.held, self._places
        for path in writes:
            await self._allows(Need(write_grant(path, places), f"writing {one_line(path, 500)}", lasting=True))
        for path in () if writes else self._closed_in(error, arguments):
            await self._allows(read_need(path, places))
        return self._grants.held != held

    def _closed_in(self, error: str, arguments: Iterable[object]) -> list[str]:
        """Reads are not trapped. These are the paths that the error names, or else the call, and the jail lacks."""
        if self._rules is None or not (lines := list(filter(_DENIED.search, error[-_SCANNED:].splitlines()))):
            return []
        # Nothing in its own home is ever denied, so that needs no telling apart.
        reach = Reach(self._places, self._rules, (), (), "/dev/null", ())
        named = [f"denied: {value}" for value in arguments if isinstance(value, str) and value.isprintable()]

        def found(texts: list[str]) -> dict[str, None]:
            # One path a line, as the words of a name with spaces could be other files' names.
            return dict.fromkeys(filter(None, (next(reach.closed_in(text), "") for text in texts[:_MAX_LINES])))

        paths, protected = found(lines) or found(named), Protected(self._places, os.environ)
        return [path for path in paths if not protected.why_unreadable(path)][:_MAX_REFUSED]

    async def _allows(self, need: Need) -> bool:
        if not (allowed := await self._grants.allows(need)):
            self._refuse(need.permission.partition(":")[0], need.refusal())
        return allowed
