"""The permissions that one extension holds now. Every need of its is decided here."""

import asyncio
from functools import cached_property
from typing import TYPE_CHECKING

from pi_core.text import one_line
from pi_core.ui import Ui
from pi_sandbox.host.caller.clock import Clock
from pi_sandbox.host.caller.need import Need
from pi_sandbox.host.services import Services
from pi_sandbox.trust.plan import Plan

if TYPE_CHECKING:
    from pi_sandbox.host.caller.questions import Questions

# After so many refusals in a row it is not asked about again in this run, so that it cannot wear the person down.
MAX_REFUSALS_IN_A_ROW = 5
_MAX_LISTED = 64


class Grants:
    def __init__(self, plan: Plan, services: Services, ui: Ui, clock: Clock, answers: dict[str, bool]) -> None:
        """`answers` are those given in this run. They outlast a reload."""
        self._plan, self._services, self._ui, self._clock, self._answers = plan, services, ui, clock, answers
        allowed = [permission for permission, yes in answers.items() if yes]
        self.held = plan.permissions.plus(*allowed) if allowed else plan.permissions
        self._lacking: set[str] = set()
        # Files that it could not read and that nobody has decided about. They may hold a guard's rules.
        self._unread: dict[str, Need] = {}
        self._one_at_a_time = asyncio.Lock()
        self._refusals = 0
        self._new_files: set[object] = set()

    @property
    def files(self) -> object:
        """Changes whenever a running worker's jail or settings fall short of the grants."""
        held = [text for text in self.held if text.startswith(("read:", "write:", "setting:"))]
        return held, self.declined_settings, len(self._new_files)

    @property
    def declined(self) -> list[str]:
        """What the person has said no to, in this run or an earlier one."""
        return [*self._plan.refused, *(permission for permission, yes in self._answers.items() if not yes)]

    @property
    def declined_settings(self) -> list[str]:
        return [text.removeprefix("setting:") for text in self.declined if text.startswith("setting:")]

    def note_new_file(self, identity: object) -> bool:
        """A granted name now leads to another file. False when a new jail has been tried, or too many have."""
        is_new = identity not in self._new_files and len(self._new_files) < _MAX_LISTED
        if is_new:
            self._new_files.add(identity)
        return is_new

    @property
    def lacking(self) -> list[str]:
        """What it has been refused and still does not hold."""
        return sorted(permission for permission in self._lacking if permission not in self.held)

    @property
    def has_missed_a_read(self) -> bool:
        return bool(self._unread)

    @property
    def unread(self) -> list[Need]:
        return [need for need in self._unread.values() if self._is_open(need)]

    def note_unread(self, need: Need) -> None:
        if len(self.unread) < _MAX_LISTED:
            self._unread[need.permission] = need

    def note_refusal(self, permission: str) -> None:
        if len(self._lacking) < _MAX_LISTED:
            self._lacking.add(permission)

    def attributed(self, words: str) -> str:
        """Its words as the model may read them: without `steer`, too short to carry many orders."""
        return f"Extension {self._plan.name}: {words if 'steer' in self.held else one_line(words, 200)}"

    def would_ask(self, need: Need) -> bool:
        """A manifest says all that its extension needs, so only one without is asked about."""
        return self._plan.asks and self._can_ask(need)

    async def allows(self, need: Need) -> bool:
        return need.permission in self.held or (self._plan.asks and await self.ask(need))

    async def require(self, need: Need) -> None:
        """Raises Refused."""
        if not await self.allows(need):
            raise need.refusal()

    async def ask(self, need: Need) -> bool:
        """Put it to the person, if there is one and the answer is not known."""
        if self._can_ask(need):
            with self._clock.paused():
                async with self._one_at_a_time:
                    if self._can_ask(need):
                        return await self._put(need)
        return need.permission in self.held

    async def wait_for_answers(self) -> None:
        """Until the questions that are open now have been answered."""
        async with self._one_at_a_time:
            pass

    async def _put(self, need: Need) -> bool:
        answer = await self._questions.ask(need, self.held, may_hold_rules=need.permission in self._unread)
        allowed = answer is not None and answer.scope != "never"
        self._refusals = 0 if allowed else self._refusals + 1
        if answer and answer.scope != "once":
            self._answers[answer.permission] = allowed
            if allowed:
                self.held = self.held.plus(answer.permission)
        return allowed

    def _is_open(self, need: Need) -> bool:
        permission = need.permission
        return not (permission in self.held or permission in self._answers or permission in list(self._plan.refused))

    def _can_ask(self, need: Need) -> bool:
        is_heard = self._ui.has_ui and self._refusals < MAX_REFUSALS_IN_A_ROW
        return is_heard and self._is_open(need) and not self._questions.why_not(need.permission)

    @cached_property
    def _questions(self) -> "Questions":
        from pi_sandbox.host.caller.questions import Questions

        return Questions(self._plan, self._services, self._ui)
