"""The kinds of panel."""

from collections.abc import Sequence

from pi_core.frontends.tui.ansi import from_ansi
from pi_core.frontends.tui.diffs import diff_lines
from pi_core.frontends.tui.display import Frame
from pi_core.frontends.tui.field import Field
from pi_core.frontends.tui.keys import PASTE_END, PASTE_START, Key
from pi_core.frontends.tui.lines import DIM, WARNING, Line, wrap, wrap_text
from pi_core.frontends.tui.menu import Choice, Menu
from pi_core.frontends.tui.panels import TYPING_PAUSE_SECONDS, Panel
from pi_core.text import visible
from pi_core.ui import Dialog, Screen

MAX_MENU_ROWS = 14
MAX_EXTENSION_CHARACTERS = 50_000
_FILTERED_FROM = 8


def _bounded(text: str) -> str:
    extra = len(text) - MAX_EXTENSION_CHARACTERS
    return f"{text[:MAX_EXTENSION_CHARACTERS]}\n… and {extra:,} characters that are not shown" if extra > 0 else text


class _Question(Panel):
    """A title, a message and a diff, which scroll when they do not fit."""

    # Whether it takes no answer while some of the title or message has not been shown.
    must_be_read = False

    def __init__(self, source: str | None, title: str, message: str, diff: str = "") -> None:
        super().__init__(source)
        self._title, self._message = (visible(_bounded(text) if source else text) for text in (title, message))
        self._diff = diff_lines(diff) if diff else []
        self._rows: list[Line] = []
        self._width = self._top = self._page = self._message_end = 0
        # How many rows have been on screen, without a gap, from the first one on.
        self._seen = 0

    @property
    def unread(self) -> int:
        return max(self._message_end - self._seen, 0) if self.must_be_read else 0

    def text(self, width: int, height: int) -> list[Line]:
        if width != self._width:
            read = self._width and not self.unread
            self._width, self._top = width, 0
            self._rows = wrap_text(self._title, width, "bold")
            self._rows += wrap_text(self._message, width) if self._message else []
            self._message_end = len(self._rows)
            self._rows += [row for line in self._diff for row in wrap(line, width)]
            self._seen = len(self._rows) if read else 0
        paged = len(self._rows) > height
        self._page = max(height - paged, 1)
        furthest = self._seen if self.unread else len(self._rows)
        self._top = max(0, min(self._top, furthest, len(self._rows) - self._page))
        end = min(self._top + self._page, len(self._rows))
        self._seen = max(self._seen, end)
        note = [(WARNING, f"{self.unread} more lines to read first: press space · ")] if self.unread else []
        position = [[*note, (DIM, f"lines {self._top + 1}-{end} of {len(self._rows)} · pgup/pgdn")]]
        return [*self._rows[self._top : end], *position * (paged and height > 1)]

    def scroll(self, key: Key) -> bool:
        steps = {"pageup": -self._page, "pagedown": self._page} if self._page < len(self._rows) else {}
        if steps and (self.unread or not self.field):
            steps |= {" ": self._page, "home": -len(self._rows), "end": len(self._rows)}
        if self.unread:
            steps |= {"up": -1, "down": 1}
        self._top += steps.get(key.data if key.name == "text" else key.name, 0)
        return bool(self.unread) or key.name in steps


class Chooser(_Question):
    def __init__(self, source: str | None, title: str, message: str, menu: Menu, diff: str = "") -> None:
        super().__init__(source, title, message, diff)
        self._menu = menu
        if len(menu.choices) >= _FILTERED_FROM or not self.unasked:
            self.field = Field(multiline=False)

    def hint(self) -> str:
        return f"{'type to filter · ' * bool(self.field)}↑↓ move · enter choose · esc cancel"

    def body(self, width: int, height: int) -> Frame:
        height -= bool(self.field)
        wanted = len(self._menu.lines(width, min(MAX_MENU_ROWS, max(height // 2, 1)), whole=self.unasked))
        text = self.text(width, max(height - wanted, 1))
        rows = self._menu.lines(width, max(min(MAX_MENU_ROWS, height - len(text)), 1), whole=self.unasked)
        if self.unread:
            return Frame(text, [[(DIM, part.replace("→", " ", 1)) for _, part in row] for row in rows])
        text += [[]] * (len(text) + len(rows) < height and not self.field)
        return Frame(text, rows, self.field.buffer, 1) if self.field else Frame(text, rows)

    def press(self, key: Key) -> None:
        if self.scroll(key) or self._menu.move(key.name):
            return
        if key.name == "enter":
            if choice := self._menu.choice:
                self.close(choice.value)
        elif self.field:
            before = self.field.text
            self.field.press(key)
            if self.field.text != before:
                self._menu.filter(self.field.text)
        elif key.name == "paste" or (key.name == "text" and not key.data.isspace()):
            self.disarm(TYPING_PAUSE_SECONDS)  # Whoever types here has not noticed the question.


class Picker(Chooser):
    """A list that the user has asked for."""

    unasked = False

    def __init__(self, title: str, choices: Sequence[Choice], selected: int = 0, message: str = "") -> None:
        super().__init__(None, title, message, Menu(choices, selected))


class TextEntry(_Question):
    field: Field

    def __init__(self, source: str | None, dialog: Dialog) -> None:
        super().__init__(source, dialog.title, dialog.message, dialog.diff)
        self._multiline = dialog.kind == "editor"
        self._placeholder = "" if self._multiline else dialog.text
        self.field = Field(dialog.text if self._multiline else "", multiline=self._multiline, secret=dialog.secret)

    def hint(self) -> str:
        return f"enter submit · {'ctrl+j new line · ' * self._multiline}esc cancel"

    def body(self, width: int, height: int) -> Frame:
        rows = self.field.rows(width + 2, max(height // 2, 1))
        example = [[(DIM, self._placeholder[: width + 1])]] if self._placeholder and height > 3 else []
        return Frame([*self.text(width, height - rows - len(example)), *example], [], self.field.shown, rows)

    def press(self, key: Key) -> None:
        if self.scroll(key):
            return
        if key.name == "enter":
            self.close(self.field.text)
        else:
            self.field.press(key)


class ScreenView(Panel):
    gives_way = True

    def __init__(self, source: str, screen: Screen) -> None:
        super().__init__(source)
        self._screen = screen

    def hint(self) -> str:
        return "esc close"

    def body(self, width: int, height: int) -> Frame:
        return Frame([from_ansi(line) for line in self._screen.lines[:height]])

    def press(self, key: Key) -> None:
        if key.name == "text":
            for character in key.data:
                self._screen.send_keys(character)
        else:
            self._screen.send_keys(PASTE_START + key.data + PASTE_END if key.name == "paste" else key.data)


def panel_for(source: str | None, dialog: Dialog) -> Panel:
    """A confirmation starts on No, and a list on its first option."""
    if dialog.kind in ("input", "editor"):
        return TextEntry(source, dialog)
    confirming = dialog.kind == "confirm"
    choices = [Choice(False, "No"), Choice(True, "Yes")] if confirming else [Choice(x, x) for x in dialog.options]
    chooser = Chooser(source, dialog.title, dialog.message, Menu(choices), dialog.diff)
    chooser.must_be_read = confirming or source is None
    return chooser
