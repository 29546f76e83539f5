"""Requests that register what the extension offers, or ask how things stand."""

from collections.abc import Awaitable, Callable, Iterable

from msgspec import Struct

from pi_core.agent.work import Work
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.caller.need import Need
from pi_sandbox.host.caller.roster import Roster
from pi_sandbox.host.caller.status import State
from pi_sandbox.wire import requests as r


class StateRequests(Struct, frozen=True, kw_only=True):
    caller: Caller
    roster: Roster
    work: Work
    activity: Callable[[], r.Activity]
    system_prompt: Callable[[], str]
    commands: Callable[[], object]
    until_idle: Callable[[], Awaitable[None]]

    def register(self, request: r.Register, needs: Callable[[], Iterable[Need]]) -> Awaitable[None] | None:
        registrations = self.caller.registrations
        registrations.offer(request, needs)
        if self.caller.status.state is not State.RUNNING:
            return None
        # Its guards take effect now, whatever the person has yet to say about its tools.
        has_questions = registrations.has_questions
        registrations.adopt(quietly=has_questions)
        return self._register_the_rest() if has_questions else None

    async def _register_the_rest(self) -> None:
        await self.caller.registrations.ask_for_needs()
        self.caller.registrations.adopt()

    def get_flag(self, request: r.GetFlag) -> bool | str | None:
        flag = self.caller.registrations.flags.get(request.name)
        return self.roster.flags.get(flag.name, flag.default) if flag else None

    async def get_activity(self, request: r.GetActivity) -> r.Activity:
        await self.work.let_messages_in()
        return self.activity()

    def get_system_prompt(self, request: r.GetSystemPrompt) -> str:
        return self.system_prompt()

    def get_commands(self, request: r.GetCommands) -> object:
        return self.commands()

    async def wait_for_idle(self, request: r.WaitForIdle) -> None:
        await self.until_idle()
