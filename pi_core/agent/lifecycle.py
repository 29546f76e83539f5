"""Starting, replacing and ending the agent's session.

A change first asks the extensions, then stops the run, then prepares all that can fail. Only then does it
commit, and from there it runs to its end even if the command that asked for it is cancelled.
"""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

import anyio

from pi_core.abort import Signal
from pi_core.agent.bus import EventBus
from pi_core.agent.conversation import Conversation
from pi_core.agent.project import Project
from pi_core.agent.stages import Stages
from pi_core.agent.state import RunState, SessionState
from pi_core.agent.summaries import Summaries
from pi_core.agent.work import Work
from pi_core.errors import UserError
from pi_core.events import (
    Event,
    SessionBeforeForkEvent,
    SessionBeforeSwitchEvent,
    SessionShutdownEvent,
    SessionStartEvent,
)
from pi_core.messages import text_of
from pi_core.sessions.session import Session
from pi_core.settings import load_settings
from pi_core.text import one_line

# How long quitting waits for a change that is under way.
_QUIT_GRACE_SECONDS = 1


class Lifecycle:
    def __init__(
        self,
        stages: Stages,
        session_state: SessionState,
        run_state: RunState,
        conversation: Conversation,
        project: Project,
        summaries: Summaries,
        bus: EventBus,
        work: Work,
    ) -> None:
        self._stages, self._session_state, self._run_state = stages, session_state, run_state
        self._conversation, self._project, self._summaries = conversation, project, summaries
        self._bus, self._work = bus, work
        self._commit_scope: anyio.CancelScope | None = None

    async def start(self) -> None:
        async with self._session_state.changing(), self._run_state.stopped():
            with self._commit(shield=False):
                await self._stages.load()
                await self._stages.begin(SessionStartEvent("startup"))

    async def shutdown(self) -> None:
        if not self._session_state.quit.aborted:
            self._session_state.quit.abort()
            self._run_state.abort_run()
            self._work.abort()
            if self._commit_scope:
                self._commit_scope.deadline = anyio.current_time() + _QUIT_GRACE_SECONDS
        with anyio.CancelScope(shield=True):
            async with self._session_state.changing(), self._run_state.stopped():
                await self._stages.end(SessionShutdownEvent("quit"))
                self._conversation.session.close()

    async def reload(self) -> None:
        """Read settings, extensions and resources again. The conversation stays."""
        async with self._change() as signal, self._run_state.stopped():
            if signal.aborted:
                return
            settings = load_settings(self._project.agent_dir, None)
            with self._commit():
                await self._stages.end(SessionShutdownEvent("reload"))
                self._project.use_settings(settings)
                try:
                    await self._stages.load()
                finally:
                    await self._stages.begin(SessionStartEvent("reload"))

    async def new_session(self, parent: str | None = None) -> bool:
        """False when cancelled."""
        async with self._change() as signal:
            allowed = await self._allowed(SessionBeforeSwitchEvent("new"), signal)
            return allowed and await self._replace("new", lambda: self._create(parent), signal)

    async def switch_session(self, path: str | Path) -> bool:
        """False when cancelled."""
        if "\0" in str(path):
            raise UserError("A session's path cannot hold a NUL character.")
        target = Path(os.path.normpath(self._project.cwd / os.path.expanduser(path)))
        async with self._change() as signal:
            allowed = await self._allowed(SessionBeforeSwitchEvent("resume", str(target)), signal)
            return allowed and await self._replace("resume", lambda: self._open(target), signal)

    async def fork(self, entry_id: str, position: Literal["before", "at"] = "before") -> str | None:
        """Go on in a copy of the branch, up to an entry or to just before a user message.

        Returns that message's text ("" for "at"), or None when cancelled.
        """
        async with self._change() as signal:
            source = self._conversation.session
            entry = source.require(entry_id)
            if position == "at":
                leaf_id: str | None = entry.id
                text = ""
            elif entry.type == "message" and entry.message.role == "user":
                leaf_id, text = entry.parent_id, text_of(entry.message.content)
            else:
                raise UserError(f"Entry {one_line(entry_id)} is not a message of yours. Fork from one that is.")

            def copied() -> Session:
                copy = self._create(_file_of(source))
                source.copy_into(copy, source.path_to(leaf_id))
                return copy

            allowed = await self._allowed(SessionBeforeForkEvent(entry_id, position), signal)
            return text if allowed and await self._replace("fork", copied, signal) else None

    async def clone(self) -> bool:
        """False when cancelled."""
        if (leaf_id := self._conversation.session.leaf_id) is None:
            raise UserError("There is nothing to clone yet. Send a message first.")
        return await self.fork(leaf_id, "at") is not None

    async def navigate_tree(
        self, target_id: str, summarize: bool = False, custom_instructions: str | None = None
    ) -> str | None:
        """Move within the session. Returns the text to edit when the target is a user message, None when cancelled."""
        from pi_core.agent.tree import navigate

        async with self._change() as signal:
            self._conversation.session.require(target_id)
            async with self._run_state.stopped():
                return await navigate(self._summaries, target_id, summarize, custom_instructions, signal)

    @asynccontextmanager
    async def _change(self) -> AsyncIterator[Signal]:
        """One at a time. An abort also cancels those that wait for their turn."""
        with self._work.operation() as signal:
            async with self._session_state.changing():
                if self._session_state.quit.aborted:
                    raise UserError("The session has ended.")
                yield signal

    def _commit(self, *, shield: bool = True) -> anyio.CancelScope:
        """A scope that only quitting cuts short. An abort just ends the wait for each handler."""
        self._commit_scope = anyio.CancelScope(shield=shield)
        return self._commit_scope

    async def _allowed(self, event: Event, signal: Signal) -> bool:
        outcome = await self._bus.ask(event, signal)
        return not (outcome.decision or outcome.failure or signal.aborted)

    async def _replace(
        self, reason: Literal["new", "resume", "fork"], make: Callable[[], Session], signal: Signal
    ) -> bool:
        async with self._run_state.stopped():
            if signal.aborted:
                return False
            resources = self._stages.read_resources()
            previous, following = self._conversation.session, make()
            with self._commit():
                try:
                    await self._stages.end(SessionShutdownEvent(reason, _file_of(following)))
                    # Before the swap, so that no task of the old session writes into the new one.
                    await self._stages.renew()
                finally:
                    await self._stages.enter(following, resources, SessionStartEvent(reason, _file_of(previous)))
            return True

    def _create(self, parent: str | None) -> Session:
        return Session.create(self._project.cwd, self._conversation.sessions_dir, parent)

    def _open(self, path: Path) -> Session:
        current = self._conversation.session
        if self._conversation.sessions_dir is None:
            return Session.read(path)
        if current.path and os.path.realpath(current.path) == os.path.realpath(path):
            current.refresh()
            return current
        return Session.open(path)


def _file_of(session: Session) -> str | None:
    return str(session.path) if session.path else None
