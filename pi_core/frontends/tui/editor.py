"""The prompt editor: a field with history, folded pastes and a menu of suggestions."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

import anyio

from pi_core.commands import as_message
from pi_core.frontends.tui.completion import Completer, Suggestions
from pi_core.frontends.tui.field import Field, typed_text
from pi_core.frontends.tui.keys import Key
from pi_core.frontends.tui.menu import Menu
from pi_core.messages import ImageContent

MAX_HISTORY = 200
FOLD_LINES, FOLD_CHARACTERS = 10, 1000
# Any longer text is folded wherever it comes from, since each frame lays the draft out.
MAX_UNFOLDED_CHARACTERS = 20_000
_FOLDED = r"\[paste #\d+, \d+ (?:lines|characters)\]"
_IMAGE = r"\[image #\d+\]"
_MAX_IMAGES = 20


class Draft(NamedTuple):
    """`origin` is that of its start, which can make it a command. An extension or a file writes a foreign one."""

    text: str
    origin: Literal["typed", "pasted", "foreign"] = "typed"
    images: tuple[ImageContent, ...] = ()
    # Whether it came at once with its line end, and so may have been pasted.
    sudden: bool = False


class Editor:
    def __init__(self, completer: Completer, spawn: Callable[..., None], changed: Callable[[], None]) -> None:
        self.field = Field()
        self.menu: Menu | None = None
        # False once the draft holds text that an extension or a session file may have written.
        self.typed = True
        # Whether its first character may have come from a paste.
        self.pasted = False
        self._has_pasted = False
        self._images: dict[str, ImageContent] = {}
        self._image_count = 0
        self._completer, self._spawn, self._changed = completer, spawn, changed
        self._suggestions = Suggestions(0, [])
        # The text before the cursor that the menu was made for, and whether the user has moved in the menu.
        self._suggested_for = ""
        self._browsed = False
        self._search = anyio.CancelScope()
        self._pastes: dict[str, str] = {}
        self._history: list[str] = []
        self._position = 0
        # The draft and its `pasted`, while the history is shown in its place.
        self._draft = ("", False)

    @property
    def text(self) -> str:
        return re.sub(_FOLDED, lambda match: self._pastes.get(match[0], match[0]), self.field.text)

    @text.setter
    def text(self, text: str) -> None:
        self.close_menu()
        self.field.text = self._fold(typed_text(text)) if len(text) > MAX_UNFOLDED_CHARACTERS else text

    def replace(self, text: str) -> None:
        self.text, self.typed = text, False

    def take_edited(self, text: str) -> None:
        """From an external editor, where anything may have been pasted."""
        self.pasted |= text[:1] != self.text[:1]
        self.text, self._has_pasted = text, True

    def adopt(self, text: str, after: int) -> None:
        """What an extension's editor has made of the draft. `after` characters follow the cursor."""
        changed = text != self.field.text
        if changed:
            self.replace(text)
        self.field.buffer.cursor_position = max(len(self.field.text) - after, 0)
        if changed:
            self._suggest()
        else:
            self.close_menu()

    def put_back(self, *texts: str, pasted: bool = False) -> None:
        """In front of what has been typed since."""
        if any(texts):
            self.replace("\n\n".join(text for text in (*texts, self.text) if text))
            self.pasted = pasted
            self._has_pasted |= pasted

    def attach(self, image: ImageContent) -> None:
        """It is sent with a draft that holds its marker, also one that comes back from the history."""
        self._image_count += 1
        marker = f"[image #{self._image_count}]"
        self._images = dict([*self._images.items(), (marker, image)][-_MAX_IMAGES:])
        self.field.insert(marker)

    def remember(self, text: str) -> None:
        if text.split(None, 1)[:1] == ["/login"]:
            text = "/login"  # People type their key after it.
        if text and text not in self._history[-1:]:
            self._history = [*self._history[1 - MAX_HISTORY :], text]
        self._position = len(self._history)

    def take(self) -> Draft:
        """A space in front keeps a draft from being a command."""
        text = self.text.strip() if self.text[:1].strip() else as_message(self.text.strip())
        images = tuple(image for marker, image in self._images.items() if marker in text)
        draft = Draft(text, "pasted" if self.pasted else "typed" if self.typed else "foreign", images)
        self.remember(text if draft.origin == "typed" else as_message(text))
        self.text = ""
        self._pastes.clear()
        self.field.buffer.reset()
        self.typed, self.pasted, self._has_pasted = True, False, False
        return draft

    def close_menu(self) -> None:
        self._search.cancel()
        self.menu = None

    def enter(self) -> bool:
        """Whether Enter sends the draft. It may take a suggestion or break the line instead."""
        buffer = self.field.buffer
        if self._menu_is_current():
            assert self.menu and self.menu.choice
            is_command, typed = self._suggestions.is_command, self._suggestions.typed
            unfinished = typed and self._suggested_for[-typed:] != self.menu.choice.value.rstrip()
            if is_command or self._browsed or unfinished:
                self._accept()
                return is_command
        if buffer.document.char_before_cursor == "\\":
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
            return False
        return True

    def press(self, key: Key) -> None:
        if key.name in ("text", "paste") and not self.field.text:
            self.typed = True
        if self.menu and self.menu.move(key.name):
            self._browsed = True
        elif key.name == "tab":
            if self._menu_is_current():
                self._accept()
            else:
                self._suggest(forced=True)
        elif key.name in ("up", "down"):
            step = -1 if key.name == "up" else 1
            if not self.field.move_row(step):
                self.recall(step)
        else:
            before, cursor = self.field.text, self.field.buffer.cursor_position
            self._edit(key)
            if self.field.text != before:
                self._note_origin(key, key.name == "ctrl+-" or not (cursor and self.field.buffer.cursor_position))
            if self.field.text != before and key.name != "paste":
                self._suggest()
            else:
                self.close_menu()

    def _note_origin(self, key: Key, start_changed: bool) -> None:
        self._has_pasted |= key.name in ("paste", "ctrl+y")
        if start_changed:
            self.pasted = self._has_pasted and key.name != "text"

    def _edit(self, key: Key) -> None:
        buffer = self.field.buffer
        if key.name == "paste":
            text = typed_text(key.data)
            self.field.insert(
                self._fold(text) if text.count("\n") >= FOLD_LINES or len(text) > FOLD_CHARACTERS else text
            )
        elif key.name == "backspace" and (folded := re.search(rf"({_FOLDED}|{_IMAGE})\Z", self._before_cursor[-60:])):
            buffer.save_to_undo_stack()
            buffer.delete_before_cursor(len(folded[0]))
        else:
            self.field.press(key)

    def _fold(self, text: str) -> str:
        lines = text.count("\n") + 1
        size = f"{lines} lines" if lines > FOLD_LINES else f"{len(text)} characters"
        marker = f"[paste #{len(self._pastes) + 1}, {size}]"
        self._pastes[marker] = text
        return marker

    def recall(self, step: int) -> None:
        if 0 <= self._position + step <= len(self._history):
            if self._position == len(self._history):
                self._draft = self.field.text, self.pasted
            self._position += step
            self.text, self.pasted = [*((text, False) for text in self._history), self._draft][self._position]
            if step < 0:  # So that the next Up goes on through the history.
                self.field.buffer.cursor_position = 0 if "\n" in self.field.text else len(self.field.text)

    @property
    def _before_cursor(self) -> str:
        return self.field.buffer.document.text_before_cursor

    def _menu_is_current(self) -> bool:
        return self.menu is not None and self._suggested_for == self._before_cursor

    def _accept(self) -> None:
        assert self.menu and self.menu.choice
        self.field.buffer.save_to_undo_stack()
        self.field.buffer.delete_before_cursor(self._suggestions.typed)
        value = self.menu.choice.value
        self.field.insert(value)
        self.close_menu()
        if self._suggestions.is_command or value.endswith("/"):
            self._suggest()

    def _suggest(self, *, forced: bool = False) -> None:
        before = self._before_cursor
        self._search.cancel()
        if instant := self._completer.instant(before):
            self._offer(before, instant)
        else:
            self._search = anyio.CancelScope()
            self._spawn(self._find, self._search, before, forced)

    async def _find(self, scope: anyio.CancelScope, before: str, forced: bool) -> None:
        with scope:
            found = None if scope.cancel_called else await self._completer.suggest(before, forced=forced)
            if not scope.cancel_called:
                self._offer(before, found)
                if forced and found and len(found.choices) == 1:
                    self._accept()
                self._changed()

    def _offer(self, before: str, found: Suggestions | None) -> None:
        self.menu = Menu(found.choices) if found and found.choices else None
        self._suggestions, self._suggested_for, self._browsed = found or self._suggestions, before, False
