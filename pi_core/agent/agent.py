"""The agent as front ends and extension hosts see it. It connects the parts, and has no state of its own.

No part knows this class. Each is handed the parts that it uses, which are built before it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Final

from anyio.abc import TaskGroup

from pi_core.abort import Signal
from pi_core.agent.bus import EventBus
from pi_core.agent.choices import Choices
from pi_core.agent.conversation import Conversation
from pi_core.agent.lifecycle import Lifecycle
from pi_core.agent.project import Project
from pi_core.agent.prompts import Prompts
from pi_core.agent.reply import Requests
from pi_core.agent.run import make_run_parts
from pi_core.agent.runner import Runner
from pi_core.agent.span import RunSpan
from pi_core.agent.stages import Stages
from pi_core.agent.state import Activity, RunState, SessionState
from pi_core.agent.system_prompt import build_system_prompt
from pi_core.agent.toolset import ToolChoice, Toolset
from pi_core.agent.work import Work
from pi_core.events import Compaction
from pi_core.extension import Extensions
from pi_core.model import Model, ThinkingLevel
from pi_core.resources.loader import Resources
from pi_core.sessions.session import Session
from pi_core.settings import Settings
from pi_core.tool import RunObserver, Tool
from pi_core.ui import Ui


class ExtensionHost(Extensions):
    async def load(self, agent: "Agent") -> None:
        """Start-up and `/reload`: find, admit and start extensions, replacing any that run. Raises UserError."""


class Agent:
    def __init__(
        self,
        *,
        project: Project,
        conversation: Conversation,
        tools: Sequence[Tool],
        tool_choice: ToolChoice,
        extensions: ExtensionHost,
        ui: Ui,
        tasks: TaskGroup,
        run_observer: RunObserver | None = None,
    ) -> None:
        work = Work(tasks, ui)
        run_state, session_state = RunState(work.note_change), SessionState(work.note_change)
        bus = EventBus(extensions, session_state, work)
        toolset, choices = Toolset(tools, extensions, tool_choice), Choices(conversation, bus)
        requests = Requests(conversation.models, project, bus, work)
        parts = make_run_parts(conversation, project, requests, toolset.active, bus, work)

        def usual_prompt() -> str:
            return build_system_prompt(project.cwd, project.resources, parts.calls.specs())

        span = RunSpan(run_observer or RunObserver(), run_state, work, session_state.quit)
        runner = Runner(parts, run_state, project, usual_prompt, span, ui)
        prompts = Prompts(parts, runner, run_state, project, extensions, session_state.quit)
        stages = Stages(
            state=session_state,
            project=project,
            conversation=conversation,
            choices=choices,
            recorder=parts.recorder,
            queues=parts.queues,
            toolset=toolset,
            extensions=extensions,
            load_extensions=partial(extensions.load, self),
            bus=bus,
            ui=ui,
        )
        lifecycle = Lifecycle(stages, session_state, run_state, conversation, project, parts.summaries, bus, work)
        self._run_state, self._runner, self._compactor = run_state, runner, parts.compactor

        # The parts that others use directly.
        self.project: Final = project
        self.conversation: Final = conversation
        self.lifecycle: Final = lifecycle
        self.session_state: Final = session_state
        self.prompts: Final = prompts
        self.commands: Final = prompts.commands
        self.queues: Final = parts.queues
        self.toolset: Final = toolset
        self.calls: Final = parts.calls
        self.run_span: Final = span
        self.extensions: Final = extensions
        self.work: Final = work
        self.ui: Final = ui

        # Short names for what is used most.
        self.cwd: Final = project.cwd
        self.agent_dir: Final = project.agent_dir
        self.models: Final = conversation.models
        self.submit: Final = prompts.submit
        self.add_message: Final = prompts.add_message
        self.complete: Final = requests.complete
        self.subscribe: Final = bus.subscribe
        self.publish: Final = bus.publish
        self.ask: Final = bus.ask
        self.spawn: Final = work.spawn
        self.operation: Final = work.operation
        self.abort_run: Final = run_state.abort_run
        self.abort_retry: Final = runner.abort_retry
        self.set_model: Final = choices.set_model
        self.cycle_model: Final = choices.cycle_model
        self.set_thinking_level: Final = choices.set_thinking_level
        self.cycle_thinking_level: Final = choices.cycle_thinking_level
        self.set_session_name: Final = choices.set_session_name

    @property
    def settings(self) -> Settings:
        return self.project.settings

    @property
    def resources(self) -> Resources:
        return self.project.resources

    @property
    def session(self) -> Session:
        return self.conversation.session

    @property
    def model(self) -> Model | None:
        return self.conversation.model

    @property
    def thinking_level(self) -> ThinkingLevel:
        return self.conversation.thinking_level

    @property
    def system_prompt(self) -> str:
        return self._runner.system_prompt()

    @property
    def failure(self) -> str | None:
        """Why the latest prompt got no answer, or its command failed."""
        return self._runner.failure

    @property
    def running(self) -> bool:
        return self._run_state.running

    @property
    def run_signal(self) -> Signal:
        return self._run_state.run_signal

    @property
    def compacting(self) -> bool:
        return self._compactor.active

    @property
    def idle(self) -> bool:
        """Nothing is running, settling, compacting or being taken in."""
        return self._run_state.state in (Activity.IDLE, Activity.PAUSED) and not self.work.is_busy

    async def wait_for_idle(self) -> None:
        await self.work.until(lambda: self.idle)

    def abort(self) -> None:
        """The user's Escape: stops the run, and every command, handler and compaction being waited for."""
        self._run_state.abort_run()
        self.work.abort()

    async def abort_and_wait(self) -> None:
        """Returns once the run has settled."""
        self.abort()
        await self._runner.wait_for_run()

    async def compact(self, custom_instructions: str | None = None) -> Compaction:
        """Stop the run and summarise the older messages. Raises UserError when cancelled or failed."""
        with self.work.operation() as signal:
            async with self._run_state.stopped("compact"):
                return await self._compactor.compact("manual", custom_instructions, signal)
