"""What the agent and its extensions can show or ask. Front ends subclass `Ui`, which itself has no person.

`source` is an extension's name; None is the host itself. An extension's text arrives without control
characters, and its lines hold no control sequence but colours and emphasis.
"""

import sys
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from pi_core.messages import Record
from pi_core.text import plain, visible

Mode = Literal["tui", "rpc", "json", "print"]
Level = Literal["info", "warning", "error"]
TextKind = Literal["text", "diff"]
# A widget in the place "editor" is the look of the extension's own editor.
Placement = Literal["aboveEditor", "belowEditor", "editor"]


class Dialog(Record):
    """`text` is the placeholder of an input and the first content of an editor. `timeout` is in seconds.

    Only the host can set `diff`, which is shown in colour after the message, and `secret`, which hides an input.
    """

    kind: Literal["confirm", "select", "input", "editor"]
    title: str
    message: str = ""
    options: tuple[str, ...] = ()
    text: str = ""
    timeout: float | None = None
    diff: str = ""
    secret: bool = False


class DisableRequested(Exception):
    """The person answered an extension's dialog or screen by disabling the extension."""


class ExtensionFailure(Struct, frozen=True):
    name: str
    path: str
    event: str
    cause: str
    traceback: str = ""

    def __str__(self) -> str:
        return f"Extension {self.name} ({self.event}): {self.cause}"


class Screen:
    """An extension's own view: keys go in, styled lines come out."""

    def __init__(self, send_keys: Callable[[str], None]) -> None:
        self.lines: list[str] = []
        self.send_keys = send_keys
        self.on_draw: Callable[[], None] = lambda: None


class Ui:
    mode: Mode = "print"
    has_ui = False
    # Columns and rows that an extension's lines may fill.
    size = (80, 24)

    def notify(self, source: str | None, message: str, level: Level = "info") -> None:
        print(f"[{source}] {message}".replace("\n", f"\n[{source}] ") if source else plain(message), file=sys.stderr)

    def show(self, text: str, kind: TextKind = "text") -> None:
        """What a built-in command has to say. A unified diff is coloured where there are colours."""
        self.notify(None, visible(text) if kind == "diff" else text)

    def emit(self, record: dict[str, object]) -> None:
        """A record of the host's own, with a `type`, for the programs that read JSON and RPC mode."""

    def set_footer(self, key: str, text: str | None) -> None:
        """A few words of the host's own, such as "2 jobs". None removes them."""

    def report(self, failure: ExtensionFailure) -> None:
        self.notify(None, str(failure), "error")

    async def ask(self, source: str | None, dialog: Dialog) -> str | bool | None:
        """The answer, or None when dismissed. Dialogs queue, and cancelling takes one down."""
        return None

    async def show_screen(self, source: str, screen: Screen) -> None:
        """Returns when the person presses Escape. Dialogs go before it; cancelling takes it down."""

    def set_status(self, source: str, key: str, text: str | None) -> None: ...

    def set_widget(self, source: str, key: str, lines: list[str] | None, placement: Placement) -> None: ...

    def set_title(self, source: str, title: str) -> None: ...

    def set_thinking_label(self, source: str, label: str | None) -> None:
        """What stands for thinking that is hidden."""

    def alert(self, source: str, text: str) -> None:
        """A desktop notification."""

    def set_editor_text(self, source: str, text: str) -> None: ...

    def editor_text(self) -> str:
        return ""

    def set_waiting(self, source: str, event: str | None) -> None:
        """A slow handler is being waited for; None when it is over."""

    def clear(self, source: str) -> None:
        """Remove the status and widgets of an extension that has stopped."""

    def quit(self) -> None:
        """An extension asks to end the program, in good order, once the agent is idle."""
