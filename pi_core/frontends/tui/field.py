"""A place to type: prompt_toolkit's buffer, with Pi's editing keys."""

from collections.abc import Callable, Iterable
from itertools import groupby

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from wcwidth import grapheme_boundary_before, iter_graphemes, iter_graphemes_reverse

from pi_core.frontends.tui.keys import Key
from pi_core.frontends.tui.lines import cells
from pi_core.text import plain


def _ahead(document: Document) -> Iterable[str]:
    """The characters as a reader counts them: an emoji, or a letter with its accents, is one."""
    return iter_graphemes(document.text_after_cursor)


def _behind(document: Document) -> Iterable[str]:
    return iter_graphemes_reverse(document.text_before_cursor)


def _character(characters: Iterable[str]) -> int:
    return len(next(iter(characters), ""))


def _word(characters: Iterable[str]) -> int:
    """The length of any spaces and then one run of letters, or one of other signs."""
    length = 0
    for kind, run in groupby(characters, lambda c: "space" if c.isspace() else c[0].isalnum() or c == "_"):
        length += sum(map(len, run))
        if kind != "space":
            break
    return length


# Each gives a distance from the cursor. Keys have the names that `Keymap` gives them.
_Reach = Callable[[Document], int]
_MOVES: dict[str, _Reach] = {
    "left": lambda document: -_character(_behind(document)),
    "right": lambda document: _character(_ahead(document)),
    "alt+left": lambda document: -_word(_behind(document)),
    "alt+right": lambda document: _word(_ahead(document)),
    "home": Document.get_start_of_line_position,
    "end": Document.get_end_of_line_position,
}
_DELETES: dict[str, _Reach] = {"backspace": _MOVES["left"], "delete": _MOVES["right"]}
_CUTS: dict[str, _Reach] = {
    "ctrl+w": _MOVES["alt+left"],
    "alt+d": _MOVES["alt+right"],
    "ctrl+u": lambda document: document.get_start_of_line_position() or -1,
    "ctrl+k": lambda document: document.get_end_of_line_position() or 1,
}


def typed_text(text: str) -> str:
    """Terminals paste line ends as carriage returns."""
    return plain(text.replace("\r\n", "\n").replace("\r", "\n"))


class Field:
    def __init__(self, text: str = "", *, multiline: bool = True, secret: bool = False) -> None:
        self.buffer = Buffer(document=Document(typed_text(text)))
        self._multiline = multiline
        self._mask = Buffer() if secret else None
        self._width = 80
        self._cut = ""

    @property
    def text(self) -> str:
        return self.buffer.text

    @text.setter
    def text(self, text: str) -> None:
        self.buffer.save_to_undo_stack()
        self.buffer.document = Document(typed_text(text))

    @property
    def shown(self) -> Buffer:
        """What is drawn: dots for a secret."""
        if self._mask is None:
            return self.buffer
        self._mask.document = Document("•" * len(self.text), self.buffer.cursor_position)
        return self._mask

    def rows(self, width: int, limit: int) -> int:
        """How many rows it takes beside its gutter."""
        self._width = max(width - 2, 1)
        lines = self.buffer.document.lines[:limit]
        return max(1, min(limit, sum(cells(line[: limit * width].expandtabs(4)) // self._width + 1 for line in lines)))

    def insert(self, text: str) -> None:
        text = typed_text(text)
        if len(text) > 1 or text.isspace() or not self.text:
            self.buffer.save_to_undo_stack()
        self.buffer.insert_text(text if self._multiline else text.rstrip("\n").replace("\n", " "))

    def press(self, key: Key) -> None:
        buffer, name = self.buffer, key.name
        if name in ("text", "paste"):
            self.insert(key.data)
        elif name == "ctrl+j":
            self.insert("\n")
        elif name in _MOVES:
            buffer.cursor_position += _MOVES[name](buffer.document)
        elif name in _DELETES:
            self._delete(_DELETES[name](buffer.document))
        elif name in _CUTS:
            self._cut = self._delete(_CUTS[name](buffer.document)) or self._cut
        elif name in ("up", "down"):
            self.move_row(-1 if name == "up" else 1)
        elif name == "ctrl+y":
            self.insert(self._cut)
        elif name == "ctrl+-":
            buffer.undo()

    def move_row(self, step: int) -> bool:
        """One row up or down as it is on screen. False at the edge."""
        buffer, document = self.buffer, self.buffer.document
        row, last_row = document.cursor_position_col // self._width, len(document.current_line) // self._width
        if 0 <= row + step <= last_row:
            buffer.cursor_position += min(step * self._width, document.get_end_of_line_position())
        elif document.on_first_line if step < 0 else document.on_last_line:
            return False
        elif step < 0:
            buffer.cursor_up()
        else:
            buffer.cursor_down()
        if buffer.cursor_position < len(buffer.text):
            buffer.cursor_position = grapheme_boundary_before(buffer.text, buffer.cursor_position + 1)
        return True

    def _delete(self, distance: int) -> str:
        self.buffer.save_to_undo_stack()
        return self.buffer.delete_before_cursor(-distance) if distance < 0 else self.buffer.delete(distance)
