"""Requests to show or ask something. All text is made plain here, before any front end sees it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import anyio
from msgspec import Struct

from pi_core.agent.project import Project
from pi_core.errors import UserError
from pi_core.text import one_line, plain, styled
from pi_core.ui import Dialog, DisableRequested, Screen, Ui
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.wire import requests as r
from pi_sandbox.wire.calls import Keys

MAX_OPTIONS, MAX_DIALOG_TEXT = 5000, 1_000_000


def styled_lines(lines: list[str]) -> list[str]:
    if sum(map(len, lines)) > MAX_DIALOG_TEXT:
        raise UserError(f"the lines hold more than {MAX_DIALOG_TEXT:,} characters")
    return [styled(line) for line in lines]


class UiRequests(Struct, frozen=True):
    caller: Caller
    ui: Ui
    project: Project
    environ: Mapping[str, str]
    tell: Callable[[Keys], None]
    disable: Callable[[], None]

    def report_error(self, request: r.ReportError) -> None:
        self.caller.reporter.report(one_line(request.event, 40), request.cause, request.traceback)

    def notify(self, request: r.Notify) -> None:
        if request.once and not self.caller.display.is_news(request.message):
            return
        if not self.caller.quota.notices.spend(1 + len(request.message) / 500):
            raise UserError("a notice was dropped: the limit is 1,000 at once and 100 a second")
        self.ui.notify(self.caller.name, plain(request.message), request.level)

    def alert(self, request: r.Alert) -> None:
        if self.caller.quota.alerts.spend(1):
            self.ui.alert(self.caller.name, one_line(request.text))

    def set_thinking_label(self, request: r.SetThinkingLabel) -> None:
        self.ui.set_thinking_label(self.caller.name, request.label and one_line(request.label))

    def set_status(self, request: r.SetStatus) -> None:
        key = self.caller.display.place("status", request.key, request.text is not None)
        self.ui.set_status(self.caller.name, key, request.text and styled(request.text[:2000]))

    def set_widget(self, request: r.SetWidget) -> None:
        key = self.caller.display.place("widget", request.key, request.lines is not None)
        self.ui.set_widget(self.caller.name, key, request.lines and styled_lines(request.lines), request.placement)

    def set_title(self, request: r.SetTitle) -> None:
        self.ui.set_title(self.caller.name, one_line(request.title))

    def set_editor_text(self, request: r.SetEditorText) -> None:
        self.ui.set_editor_text(self.caller.name, plain(request.text))

    def get_editor_text(self, request: r.GetEditorText) -> str:
        return self.ui.editor_text()

    def get_theme(self, request: r.GetTheme) -> r.ThemeColors:
        from pi_core.resources.themes import built_in_themes, choose_theme

        project = self.project
        theme = choose_theme(built_in_themes() | project.resources.themes, project.settings.theme, self.environ)
        colors = {
            token: int(color[6:-1]) if color.startswith("color(") else color.removeprefix("default")
            for token, color in theme.colors.items()
        }
        return r.ThemeColors(theme.name, theme.appearance, colors)

    def set_theme(self, request: r.SetTheme) -> bool:
        """Only a built-in one: in a theme that an extension has added, text could be invisible."""
        theme = self.project.resources.themes.get(request.name)
        if not theme or theme.path:
            return False
        self.project.settings.theme = theme.name
        return True

    async def show_dialog(self, request: r.Ask) -> str | bool | None:
        asked = request.dialog
        texts = (asked.title, asked.message, asked.text)
        size = sum(map(len, (*texts, *asked.options)))
        if len(asked.options) > MAX_OPTIONS or size > MAX_DIALOG_TEXT:
            raise UserError(f"a dialog can hold {MAX_OPTIONS:,} options and {MAX_DIALOG_TEXT:,} characters")
        if not self.ui.has_ui or (asked.kind == "select" and not asked.options):
            return None
        if not self.caller.quota.notices.spend(1 + size / 5000):
            raise UserError("a dialog was dropped: with notices, the limit is 1,000 at once and 100 a second")
        options = {plain(option): option for option in asked.options}
        title, message, text = map(plain, texts)
        dialog, answer = Dialog(asked.kind, title, message, tuple(options), text, asked.timeout), None
        with self._with_person(), anyio.move_on_after(asked.timeout):
            answer = await self.ui.ask(self.caller.name, dialog)
        return options.get(answer) if asked.kind == "select" and isinstance(answer, str) else answer

    def open_screen(self, request: r.OpenScreen) -> object:
        screens, number = self.caller.display.screens, request.screen
        if self.ui.mode != "tui" or number in screens:
            return None
        # Made before the task starts, since the first `Draw` may already be in the pipe.
        screen = screens[number] = Screen(lambda data: self.tell(Keys(number, data)))

        async def show() -> None:
            try:
                with self._with_person():
                    await self.ui.show_screen(self.caller.name, screen)
            finally:
                screens.pop(number, None)

        return show()

    def draw(self, request: r.Draw) -> None:
        if screen := self.caller.display.screens.get(request.screen):
            screen.lines = styled_lines(request.lines)
            screen.on_draw()

    @contextmanager
    def _with_person(self) -> Iterator[None]:
        """Each of its dialogs lets the person disable the extension."""
        try:
            with self.caller.display.dialog():
                yield
        except DisableRequested:
            try:
                self.disable()
            except UserError as error:
                self.ui.notify(None, str(error), "error")
