"""The stages of a session change: ending a session, loading what the next needs, and beginning it."""

from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from msgspec import Struct

from pi_core.agent.bus import EventBus
from pi_core.agent.choices import Choices
from pi_core.agent.conversation import Conversation
from pi_core.agent.project import Project
from pi_core.agent.queues import Queues
from pi_core.agent.recorder import Recorder
from pi_core.agent.state import SessionState
from pi_core.agent.toolset import Toolset
from pi_core.errors import UserError
from pi_core.events import ModelSelectEvent, ResourcesDiscoverEvent, SessionShutdownEvent, SessionStartEvent
from pi_core.extension import Extensions
from pi_core.resources.loader import Resources
from pi_core.sessions.session import Session
from pi_core.settings import load_project_settings
from pi_core.text import one_line
from pi_core.ui import Ui


class Stages(Struct, frozen=True, kw_only=True):
    """Its fields are the parts that a session change renews. The caller has paused the agent."""

    state: SessionState
    project: Project
    conversation: Conversation
    choices: Choices
    recorder: Recorder
    queues: Queues
    toolset: Toolset
    extensions: Extensions
    load_extensions: Callable[[], Awaitable[None]]
    bus: EventBus
    ui: Ui

    async def end(self, event: SessionShutdownEvent) -> None:
        if self.state.can("end"):
            self.state.take("end")
            await self.bus.ask(event)

    async def load(self) -> None:
        self.toolset.reset()
        await self.load_extensions()
        self.project.load(self.extensions)
        if self.extensions.project_trusted:
            self.choices.heed_project(load_project_settings(self.project.cwd).default_provider)
        self.queues.set_mode("steer", self.project.settings.steering_mode)
        self.queues.set_mode("followUp", self.project.settings.follow_up_mode)

    def read_resources(self) -> Resources:
        return self.project.read_resources(self.extensions)

    async def renew(self) -> None:
        self.toolset.reset()
        await self.extensions.renew()

    async def enter(self, session: Session, resources: Resources, event: SessionStartEvent) -> None:
        """Begin in another session."""
        conversation, previous = self.conversation, self.conversation.model
        conversation.use_session(session)
        self.project.use_resources(resources)
        self.queues.reset()
        if event.reason == "resume" and (notice := self.choices.restore()):
            self._warn(notice)
        restored = conversation.model
        await self.begin(event)
        if restored and restored is not previous and restored is conversation.model:
            await self.bus.emit(ModelSelectEvent(restored, "restore", previous))

    async def begin(self, event: SessionStartEvent) -> None:
        project = self.project
        self.state.take("start")
        # Front ends first: they redraw, and must not wipe what the handlers show.
        self.bus.publish(event)
        await self.bus.ask(event)
        self.state.ready()
        discovery = ResourcesDiscoverEvent(str(project.cwd), "reload" if event.reason == "reload" else "startup")
        for extension, result in (await self.bus.ask(discovery)).results:
            project.resources.add(result, extension.resource_root)
        if event.reason in ("startup", "reload"):
            self._warn(*project.resources.problems)
        if event.reason in ("startup", "resume"):
            self._warn(*_session_problems(self.conversation.session, project.cwd))
            try:
                await self.recorder.recover()
            except UserError as error:
                self._warn(str(error))

    def _warn(self, *problems: str) -> None:
        for problem in problems:
            self.ui.notify(None, problem, "warning")


def _session_problems(session: Session, cwd: Path) -> Iterator[str]:
    if session.damaged:
        count, first = len(session.damaged), session.damaged[0]
        yield f"The session has {count} damaged line(s), first at line {first}. They are skipped, and stay in the file."
    if session.entries and session.header.cwd not in ("", str(cwd)):
        yield f"This session began in {one_line(session.header.cwd)}. It goes on in {cwd}."
