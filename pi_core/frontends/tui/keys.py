"""From the bytes that a terminal sends to keys with Pi's names, such as "ctrl+alt+p".

prompt_toolkit's own parser reports Alt+X, and every sequence it does not know, as Escape followed by
text. Here that would stop the agent, so sequences are cut whole first, and only a lone Escape waits.
"""

import re
from collections.abc import Callable
from typing import NamedTuple, TextIO

from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress

# How long a lone Escape byte may still turn out to be the start of a sequence.
ESCAPE_SECONDS = 0.015
PASTE_START, PASTE_END = "\x1b[200~", "\x1b[201~"
_TOKEN = re.compile(r"[^\x00-\x1f\x7f-\x9f]+|\x1b(?:\[[0-?]*[ -/]*[@-~]|O[@-~]|[^\x1b])?|.", re.DOTALL)
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,32}|O)?\Z")
_EXTENDED = re.compile(r"\x1b\[(?:27;(\d{1,3});(\d{1,6})~|(\d{1,6})(?:;(\d{1,3}))?u)")
# A line end with more text after it. Nobody types that between two reads.
_SEVERAL_LINES = re.compile(r"[^\x00-\x1f]\t*[\r\n]+\t*[^\x00-\x1f]|\A[\r\n]+[^\x00-\x1f]{4}")
_NAMES = {"\r": "enter", "\t": "tab", "\x1b": "escape", "\x7f": "backspace", "\x08": "backspace", " ": "space"}
_NAMES |= {"\x00": "ctrl+space", "\x1f": "ctrl+-", "\x1b[Z": "shift+tab"}
_ALIASES = {"c": "ctrl", "s": "shift", "escape": "alt"}
_MODIFIERS = {"ctrl": 4, "shift": 1, "alt": 2, "super": 8}


class Key(NamedTuple):
    """`name` is "text" for typed characters, "paste" for pasted ones, and "" for a key without a name."""

    name: str
    data: str
    # A line end that came in one read with text before it: from a script, or from a paste that is not bracketed.
    sudden: bool = False


def canonical(name: str) -> str:
    """A key's name with its modifiers in one order."""
    *modifiers, base = re.split(r"\+(?!$)", name.lower())
    base = {"esc": "escape", "return": "enter"}.get(base, base)
    return "+".join([*(modifier for modifier in _MODIFIERS if modifier in modifiers), base])


def is_key_name(name: str) -> bool:
    special = "escape|esc|enter|return|tab|space|backspace|delete|insert|clear|home|end|(page)?(up|down)|left|right"
    return bool(re.fullmatch(rf"(?i)(({'|'.join(_MODIFIERS)})\+)*({special}|f[0-9]{{1,2}}|[!-~])", name))


class KeyDecoder:
    """Also finds pastes that the terminal does not bracket.

    Several lines that come at once are one, up to the next pause. One line looks like a script's keys, so it counts
    only if it has a "!", which could start a command outside the sandbox.
    """

    def __init__(self) -> None:
        self._rest = ""
        self._pasted: list[str] | None = None
        self._burst: list[str] = []

    def feed(self, data: str) -> list[Key]:
        data, self._rest = self._rest + data, ""
        if self._burst or (self._pasted is None and PASTE_START not in data and _SEVERAL_LINES.search(_restore(data))):
            self._burst.append(data)
            return []
        keys, position = [], 0
        while position < len(data):
            if self._pasted is not None:
                end = data.find(PASTE_END, position)
                if end < 0:
                    kept = max(position, len(data) - len(PASTE_END))
                    self._pasted.append(data[position:kept])
                    self._rest = data[kept:]
                    break
                keys.append(Key("paste", _restore("".join([*self._pasted, data[position:end]]))))
                self._pasted, position = None, end + len(PASTE_END)
            elif _UNFINISHED.match(data, position):
                self._rest = data[position:]
                break
            elif match := _TOKEN.match(data, position):
                position = match.end()
                if match[0] == PASTE_START:
                    self._pasted = []
                else:
                    key = _key(match[0])
                    if key.name == "text" and "!" in key.data and not (key.data == "!" and match[0] == data):
                        key = key._replace(name="paste")
                    elif key.name == "enter" and any(earlier.name == "text" for earlier in reversed(keys)):
                        key = key._replace(sudden=True)
                    keys.append(key)
        return keys

    def flush(self) -> list[Key]:
        """Nothing more has come. Half of a longer sequence goes on waiting, as on a slow connection."""
        if self._burst:
            burst, self._burst = self._burst, []
            return [Key("paste", _restore("".join(burst)))]
        if self._pasted is not None or not 0 < len(self._rest) <= 2:
            return []
        rest, self._rest = self._rest, ""
        return [_key(rest)]


class KeyInput(Vt100Input):
    """Lets prompt_toolkit watch the terminal and time Escape, and hands the keys to `press`."""

    def __init__(self, stdin: TextIO, press: Callable[[list[Key]], None]) -> None:
        super().__init__(stdin)
        self._decoder, self._press = KeyDecoder(), press

    def read_keys(self) -> list[KeyPress]:
        self._press(self._decoder.feed(self.stdin_reader.read(1 << 16)))
        return []

    def flush_keys(self) -> list[KeyPress]:
        # After a long frame the rest of a sequence or a paste may be waiting, unread.
        while data := self.stdin_reader.read(1 << 16):
            self._press(self._decoder.feed(data))
        self._press(self._decoder.flush())
        return []


def _restore(pasted: str) -> str:
    """tmux can report the line ends and tabs of a paste as Ctrl+J, Ctrl+M and Ctrl+I."""

    def character(match: re.Match[str]) -> str:
        code, bits = _extended(match)
        letter = code.lower() if bits == _MODIFIERS["ctrl"] else ""
        return {"j": "\n", "m": "\r", "i": "\t"}.get(letter, code if bits == 0 else match[0])

    return _EXTENDED.sub(character, pasted)


def _extended(match: re.Match[str]) -> tuple[str, int]:
    """The character and the modifiers' bits."""
    return chr(int(match[2] or match[3])), int(match[1] or match[4] or 1) - 1


def _key(data: str) -> Key:
    if data[0] >= " " and not "\x7f" <= data[0] <= "\x9f":
        return Key("text", data)
    if match := _EXTENDED.match(data):
        character, bits = _extended(match)
        if bits <= 1 and character.isprintable():
            return Key("text", character)
        modifiers = [modifier for modifier, bit in _MODIFIERS.items() if bits & bit]
        return Key("+".join([*modifiers, _NAMES.get(character, character.lower())]), data)
    return Key(_name(data), data)


def _name(data: str) -> str:
    if data in _NAMES:
        return _NAMES[data]
    if len(data) == 2:
        base = data[1]
        return canonical(f"alt+{'shift+' * base.isupper()}{_name(base) if base <= ' ' or base == chr(127) else base}")
    known = ANSI_SEQUENCES.get(data, ())
    parts = [part for key in (known if isinstance(known, tuple) else (known,)) for part in key.value.split("-")]
    return canonical("+".join(_ALIASES.get(part, part) for part in parts[:-1]) + "+" + parts[-1]) if parts else ""
