"""From what someone typed to a command, a queued message or a run."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Literal

from pi_core.abort import Signal
from pi_core.agent.bus import EventBus
from pi_core.agent.project import Project
from pi_core.agent.run import RunParts
from pi_core.agent.runner import Runner
from pi_core.agent.state import RunState
from pi_core.agent.system_prompt import prompt_options
from pi_core.commands import Commands, refuse_unknown, split_command
from pi_core.dispatch import ABORTED, NOTHING_SENT
from pi_core.errors import UserError
from pi_core.events import BeforeAgentStartEvent, Delivery, InputEvent, InputSource
from pi_core.extension import CommandSpec, Extension, ExtensionError, Extensions
from pi_core.messages import ImageContent, Message, TextContent, UserMessage, text_of
from pi_core.tool import ToolSpec

Disposition = Literal["started", "queued", "handled"]


class Prompts:
    def __init__(
        self,
        parts: RunParts,
        runner: Runner,
        state: RunState,
        project: Project,
        extensions: Extensions,
        quitting: Signal,
    ) -> None:
        self._conversation, self._recorder, self._queues = parts.conversation, parts.recorder, parts.queues
        self._bus, self._work = parts.bus, parts.work
        self._runner, self._state, self._project, self._extensions = runner, state, project, extensions
        self._calls, self._quitting = parts.calls, quitting
        self.commands = Commands()
        # Runs and session changes that extensions have asked for since the user last spoke.
        self.unattended_actions = 0

    def count_unattended_action(self, limit: int) -> None:
        if self.unattended_actions >= limit:
            raise UserError(
                f"extensions have started {limit} runs or session changes in a row; the user must speak next"
            )
        self.unattended_actions += 1

    async def submit(
        self,
        text: str,
        images: Sequence[ImageContent] | None = None,
        source: InputSource = "interactive",
        delivery: Delivery | None = None,
        *,
        only_queue: bool = False,
    ) -> Disposition:
        """The one way in for a prompt. Returns once it is handled, queued or started. Raises UserError.

        `delivery` says how to queue it during a run. With `only_queue` it is queued even when nothing runs.
        """
        # An extension's text is never a command, or it could run another extension's with that one's permissions.
        if source != "extension":
            self.unattended_actions = 0
            self._runner.note_failure(None)
            if await self._run_command(text, only_queue):
                return "handled"
        async with self._admitted() as signal:
            running = self._state.running
            event = InputEvent(text, source, list(images) if images else None, delivery if running else None)
            outcome = await self._bus.ask(event, signal)
            outcome.check_before_sending(signal)
            if outcome.decision:
                return "handled"
            event, queued = outcome.event, running or only_queue
            if queued and not delivery:
                raise UserError('The agent is working. Wait for it, or queue the message as "steer" or "followUp".')
            text = event.text if source == "extension" else self._expand(event.text)
            message = UserMessage([TextContent(text), *(event.images or ())])
            if queued and delivery:
                self._queues.add(delivery, message)
                return "queued"
            await self._start(message, signal)
            return "started"

    async def add_message(self, message: Message, delivery: Delivery | None = None, starts: bool = False) -> None:
        """Add a message that is no prompt. The model replies to it in a run with `delivery`, else with `starts`."""
        async with self._admitted() as signal:
            if self._state.running and delivery:
                self._queues.add(delivery, message)
            elif self._state.running:
                self._queues.add_passive(message)
            elif starts:
                await self._start(message, signal)
            else:
                await self._recorder.store(message, signal)

    @asynccontextmanager
    async def _admitted(self) -> AsyncIterator[Signal]:
        with self._work.busy(), self._work.operation() as signal:
            with signal.scope() as waiting:
                await self._state.wait_to("admit", undo="done")
            if waiting.cancelled_caught:
                raise UserError(f"{NOTHING_SENT} {ABORTED}")
            try:
                if self._quitting.aborted:
                    raise UserError("Nothing was sent: the session has ended.")
                yield signal
            finally:
                self._state.take("done")

    def extension_commands(self) -> dict[str, tuple[Extension, CommandSpec]]:
        """By what is typed. One that has a built-in's name is `name:1`."""
        found = self._extensions.commands()
        for name in found.keys() & self.commands.keys():
            found.setdefault(f"{name}:1", found.pop(name))
        return found

    def _expand(self, text: str) -> str:
        """Comes after the `input` event, where an extension may have given the text a meaning."""
        resources = self._project.resources
        if text.startswith("/"):
            skills = (f"skill:{name}" for name in resources.skills)
            refuse_unknown(text, [*self.commands, *self.extension_commands(), *resources.templates, *skills])
        return resources.expand(text)

    async def _run_command(self, text: str, only_queue: bool) -> bool:
        """False when the text is neither a built-in command nor an extension's."""
        if not (typed := split_command(text)):
            return False
        name, arguments = typed
        found = self.extension_commands().get(name)
        if not found and name not in self.commands:
            return False
        if only_queue:
            raise UserError(f"/{name} is a command and cannot be queued. Send it as a prompt.")
        if not found:
            with self._work.operation() as signal, signal.scope():
                await self.commands[name].run(arguments)
            return True
        extension, spec = found
        with self._work.operation() as signal, signal.scope():
            try:
                await extension.run_command(spec.name, arguments)
            except ExtensionError as error:
                self._runner.note_failure(str(error))
            if extension.state == "disabled":
                # It has asked for a reload, which ends its worker early. The command is over when the reload is.
                await self._state.wait_to("admit", undo="done")
                self._state.take("done")
        return True

    async def _start(self, first: Message, signal: Signal) -> None:
        self._conversation.require_model()
        usual, specs = self._runner.system_prompt(), self._calls.specs()
        injected, changed = await announce_run(self._bus, self._project, specs, first, usual, signal)
        self._runner.start(_words(first), [first, *self._queues.take_for_next_prompt(), *injected], changed)


async def announce_run(
    bus: EventBus, project: Project, tools: list[ToolSpec], first: Message, system_prompt: str, signal: Signal
) -> tuple[list[Message], str | None]:
    """`before_agent_start`: the messages that its handlers add, and the system prompt if they change it."""
    if not bus.handling("before_agent_start"):
        return [], None
    options = prompt_options(project.cwd, project.resources, tools)
    event = BeforeAgentStartEvent(_words(first), system_prompt, None, options)
    if first.role == "custom":
        event.message_type, event.message = "custom", first
    elif first.role == "user" and not isinstance(first.content, str):
        event.images = [block for block in first.content if block.type == "image"] or None
    outcome = await bus.ask(event, signal)
    outcome.check_before_sending(signal)
    injected: list[Message] = [result.message.as_message() for _, result in outcome.results if result.message]
    return injected, None if outcome.event.system_prompt == system_prompt else outcome.event.system_prompt


def _words(message: Message) -> str:
    return text_of(getattr(message, "content", ""))
