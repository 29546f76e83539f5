"""An extension's own editor, in place of the host's.

The draft stays the host's: the extension gets each editing key, and says what the draft has become. It cannot send the
draft, and never sees or edits one that is a command, which may hold a key or run outside the sandbox.
"""

from collections import deque
from collections.abc import Callable

from pi_core.extension import Extension, ExtensionError
from pi_core.frontends.tui.editor import Editor
from pi_core.frontends.tui.keys import Key

_COMMAND_MARKS = ("/", "!")


def is_command(text: str) -> bool:
    return text.startswith(_COMMAND_MARKS)


class ExtensionEditor:
    def __init__(
        self,
        editor: Editor,
        extensions: Callable[[], list[Extension]],
        spawn: Callable[..., None],
        offer: Callable[[str, str], None],
    ) -> None:
        """`offer` puts an extension's text into the draft, and says so."""
        self._editor, self._extensions, self._spawn, self._offer = editor, extensions, spawn, offer
        # Keys keep their order, so the host's own wait behind those that the extension has yet to answer.
        self._steps: deque[Callable[[], Key | None]] = deque()
        # The extension that has the draft, the text that it has, and how much of that follows the cursor.
        self._given: tuple[Extension, str, int] | None = None
        self._failed: Extension | None = None

    @property
    def extension(self) -> Extension | None:
        """The one that edits the present draft."""
        if is_command(self._editor.field.text):
            return None
        able = [one for one in self._extensions() if "keys" in one.editing and one is not self._failed]
        return able[-1] if able else None

    def takes(self, key: Key) -> bool:
        """Suggestions, the history and pastes stay with the host."""
        text = self._editor.field.text
        is_the_hosts = (
            key.name in ("paste", "tab")
            or (key.name in ("up", "down") and (self._editor.menu is not None or "\n" not in text))
            or (key.name == "text" and not text and is_command(key.data))
        )
        return self.extension is not None and not is_the_hosts

    def in_turn(self, step: Callable[[], Key | None]) -> None:
        """`step` handles a key, or gives it for the extension."""
        if not self._steps and not self.extension:
            step()
            return
        self._steps.append(step)
        if len(self._steps) == 1:
            self._spawn(self._work)

    def catch_up(self) -> None:
        """Tell the extension of a draft that has changed without it."""
        if not self._steps and (extension := self.extension) and self._given != self._state(extension):
            self.in_turn(lambda: None)

    def _state(self, extension: Extension) -> tuple[Extension, str, int]:
        document = self._editor.field.buffer.document
        return extension, document.text, len(document.text_after_cursor)

    async def _work(self) -> None:
        while self._steps:
            try:
                key = self._steps[0]()
                if (extension := self.extension) and (key or self._given != self._state(extension)):
                    await self._pass(extension, key)
            finally:
                self._steps.popleft()

    async def _pass(self, extension: Extension, key: Key | None) -> None:
        _, text, after = before = self._state(extension)
        try:
            edited = await extension.edit(text, after, key.data if key else "")
        except ExtensionError:
            self._failed = extension
            if key:
                self._editor.press(key)
            return
        self._given = before
        if not key or self._state(extension) != before:
            return
        if is_command(edited.text):
            self._offer(extension.name, edited.text)
        else:
            self._editor.adopt(edited.text, edited.after)
            self._given = self._state(extension)
