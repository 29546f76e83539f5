"""The terminal front end: from the first frame, through what the user sends, to the exit."""

import io
from contextlib import redirect_stderr

import anyio
from anyio.abc import TaskStatus

from pi_core.agent.agent import Agent
from pi_core.commands import as_message, split_command
from pi_core.errors import UserError
from pi_core.events import Delivery, Event, SessionStartEvent, SessionTreeEvent
from pi_core.frontends.base import Prompt, Start
from pi_core.frontends.signals import watch_signals
from pi_core.frontends.tui import blocks, commands, greeting
from pi_core.frontends.tui.bindings import Bindings
from pi_core.frontends.tui.clipboard import Clipboard
from pi_core.frontends.tui.completion import Completer
from pi_core.frontends.tui.editor import MAX_HISTORY, Draft, Editor
from pi_core.frontends.tui.tool_blocks import CommandBlock
from pi_core.frontends.tui.view import View
from pi_core.messages import BashExecutionMessage, text_of
from pi_core.text import plain
from pi_core.ui import Dialog

_HANGUP_STATUS = 129
_STARTING = "Starting"
_FOREIGN_COMMAND = "This command was put into your draft. Run it outside the sandbox?"
_PASTED_COMMAND = "This was pasted, and reads like a command."
_SEND, _RUN, _RUN_OUTSIDE = "Send it to the model", "Run it", "Run it outside the sandbox"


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
    def __init__(self, tool_access: str, pick_session: bool, clipboard: Clipboard) -> None:
        self._bindings = Bindings(self, self.send, clipboard)
        super().__init__(self._bindings.press)
        self._tool_access, self._pick_session = tool_access, pick_session
        self.started = anyio.Event()

    async def run(self, agent: Agent, start: Start) -> int:
        completer = Completer(
            agent.cwd, lambda: commands.choices(agent), lambda *typed: commands.complete(agent, *typed)
        )
        self.attach(agent, Editor(completer, agent.spawn, self.display.refresh), self._tool_access)
        agent.subscribe(self._hear)
        commands.register(self)
        if agent.settings.quiet_startup is not True:
            self.transcript.add(greeting.banner())
        self.read_keymap()
        self.tasks.append(_STARTING)
        async with anyio.create_task_group() as background:
            await background.start(watch_signals, self.end, self.interrupt, self.display.restore)
            await background.start(self._show)
            background.start_soon(self.display.serve_keys)
            background.start_soon(self.animate)
            async with anyio.create_task_group() as opening:
                opening.start_soon(self._open, start)
                try:
                    await self.ending.wait()
                finally:
                    opening.cancel_scope.cancel()
                    await self._shut_down()
            background.cancel_scope.cancel()
        if self.failure:
            raise self.failure
        return self.status

    async def send(self, draft: Draft, delivery: Delivery = "steer") -> None:
        """Text that could not be sent goes back to the editor."""
        text = await self._vet_paste(draft.text) if await self._is_pasted(draft) else draft.text
        if text is None:
            self.editor.put_back(draft.text, pasted=True)
            return
        name, arguments = split_command(text) or ("", "")
        builtin = commands.BUILTINS.get(name)
        if not (builtin and builtin.works_while_starting):
            await self.started.wait()
        if builtin:
            await builtin.run(self, arguments)
            self.display.refresh()
            return
        try:
            if _is_shell_command(text):
                if draft.origin != "foreign" or await self.ask(None, Dialog("confirm", _FOREIGN_COMMAND, text)):
                    await self._run_shell(text)
            else:
                # To the agent only a slash is special, so the space before a "!" has done its job.
                message = text.lstrip() if text.startswith(" !") else text
                with self.busy("Working"):
                    await self.agent.submit(message, draft.images, delivery=delivery)
        except UserError:
            if name not in self.agent.commands:
                self.editor.put_back(text)
            raise

    async def _is_pasted(self, draft: Draft) -> bool:
        """Scripts also send a line and its end at once, so that counts only for a command that could do harm."""
        if draft.origin == "pasted":
            return True
        if not (draft.sudden and (command := split_command(draft.text))):
            return False
        if command[0] not in commands.BUILTINS:
            await self.started.wait()  # Its owner may not have loaded yet.
        return commands.is_destructive(self.agent, *command)

    async def _vet_paste(self, text: str) -> str | None:
        """What to send for a draft that starts with pasted text, or None. Several lines are always a message."""
        name, _ = split_command(text) or ("/", "")
        if "/" in name and not _is_shell_command(text):
            return text
        if "\n" in text:
            return as_message(text)
        options = (_SEND, _RUN_OUTSIDE if text.startswith("!") else _RUN)
        answer = await self.ask(None, Dialog("select", _PASTED_COMMAND, text, options))
        return None if answer is None else as_message(text) if answer == _SEND else text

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
        self.editor.remember(as_message(prompt.text) if prompt.text.startswith("!") else prompt.text)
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
                self.editor.remember(as_message(plain(text).lstrip()))  # Stored text must not come back as a command.


def _is_shell_command(text: str) -> bool:
    return text.startswith("!") and bool(text.lstrip("!").strip())
