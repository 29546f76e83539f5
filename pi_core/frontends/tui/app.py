"""The terminal front end: from the first frame, through what the user sends, to the exit."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskStatus

from pi_core.errors import UserError
from pi_core.events import Delivery, Event, SessionStartEvent, SessionTreeEvent
from pi_core.frontends.base import Prompt, Start
from pi_core.frontends.signals import watch_signals
from pi_core.frontends.tui import blocks, commands, greeting
from pi_core.frontends.tui.bindings import Bindings
from pi_core.frontends.tui.completion import Completer
from pi_core.frontends.tui.editor import MAX_HISTORY, Editor
from pi_core.frontends.tui.keys import Key
from pi_core.frontends.tui.tool_blocks import CommandBlock
from pi_core.frontends.tui.view import View
from pi_core.messages import BashExecutionMessage, text_of
from pi_core.text import plain
from pi_core.ui import Dialog

if TYPE_CHECKING:
    from pi_core.agent.agent import Agent

_HANGUP_STATUS = 129
_STARTING = "Starting"
_FOREIGN_COMMAND = "This command was put into your draft. Run it outside the sandbox?"


class _StrayOutput(io.StringIO):
    """A library's warnings become notices, since writing past the display would tear the frame."""

    def __init__(self, view: View) -> None:
        super().__init__()
        self._view = view

    def write(self, text: str) -> int:
        if text.strip() and not self._view.display.closed:
            self._view.notify(None, text)
        return len(text)


class Terminal(View):
    def __init__(self, tool_access: str, pick_session: bool) -> None:
        super().__init__()
        self._tool_access, self._pick_session = tool_access, pick_session
        self._bindings = Bindings(self)
        self.started = anyio.Event()
        self._ending = anyio.Event()
        self._status = 0
        self._failure: Exception | None = None

    async def run(self, agent: "Agent", start: Start) -> int:
        completer = Completer(
            agent.cwd, lambda: commands.choices(agent), lambda *typed: commands.complete(agent, *typed)
        )
        self.attach(agent, Editor(completer, agent.spawn, self.display.refresh), self._tool_access)
        agent.subscribe(self._hear)
        self.transcript.add(greeting.banner())
        self.tasks.append(_STARTING)
        async with anyio.create_task_group() as background:
            await background.start(watch_signals, self.end, self.interrupt, self.display.restore)
            await background.start(self._show)
            background.start_soon(self.display.serve_keys)
            background.start_soon(self.animate)
            async with anyio.create_task_group() as opening:
                opening.start_soon(self._open, start)
                try:
                    await self._ending.wait()
                finally:
                    opening.cancel_scope.cancel()
                    await self._shut_down()
            background.cancel_scope.cancel()
        if self._failure:
            raise self._failure
        return self._status

    def press(self, key: Key) -> None:
        self._bindings.press(key)

    def end(self, status: int = 0, failure: Exception | None = None) -> None:
        if not self._ending.is_set():
            self._status = status
            self._ending.set()
        self._failure = self._failure or failure

    def quit(self) -> None:
        async def when_idle() -> None:
            await self.agent.wait_for_idle()
            self.end()

        self.agent.spawn(when_idle)

    def interrupt(self) -> None:
        """Queued messages go back to the editor."""
        self.take_back_queued()
        self.agent.abort()
        self.display.refresh()

    def take_back_queued(self) -> None:
        queued = self.agent.queues.clear()
        if texts := [*queued.steering, *queued.follow_up]:
            self.editor.put_back(*texts)

    @contextmanager
    def busy(self, task: str) -> Iterator[None]:
        self.tasks.append(task)
        self.display.refresh()
        try:
            yield
        finally:
            self.tasks.remove(task)
            self.display.refresh()

    async def send(self, text: str, delivery: Delivery = "steer", typed: bool = True) -> None:
        """Text that could not be sent goes back to the editor. Unless `typed`, someone else may have written it."""
        builtin = commands.parse(text)
        if not (builtin and builtin[0].works_while_starting):
            await self.started.wait()
        if builtin:
            await builtin[0].run(self, builtin[1])
            self.display.refresh()
            return
        try:
            if text.startswith("!") and text.lstrip("!").strip():
                if typed or await self.ask(None, Dialog("confirm", _FOREIGN_COMMAND, text)):
                    await self._run_shell(text)
            else:
                with self.busy("Working"):
                    await self.agent.submit(text, delivery=delivery)
        except UserError:
            self.editor.put_back(text)
            raise

    async def _show(self, *, task_status: TaskStatus[None]) -> None:
        # Shielded, so that what extensions say on shutdown is shown even after a crash.
        with anyio.CancelScope(shield=True):
            try:
                with redirect_stderr(_StrayOutput(self)):
                    await self.display.run(task_status.started)
            except EOFError:
                self.end(_HANGUP_STATUS)
            except Exception as error:
                self.end(failure=error)

    async def _open(self, start: Start) -> None:
        try:
            prompts = await start()
        except UserError as error:
            self.end(failure=error)
            return
        finally:
            self.tasks.remove(_STARTING)
        self.transcript.add(*greeting.loaded(self.agent))
        try:
            if self._pick_session:
                await commands.BUILTINS["resume"].run(self, "")
            self.started.set()
            for prompt in prompts:
                await self._send_first(prompt)
        except UserError as error:
            self.notify(None, str(error), "error")
        finally:
            self.started.set()

    async def _send_first(self, prompt: Prompt) -> None:
        self.editor.remember(prompt.text)
        await self.agent.submit(prompt.text, prompt.images, delivery="followUp")
        await self.agent.wait_for_idle()

    async def _shut_down(self) -> None:
        self.panels.end()
        try:
            with anyio.CancelScope(shield=True), self.busy("Ending the session"):
                await self.agent.lifecycle.shutdown()
            self.transcript.add(*greeting.farewell(self.agent))
        finally:
            self.display.stop()

    async def _run_shell(self, text: str) -> None:
        from pi_core.agent.user_bash import run_user_bash

        private = text.startswith("!!")
        command = text[1 + private :].strip()
        live = CommandBlock(BashExecutionMessage(command, "", exclude_from_context=private), finished=False)

        def on_output(output: str) -> None:
            live.add_output(output)
            self.display.refresh()

        self.conversation.commands.append(live)
        try:
            with self.busy("Running"), self.agent.operation() as signal:
                await run_user_bash(self.agent, command, private, on_output, signal)
        finally:
            self.conversation.commands.remove(live)
        if self.agent.running:
            self.notify(None, "The command has ended. Its output follows when the agent's turn is over.")

    def _hear(self, event: Event) -> None:
        if isinstance(event, SessionStartEvent | SessionTreeEvent):
            self._show_session(event)
        else:
            self.conversation.hear(event)
        self.display.refresh()

    def _show_session(self, event: SessionStartEvent | SessionTreeEvent) -> None:
        reason = event.reason if isinstance(event, SessionStartEvent) else "tree"
        if reason == "reload":
            return
        if reason != "startup":
            self.transcript.add(blocks.divider(greeting.session_change(reason, self.agent)))
        self.conversation.replay()
        if reason in ("startup", "resume"):
            prompts = [message for message in self.agent.session.messages if message.role == "user"]
            for text in (text_of(message.content).strip() for message in prompts[-MAX_HISTORY:]):
                if not plain(text).lstrip().startswith("!"):  # Stored text must not come back as a shell command.
                    self.editor.remember(text)
