"""Where a key goes: to a panel, the host's own keys, an extension's shortcut or the editor, in that order."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import anyio.to_thread

from pi_core.agent.agent import Agent
from pi_core.errors import UserError
from pi_core.events import Delivery
from pi_core.extension import Extension, ExtensionError
from pi_core.frontends.tui.clipboard import Clipboard
from pi_core.frontends.tui.editor import Draft
from pi_core.frontends.tui.keys import Key, canonical
from pi_core.frontends.tui.panels import SETTLE_SECONDS
from pi_core.frontends.tui.view import View

TWICE_SECONDS = 0.5


class Bindings:
    def __init__(self, view: View, send: Callable[[Draft, Delivery], Awaitable[None]], clipboard: Clipboard) -> None:
        self._view, self._send, self._clipboard = view, send, clipboard
        self._last = ("", -math.inf)
        self._twice = self._sudden = False

    def press(self, key: Key) -> None:
        view, now = self._view, time.monotonic()
        self._twice = self._last[0] == key.name and now - self._last[1] < TWICE_SECONDS
        self._last, view.flash = (key.name, now), ""
        action, in_panel = view.keymap.action(key, menu=view.editor.menu is not None), view.keymap.for_panel(key)
        if action == "app.clear" and self._twice:
            view.end()
            view.agent.abort()
        elif view.panels.press(in_panel):
            if in_panel.name == "ctrl+c":
                view.interrupt()
            elif in_panel.name == "escape":
                self._last = ("", now)
        elif action == "app.clear" or (action == "app.interrupt" and self._is_working):
            ACTIONS[action].act(self)  # These never wait for an extension's editor.
        else:
            view.extension_editor.in_turn(partial(self._edit, key))

    @property
    def _is_working(self) -> bool:
        return bool(self._view.tasks) or not self._view.agent.idle

    def _edit(self, key: Key) -> Key | None:
        """Gives the key back when it is for an extension's editor."""
        view = self._view
        keymap, menu = view.keymap, view.editor.menu is not None
        action, self._sudden = keymap.action(key, menu=menu), key.sudden
        view.display.refresh()
        if action == "app.interrupt" and not menu and view.extension_editor.takes(key):
            return key
        if action in ACTIONS:
            ACTIONS[action].act(self)
        elif keymap.is_free(key.name) and (shortcut := shortcuts(view.agent).get(key.name)):
            view.agent.spawn(self._run_shortcut, *shortcut)
        elif view.extension_editor.takes(key := keymap.for_editor(key, menu=menu)):
            return key
        else:
            view.editor.press(key)
        return None

    def send(self, delivery: Delivery = "steer") -> None:
        view = self._view
        # An Enter that was meant for the user's own text must not send what an extension has just put there.
        if time.monotonic() < view.draft_set_at + SETTLE_SECONDS:
            view.flash = "an extension has just changed the draft"
        elif view.editor.enter() and (draft := view.editor.take()).text:
            view.agent.spawn(self._send, draft._replace(sudden=self._sudden), delivery)

    def escape(self) -> None:
        view = self._view
        working = self._is_working
        if view.editor.menu and not working:
            view.editor.close_menu()
        elif self._twice and not working and not view.editor.field.text:
            if (command := view.agent.settings.double_escape_action) != "none":
                self.command(f"/{command}")
        else:
            view.editor.close_menu()
            view.interrupt()
            if working:  # Impatience is no request for the tree.
                self._last = ("", -math.inf)

    def clear(self) -> None:
        view = self._view
        if not view.editor.field.text:
            view.interrupt()
        else:
            view.editor.text = ""
        view.flash = f"{self._last[0]} again to quit"

    def quit_or_delete(self) -> None:
        if not self._view.editor.field.text:
            self._view.end()
        elif self._last[0] in self._view.keymap.keys("tui.editor.deleteCharForward"):
            self._view.editor.press(Key("delete", ""))

    def command(self, text: str) -> None:
        self._view.agent.spawn(self._send, Draft(text), "steer")

    def cycle_model(self, step: int) -> None:
        agent = self._view.agent

        async def advance() -> None:
            if not await agent.cycle_model(step):
                self._view.notify(None, "There is no other model to go to. /model lists those that have a key.")

        agent.spawn(advance)

    def cycle_thinking(self) -> None:
        agent = self._view.agent

        async def advance() -> None:
            if not (agent.model and agent.cycle_thinking_level()):
                self._view.flash = "this model has no thinking levels"
                self._view.display.refresh()

        agent.spawn(advance)

    def toggle(self, option: str) -> None:
        self._view.restyle(**{option: not getattr(self._view.transcript.look, option)})

    def edit_elsewhere(self) -> None:
        from pi_core.frontends.tui.external_editor import edit_draft

        self._view.agent.spawn(edit_draft, self._view)

    def take_back_queued(self) -> None:
        self._view.take_back_queued()

    def recall(self, step: int) -> None:
        self._view.editor.recall(step)

    def paste(self) -> None:
        view = self._view

        async def fetch() -> None:
            with view.busy("Reading the clipboard"), view.agent.operation() as signal, signal.scope():
                content = await anyio.to_thread.run_sync(self._clipboard.read, abandon_on_cancel=True)
                if isinstance(content, str):
                    view.editor.press(Key("paste", content))
                elif view.agent.settings.images.block_images:
                    raise UserError("The setting images.blockImages keeps images from the model. See /settings.")
                else:
                    view.editor.attach(content)
                    if view.agent.model and "image" not in view.agent.model.input:
                        view.notify(None, "This model cannot see images. Choose another with /model.", "warning")

        view.agent.spawn(fetch)

    def suspend(self) -> None:
        self._view.display.suspend()

    async def _run_shortcut(self, extension: Extension, key: str) -> None:
        view = self._view
        with view.busy("Working"), view.agent.operation() as signal, signal.scope(), suppress(ExtensionError):
            await extension.run_shortcut(key)


class Binding(NamedTuple):
    help: str
    act: Callable[[Bindings], None]


ACTIONS = {
    "tui.input.submit": Binding("Send; while the agent works, steer it after this turn", Bindings.send),
    "app.message.followUp": Binding("Send; while the agent works, queue for its end", lambda b: b.send("followUp")),
    "app.message.dequeue": Binding("Take queued messages back into the editor", Bindings.take_back_queued),
    "app.interrupt": Binding("Stop the agent, a command or a slow extension; twice when idle, /tree", Bindings.escape),
    "app.clear": Binding("Clear the draft, or stop; twice, quit", Bindings.clear),
    "app.exit": Binding("Quit, when the draft is empty", Bindings.quit_or_delete),
    "app.tools.expand": Binding("Expand or collapse tool output", lambda b: b.toggle("expanded")),
    "app.thinking.toggle": Binding("Hide or show thinking", lambda b: b.toggle("hide_thinking")),
    "app.model.select": Binding("Choose a model", lambda b: b.command("/model")),
    "app.model.cycleForward": Binding("Next model", lambda b: b.cycle_model(1)),
    "app.model.cycleBackward": Binding("Previous model", lambda b: b.cycle_model(-1)),
    "app.thinking.cycle": Binding("Next thinking level", Bindings.cycle_thinking),
    "app.editor.external": Binding("Edit the draft in your editor", Bindings.edit_elsewhere),
    "app.clipboard.pasteImage": Binding("Paste the clipboard's image or text", Bindings.paste),
    "app.message.copy": Binding("Copy the last answer", lambda b: b.command("/copy")),
    "app.suspend": Binding("Suspend", Bindings.suspend),
    "app.session.new": Binding("Start a new session", lambda b: b.command("/new")),
    "app.session.tree": Binding("Move to another point of this session", lambda b: b.command("/tree")),
    "app.session.fork": Binding("Fork this session", lambda b: b.command("/fork")),
    "app.session.resume": Binding("Go on with an earlier session", lambda b: b.command("/resume")),
    "tui.editor.historyPrevious": Binding("The prompt before", lambda b: b.recall(-1)),
    "tui.editor.historyNext": Binding("The prompt after", lambda b: b.recall(1)),
}


def shortcuts(agent: Agent) -> dict[str, tuple[Extension, str]]:
    """By the key's name: the extension, a later one before an earlier, and its own name for the key."""
    live = (extension for extension in agent.extensions.active if extension.state != "disabled")
    return {canonical(key): (extension, key) for extension in live for key in extension.shortcuts}
