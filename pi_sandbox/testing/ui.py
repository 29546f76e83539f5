"""A front end that notes what it is shown, and answers from a script."""

from collections.abc import Iterable

import anyio

from pi_core.ui import Dialog, ExtensionFailure, Level, Placement, Screen, Ui

# To a dialog: True or False, a text, or None to dismiss it. To a screen: a list of keys.
Answer = bool | str | list[str] | None
_KEY_SECONDS = 10


class ScriptedUi(Ui):
    """With `answers` it stands in for the terminal. Without, there is no person, as in print mode."""

    def __init__(self, answers: Iterable[Answer] | None = None) -> None:
        if answers is not None:
            self.mode, self.has_ui = "tui", True
        self.answers = list(answers or ())
        self.notices: list[str] = []
        self.dialogs: list[Dialog] = []
        self.failures: list[ExtensionFailure] = []
        # Faults in the script itself.
        self.misfits: list[str] = []
        self.status: dict[str, str] = {}
        self.widgets: dict[str, list[str]] = {}
        self.frames: list[list[str]] = []
        self.title = self.draft = ""
        self.has_quit = False
        self._shown_by: dict[str, str] = {}

    def notify(self, source: str | None, message: str, level: Level = "info") -> None:
        self.notices.append(message)

    def report(self, failure: ExtensionFailure) -> None:
        self.failures.append(failure)

    async def ask(self, source: str | None, dialog: Dialog) -> str | bool | None:
        # A question about a permission is dismissed unless the script has one of its choices next.
        if source is None and "Always" in dialog.options and not (self.answers and self.answers[0] in dialog.options):
            return None
        self.dialogs.append(dialog)
        answer = self._next(f"the {dialog.kind} dialog {dialog.title!r}")
        if isinstance(answer, bool) and dialog.kind == "confirm":
            return answer
        if isinstance(answer, str) and (answer in dialog.options or dialog.kind in ("input", "editor")):
            return answer
        if answer is not None:
            self.misfits.append(f"{answer!r} does not answer {dialog}.")
        return None

    async def show_screen(self, source: str, screen: Screen) -> None:
        """Presses each key once the screen has been drawn, and then Escape."""
        keys = self._next("a screen")
        if keys is not None and not isinstance(keys, list):
            return self.misfits.append(f"{keys!r} does not answer a screen. Give a list of keys.")
        with anyio.move_on_after(_KEY_SECONDS):
            if not screen.lines:
                await _drawn(screen)
            self.frames.append(screen.lines)
            for key in keys or ():
                screen.send_keys(key)
                await _drawn(screen)
                self.frames.append(screen.lines)

    def _next(self, what: str) -> Answer:
        if self.answers:
            return self.answers.pop(0)
        self.misfits.append(f"No answer was left for {what}. Add one to `answers`.")
        return None

    def set_status(self, source: str, key: str, text: str | None) -> None:
        self._shown_by[key] = source
        self.status.pop(key, None)
        if text is not None:
            self.status[key] = text

    def set_widget(self, source: str, key: str, lines: list[str] | None, placement: Placement) -> None:
        self._shown_by[key] = source
        self.widgets.pop(key, None)
        if lines is not None:
            self.widgets[key] = lines

    def clear(self, source: str) -> None:
        for key in [key for key, owner in self._shown_by.items() if owner == source]:
            self.status.pop(key, None)
            self.widgets.pop(key, None)

    def set_title(self, source: str, title: str) -> None:
        self.title = title

    def set_editor_text(self, source: str, text: str) -> None:
        self.draft = text

    def editor_text(self) -> str:
        return self.draft

    def quit(self) -> None:
        self.has_quit = True


async def _drawn(screen: Screen) -> None:
    drawn = anyio.Event()
    screen.on_draw = drawn.set
    await drawn.wait()
