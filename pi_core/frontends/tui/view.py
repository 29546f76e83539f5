"""Puts the screen together, and is the `Ui` that the agent and its extensions talk to."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio
from msgspec.structs import replace

from pi_core.agent.agent import Agent
from pi_core.commands import as_message
from pi_core.errors import UserError
from pi_core.frontends.base import Frontend
from pi_core.frontends.tui import blocks
from pi_core.frontends.tui.controls import TICK_SECONDS, activity_label, editor_frame
from pi_core.frontends.tui.conversation import Conversation
from pi_core.frontends.tui.decorations import Decorations
from pi_core.frontends.tui.dialogs import ScreenView, panel_for
from pi_core.frontends.tui.diffs import diff_blocks
from pi_core.frontends.tui.display import Display, Frame
from pi_core.frontends.tui.editor import Editor
from pi_core.frontends.tui.extension_editor import ExtensionEditor
from pi_core.frontends.tui.footer import Footer
from pi_core.frontends.tui.keymap import Keymap, load_keymap
from pi_core.frontends.tui.keys import Key
from pi_core.frontends.tui.panels import Panels
from pi_core.frontends.tui.style import theme_style
from pi_core.frontends.tui.transcript import Transcript
from pi_core.resources.themes import choose_theme
from pi_core.text import one_line
from pi_core.ui import Dialog, ExtensionFailure, Level, Placement, Screen, TextKind

# What a frame, the footer and the margins take from the lines that an extension draws.
_RESERVED_COLUMNS, _RESERVED_ROWS = 7, 9
_SUMMARY_CHARACTERS = 500


class View(Frontend):
    mode = "tui"
    has_ui = True
    # Set by `attach`.
    agent: Agent
    editor: Editor
    extension_editor: ExtensionEditor
    conversation: Conversation

    def __init__(self, press: Callable[[Key], None]) -> None:
        self.display = Display(self._compose, press)
        self.keymap = Keymap()
        self.transcript = Transcript(self.display.refresh)
        self.decorations = Decorations()
        self.panels = Panels(self.display.refresh, lambda key: self.editor.press(key), self.display.ring)
        # What the host itself is busy with, such as "Reloading".
        self.tasks: list[str] = []
        # A short note in the editor's rule, until the next key.
        self.flash = ""
        self.draft_set_at = -math.inf
        self.ending = anyio.Event()
        self.status = 0
        self.failure: Exception | None = None
        self._footer_notes: dict[str, str] = {}
        self._colors: dict[str, str] = {}
        self._moving = anyio.Event()
        self._screen_size = self.display.size
        self._measure()

    def attach(self, agent: Agent, editor: Editor, tool_access: str) -> None:
        self.agent, self.editor = agent, editor
        self.extension_editor = ExtensionEditor(editor, agent.extensions.running, agent.spawn, self.set_editor_text)
        self.conversation = Conversation(agent, self.transcript.add, self.display.refresh)
        self._footer = Footer(agent, tool_access, self._footer_notes)
        self.transcript.look = replace(self.transcript.look, hide_thinking=agent.settings.hide_thinking_block)

    def read_keymap(self) -> None:
        """A file that cannot be used leaves the keys as they were."""
        try:
            self.keymap = load_keymap(self.agent.agent_dir, lambda words: self.notify(None, words, "warning"))
        except UserError as error:
            self.notify(None, str(error), "warning")

    def end(self, status: int = 0, failure: Exception | None = None) -> None:
        if not self.ending.is_set():
            self.status = status
            self.ending.set()
        self.failure = self.failure or failure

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
            self.editor.put_back(*map(as_message, texts))

    @contextmanager
    def busy(self, task: str) -> Iterator[None]:
        self.tasks.append(task)
        self.display.refresh()
        try:
            yield
        finally:
            self.tasks.remove(task)
            self.display.refresh()

    # The `Ui`.

    def notify(self, source: str | None, message: str, level: Level = "info") -> None:
        if self.display.closed:
            super().notify(source, message, level)
        else:
            self.transcript.add(blocks.notice(source, message, level))

    def show(self, text: str, kind: TextKind = "text") -> None:
        if self.display.closed:
            super().show(text, kind)
        else:
            self.transcript.add(*(diff_blocks(text) if kind == "diff" else [blocks.output(text)]))

    def set_footer(self, key: str, text: str | None) -> None:
        if text:
            self._footer_notes[key] = one_line(text, 40)
        else:
            self._footer_notes.pop(key, None)
        self.display.refresh()

    def report(self, failure: ExtensionFailure) -> None:
        """Past the first line the words may be the extension's, so they go under its name."""
        summary, _, rest = str(failure).partition("\n")
        self.notify(None, summary[:_SUMMARY_CHARACTERS], "error")
        if details := failure.traceback or (summary[_SUMMARY_CHARACTERS:] + "\n" + rest).strip():
            self.notify(failure.name, details)

    async def ask(self, source: str | None, dialog: Dialog) -> str | bool | None:
        answer: str | bool | None = await self.panels.show(panel_for(source, dialog), dialog.timeout)
        return answer

    async def show_screen(self, source: str, screen: Screen) -> None:
        screen.on_draw = self.display.refresh
        await self.panels.show(ScreenView(source, screen))

    def set_status(self, source: str, key: str, text: str | None) -> None:
        if text:
            self.decorations.statuses[source, key] = text
        else:
            self.decorations.statuses.pop((source, key), None)
        self.display.refresh()

    def set_widget(self, source: str, key: str, lines: list[str] | None, placement: Placement) -> None:
        if lines:
            self.decorations.widgets[source, key] = placement, lines
        else:
            self.decorations.widgets.pop((source, key), None)
        self.display.refresh()

    def set_title(self, source: str, title: str) -> None:
        self.decorations.title = (source, title) if title else None
        self.display.refresh()

    def set_thinking_label(self, source: str, label: str | None) -> None:
        self.transcript.look = replace(self.transcript.look, thinking_label=(source, label) if label else None)

    def alert(self, source: str, text: str) -> None:
        self.display.alert(f"pi-sandbox [{source}]", text)

    def set_editor_text(self, source: str, text: str) -> None:
        self.editor.replace(text)
        self.flash, self.draft_set_at = f"{source} changed the draft", time.monotonic()
        self.display.refresh()

    def editor_text(self) -> str:
        return self.editor.text

    def set_waiting(self, source: str, event: str | None) -> None:
        if event:
            self.decorations.waiting[source] = event, time.monotonic()
        else:
            self.decorations.waiting.pop(source, None)
        self.display.refresh()

    def clear(self, source: str) -> None:
        self.decorations.clear(source)
        if (label := self.transcript.look.thinking_label) and label[0] == source:
            self.set_thinking_label(source, None)
        self.display.refresh()

    # Drawing.

    def restyle(self, **changes: bool) -> None:
        look = replace(self.transcript.look, **changes)
        wrapped_at = look.width if self.display.rewraps else None
        self.display.erase_printed(self.transcript.restyle(look, self.display.on_screen, wrapped_at))

    async def animate(self) -> None:
        """Redraws while something on screen moves, and costs nothing otherwise."""
        while True:
            await self._moving.wait()
            await anyio.sleep(TICK_SECONDS)
            self._moving = anyio.Event()
            self.display.refresh()

    def _measure(self) -> None:
        columns, rows = self._screen_size
        self.transcript.look = replace(self.transcript.look, width=columns)
        self.size = max(columns - _RESERVED_COLUMNS, 10), max(rows - _RESERVED_ROWS, 3)

    def _compose(self) -> Frame:
        previous, self._screen_size = self._screen_size, self.display.size
        width, height = self._screen_size
        if previous != self._screen_size:
            self._measure()
            self.agent.extensions.resized()
        self._apply_theme_and_title()
        self.conversation.release()
        # The last column stays empty: terminals differ in what a character there does.
        frame = Frame([]) if self.display.stopping else self._controls(width - 1, max(height - 1, 1))
        if previous != self._screen_size:
            self._repaint(previous)
        if rows := self.transcript.take(everything=self.display.stopping):
            self.display.print(rows)
        if self.transcript.behind():
            self.display.refresh()
        if (room := height - 1 - frame.height) > 0:
            frame.above[:0] = [*self.transcript.preview(self.conversation.unfinished()), []][-room:]
        return frame

    def _repaint(self, previous: tuple[int, int]) -> None:
        display, (width, height) = self.display, self._screen_size
        if previous[0] == width:
            display.on_screen = max(display.on_screen - max(previous[1] - height, 0), 0)
        elif display.rewraps:
            display.erase_rewrapped_frame(previous[1] - height)
            display.erase_printed(self.transcript.rewind(display.on_screen, max(width, 1)))
        else:
            # Where the old frame begins now is unknown, so only a repaint gets rid of it.
            display.erase_printed(height)
            # As much as can have been on screen: better a row twice in the scrollback than one lost.
            display.print(self.transcript.tail(max(height - 2, 0)))

    def _apply_theme_and_title(self) -> None:
        agent = self.agent
        colors = choose_theme(
            agent.resources.themes, agent.project.resource_options.use_theme or agent.settings.theme, os.environ
        ).colors
        if colors != self._colors:
            self._colors = colors
            self.display.set_style(theme_style(colors))
        own = self.decorations.title
        self.display.set_title(
            f"[{own[0]}] {own[1]}" if own else f"pi-sandbox - {agent.session.name or agent.cwd.name}"
        )

    def _controls(self, width: int, height: int) -> Frame:
        """All that is below the conversation, in at most `height` rows."""
        activity = activity_label(self.agent, self.conversation, self.decorations, self.tasks)
        panel = self.panels.current
        settling = any(extension.state in ("starting", "restarting") for extension in self.agent.extensions.active)
        if self.panels.animated if panel else activity or settling:
            self._moving.set()
        footer = self._footer.rows(width) if height >= 12 or (height >= 6 and not panel) else []
        if panel:
            # Widgets and status texts make way, so that none can seem to be part of a question.
            frame = self.panels.draw(panel, width, height - len(footer))
        else:
            footer += self.decorations.status_rows(width) if height >= 10 else []
            self.extension_editor.catch_up()
            owner = extension.name if (extension := self.extension_editor.extension) else None
            frame = editor_frame(
                self.agent, self.editor, self.decorations, activity, self.flash, width, height - len(footer), owner
            )
        frame.below += footer
        return frame
