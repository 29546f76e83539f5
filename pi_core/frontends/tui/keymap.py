"""Which key does what: Pi's actions with their usual keys, changed by the user's keybindings.json."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pi_core.files import MEGABYTE, read_json
from pi_core.frontends.tui.keys import Key, canonical, is_key_name
from pi_core.frontends.tui.panels import DISABLE_KEY

# The editor and the lists know each of their actions by its first usual key, whichever key was pressed.
EDITING = {
    "tui.editor.cursorUp": "up",
    "tui.editor.cursorDown": "down",
    "tui.editor.cursorLeft": "left ctrl+b",
    "tui.editor.cursorRight": "right ctrl+f",
    "tui.editor.cursorWordLeft": "alt+left ctrl+left alt+b",
    "tui.editor.cursorWordRight": "alt+right ctrl+right alt+f",
    "tui.editor.cursorLineStart": "home ctrl+a",
    "tui.editor.cursorLineEnd": "end ctrl+e",
    "tui.editor.deleteCharBackward": "backspace shift+backspace",
    "tui.editor.deleteCharForward": "delete shift+delete ctrl+d",
    "tui.editor.deleteWordBackward": "ctrl+w alt+backspace",
    "tui.editor.deleteWordForward": "alt+d alt+delete",
    "tui.editor.deleteToLineStart": "ctrl+u",
    "tui.editor.deleteToLineEnd": "ctrl+k",
    "tui.editor.yank": "ctrl+y",
    "tui.editor.undo": "ctrl+-",
    "tui.input.newLine": "ctrl+j shift+enter",
    "tui.input.tab": "tab",
}
MOVING = {
    "tui.select.up": "up",
    "tui.select.down": "down",
    "tui.select.pageUp": "pageup",
    "tui.select.pageDown": "pagedown",
}
ANSWERING = {"tui.select.confirm": "enter", "tui.select.cancel": "escape"}
APPLICATION = {
    "tui.input.submit": "enter",
    "tui.editor.historyPrevious": "",
    "tui.editor.historyNext": "",
    "app.interrupt": "escape",
    "app.clear": "ctrl+c",
    "app.exit": "ctrl+d",
    "app.suspend": "ctrl+z",
    "app.editor.external": "ctrl+g",
    "app.clipboard.pasteImage": "ctrl+v",
    "app.session.new": "",
    "app.session.tree": "",
    "app.session.fork": "",
    "app.session.resume": "",
    "app.model.select": "ctrl+l",
    "app.model.cycleForward": "ctrl+p",
    "app.model.cycleBackward": "ctrl+shift+p",
    "app.thinking.cycle": "shift+tab",
    "app.thinking.toggle": "ctrl+t",
    "app.tools.expand": "ctrl+o",
    "app.message.copy": "ctrl+x",
    "app.message.followUp": "alt+enter",
    "app.message.dequeue": "alt+up",
}
_USUAL = {action: keys.split() for action, keys in (EDITING | MOVING | ANSWERING | APPLICATION).items()}
# No binding takes these away: typing, and the two ways out of a question.
_FIXED = ("text", "paste", "escape", "ctrl+c")


class Keymap:
    def __init__(self, chosen: dict[str, list[str]] | None = None) -> None:
        self._chosen = chosen or {}
        self._at_prompt = self._table(*EDITING, *APPLICATION)
        self._in_menu = self._table(*MOVING)
        self._in_panel = self._table(*EDITING) | self._table(*MOVING, *ANSWERING)

    def keys(self, action: str) -> list[str]:
        return self._chosen.get(action, _USUAL[action])

    def action(self, key: Key, *, menu: bool = False) -> str:
        """What the key does at the prompt, or "". `menu` says that suggestions are showing."""
        return (menu and self._in_menu.get(key.name)) or self._at_prompt.get(key.name, "")

    def for_editor(self, key: Key, *, menu: bool = False) -> Key:
        return _usual(key, self.action(key, menu=menu))

    def for_panel(self, key: Key) -> Key:
        return _usual(key, self._in_panel.get(key.name, ""))

    def is_free(self, name: str) -> bool:
        """Whether an extension may have the key. It gets none that the user types, edits or commands with."""
        taken = name in self._at_prompt or name in self._in_menu or name in (*_FIXED, DISABLE_KEY, "space")
        return not taken and len(name.removeprefix("shift+")) > 1

    def _table(self, *actions: str) -> dict[str, str]:
        """The user's choice wins over a usual key, and then the later action."""
        return {key: action for action in sorted(actions, key=self._chosen.__contains__) for key in self.keys(action)}


def _usual(key: Key, action: str) -> Key:
    if key.name in _FIXED or (key.name == DISABLE_KEY and not action):
        return key
    return key._replace(name=_USUAL[action][0] if action and action not in APPLICATION else "")


def load_keymap(agent_dir: Path, warn: Callable[[str], None]) -> Keymap:
    """Actions that do not exist here are passed over, as Pi has many more. Raises UserError for the whole file."""
    path = agent_dir / "keybindings.json"
    entries = read_json(path, dict[str, Any], limit=MEGABYTE) if os.path.lexists(path) else {}
    chosen = {}
    for action, entry in entries.items():
        keys = entry if isinstance(entry, list) else [entry]
        if action not in _USUAL:
            if meant := [known for known in _USUAL if f".{known}".lower().endswith(f".{action.strip().lower()}")]:
                warn(f"{path}: there is no action {action!r}. Write {' or '.join(meant)}.")
        elif wrong := [key for key in keys if not (isinstance(key, str) and is_key_name(key.strip()))]:
            warn(f'{path}: {wrong[0]!r} is no key for {action}. Write one like "ctrl+shift+n" or "f2".')
        else:
            chosen[action] = [canonical(key.strip()) for key in keys]
    return Keymap(chosen)
