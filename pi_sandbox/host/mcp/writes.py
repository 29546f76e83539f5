"""Asks before an MCP server writes.

In a folder that it was given, the gate holds the call while the user answers. Anywhere else the kernel has refused
by the time that we hear of it, so a yes takes a new start of the server.
"""

from collections.abc import Callable

from pi_core.text import one_line
from pi_sandbox.host.caller.grants import Grants
from pi_sandbox.host.caller.need import Need, write_grant
from pi_sandbox.host.gate_owner import GateOwner
from pi_sandbox.places import Places
from pi_sandbox.trust.permissions import Refused
from pi_sandbox.wire.gate import Question, Refusal

_MAX_REFUSED = 3


class ServerWrites:
    """The owner of a server's gate. What is not about a grant to write goes to the usual owner."""

    def __init__(
        self, usual: GateOwner, grants: Grants, places: Places, refuse: Callable[[str, Refused], object]
    ) -> None:
        self.records_between_runs = usual.records_between_runs
        self._usual, self._grants, self._places, self._refuse = usual, grants, places, refuse
        self._refused: list[str] = []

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

    @property
    def has_refusals(self) -> bool:
        return bool(self._refused)

    async def ask_about_refusals(self) -> bool:
        """Whether the user has allowed any of the writes that were refused since the last time."""
        paths, self._refused = self._refused, []
        held = self._grants.held
        for path in paths:
            await self._allows(Need(write_grant(path, self._places), f"writing {one_line(path, 500)}", lasting=True))
        return self._grants.held != held

    async def _allows(self, need: Need) -> bool:
        if not (allowed := await self._grants.allows(need)):
            self._refuse("write", need.refusal())
        return allowed
