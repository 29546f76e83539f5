"""The terminal: rows printed into the normal scrollback, and below them a frame that prompt_toolkit redraws."""

import math
import os
import sys
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import cast

import anyio
from msgspec import Struct
from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.input.vt100 import raw_mode
from prompt_toolkit.layout import BufferControl, HSplit, Layout, UIContent, UIControl, VerticalAlign, Window
from prompt_toolkit.layout.processors import TabsProcessor
from prompt_toolkit.layout.screen import Char, Screen
from prompt_toolkit.styles import DynamicStyle, Style

from pi_core.frontends.tui.keys import ESCAPE_SECONDS, Key, KeyInput
from pi_core.frontends.tui.lines import FILL, Line, Span
from pi_core.frontends.tui.output import Output, colour_depth, rewraps
from pi_core.text import one_line

FRAME_SECONDS = 0.025
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"


class Frame(Struct):
    """Rows, perhaps with a text field between them. Each row of the field starts with two cells of `gutter`."""

    above: list[Line]
    below: list[Line] = []
    field: Buffer | None = None
    field_rows: int = 0
    gutter: tuple[Span, Span] = (("", "> "), ("", "  "))

    @property
    def height(self) -> int:
        return len(self.above) + self.field_rows + len(self.below)


class _Rows(UIControl):
    def __init__(self, rows: Callable[[], list[Line]]) -> None:
        self.rows = rows

    def create_content(self, width: int, height: int) -> UIContent:
        rows = cast(list[StyleAndTextTuples], self.rows())
        return UIContent(rows.__getitem__, len(rows), show_cursor=False)

    def window(self) -> Window:
        return Window(self, height=lambda: len(self.rows()))


class Display:
    def __init__(self, compose: Callable[[], Frame], press: Callable[[Key], None]) -> None:
        """`compose` is called for each frame, and may print."""
        self._compose, self._press = compose, press
        self._send_keys, self._keys = anyio.create_memory_object_stream[list[Key]](math.inf)
        self._frame = Frame([])
        self._title = ""
        self.rewraps = rewraps(os.environ)
        # At least this many printed rows are still on screen, right above the frame.
        self.on_screen = 0
        self._drawn: Screen | None = None
        # The first is set for the last frame, the second after it.
        self.stopping = False
        self.closed = False
        self.set_style(Style([]))
        # A file of its own, so that nothing is left in sys.stdout's buffer after a hang-up.
        stdout = open(sys.stdout.fileno(), "w", encoding=sys.stdout.encoding, closefd=False)  # noqa: SIM115
        self._output = cast(Output, Output.from_pty(stdout, os.environ.get("TERM"), colour_depth(os.environ)))
        self._output.enable_cpr = False
        self._field = BufferControl(input_processors=[TabsProcessor(char1=" ", char2=" ")])
        field = Window(
            self._field, height=lambda: self._frame.field_rows, wrap_lines=True, get_line_prefix=self._gutter
        )
        windows = [_Rows(lambda: self._frame.above).window(), field, _Rows(lambda: self._frame.below).window()]
        self._app: Application[None] = Application(
            Layout(HSplit(windows, align=VerticalAlign.TOP, window_too_small=Window()), field),
            DynamicStyle(lambda: self._style),
            include_default_pygments_style=False,
            erase_when_done=True,
            min_redraw_interval=FRAME_SECONDS,
            max_render_postpone_time=None,
            terminal_size_polling_interval=None,
            before_render=lambda _: self._begin_frame(),
            after_render=lambda _: self._note_frame(),
            input=KeyInput(sys.stdin, self._read),
            output=self._output,
        )
        self._app.ttimeoutlen = ESCAPE_SECONDS
        # Remembers the modes that the terminal has now.
        self._modes = raw_mode(sys.stdin.fileno())

    async def run(self, live: Callable[[], None]) -> None:
        """Until `stop`. Raises EOFError when the terminal is gone. However it ends, the terminal is as it was."""
        self._output.write_raw(_SAVE_TITLE)
        try:
            await self._app.run_async(live, set_exception_handler=False, handle_sigint=False)
        finally:
            self.closed = True
            self._output.write_raw(_RESTORE_TITLE)
            self._end_frame()
            if not os.isatty(sys.stdout.fileno()):
                # It has hung up, and a failed write must not cut the shutdown short.
                with open(os.devnull, "wb") as null:
                    os.dup2(null.fileno(), 1)
                    os.dup2(null.fileno(), 2)

    def stop(self, error: Exception | None = None) -> None:
        self.stopping = True
        if not self._app.future or self._app.is_done:
            return
        if error:
            self._app.exit(exception=error)
        else:
            self._app.exit()

    def refresh(self) -> None:
        self._app.invalidate()

    @property
    def size(self) -> tuple[int, int]:
        rows, columns = self._output.get_size()
        return columns, rows

    def set_style(self, style: Style) -> None:
        self._style = style
        self._attributes = lru_cache(1024)(style.get_attrs_for_style_str)

    def set_title(self, title: str) -> None:
        if title != self._title:
            self._title = title
            self._output.set_title(one_line(title))

    def alert(self, title: str, text: str) -> None:
        """kitty has a sequence of its own. A terminal that knows neither shows nothing."""
        title, text = one_line(title).replace(";", ","), one_line(text)
        is_kitty = os.environ.get("TERM") == "xterm-kitty"
        self._output.write_raw(f"\x1b]99;;{title}: {text}\x1b\\" if is_kitty else f"\x1b]777;notify;{title};{text}\a")
        self.refresh()

    def ring(self) -> None:
        self._output.write_raw("\a")

    def copy(self, data: bytes) -> None:
        """By way of the terminal (OSC 52), which also works over SSH."""
        self._output.write_raw(f"\x1b]52;c;{b64encode(data).decode()}\x07")

    def print(self, rows: list[Line]) -> None:
        output, depth, current = self._output, self._app.color_depth, ""
        self._app.renderer.erase()
        # Should the terminal count a row wider than we do, its end must not pass for a row of its own.
        output.disable_autowrap()
        for row in rows:
            for style, text in (*row, ("", "\r\n")):
                if text and style != current:
                    current = style
                    output.set_attributes(self._attributes(style), depth)
                if text and style.endswith(FILL):
                    output.erase_end_of_line()  # Spaces would be copied, and wrapped when the window shrinks.
                else:
                    output.write(text)
        output.enable_autowrap()
        self.on_screen += len(rows)
        output.flush()

    def erase_printed(self, rows: int) -> None:
        """Take back the last printed rows, as far as they are still on screen."""
        self._app.renderer.erase()
        self._output.cursor_up(min(rows, self.size[1]))
        self.on_screen = max(self.on_screen - rows, 0)
        self._output.erase_down()

    def erase_rewrapped_frame(self, lost_height: int) -> None:
        """After a resize. prompt_toolkit would erase the frame as it was drawn, and not as it is wrapped now."""
        screen, width, gained_above = self._drawn, max(self.size[0], 1), 0
        on_screen = self.on_screen - max(lost_height, 0)
        if screen:
            cursor = screen.get_cursor_position(self._app.layout.current_window)
            gained = [self._last_column(screen.data_buffer[y]) // width for y in range(screen.height)]
            gained_above = sum(gained[: cursor.y]) + cursor.x // width
            on_screen -= sum(gained)
        self.erase_printed(gained_above)
        self.on_screen = max(on_screen, 0)

    def _last_column(self, row: Mapping[int, Char]) -> int:
        return max(
            (x for x, cell in row.items() if cell.char != " " or self._attributes(cell.style).bgcolor), default=0
        )

    def restore(self) -> None:
        """For an exit that cannot wait for `run` to return."""
        self._app.renderer.erase()
        self._output.write_raw(_RESTORE_TITLE)
        self._end_frame()
        self._modes.__exit__()

    def suspend(self) -> None:
        self.on_screen = 0  # The shell's rows come between.
        self._app.suspend_to_background()

    def _gutter(self, line: int, wrapped: int) -> StyleAndTextTuples:
        return [self._frame.gutter[bool(line or wrapped)]]

    def _read(self, keys: list[Key]) -> None:
        if keys:
            self._send_keys.send_nowait(keys)

    async def serve_keys(self) -> None:
        """Keys are acted on in a task, since anyio cannot be used from prompt_toolkit's callbacks."""
        async for keys in self._keys:
            with self._stopping_on_error():
                for key in keys:
                    self._press(key)
            self.refresh()

    def _begin_frame(self) -> None:
        """Erasing, printing and redrawing go out in one synchronised write, so nothing flickers."""
        self._output.holding = True
        self._output.write_raw("\x1b[?2026h")
        with self._stopping_on_error():
            self._frame = self._compose()
            self._field.buffer = self._frame.field or self._field.buffer

    def _note_frame(self) -> None:
        self._drawn = self._app.renderer.last_rendered_screen
        self.on_screen = max(min(self.on_screen, self.size[1] - (self._drawn.height if self._drawn else 0)), 0)
        self._end_frame()

    def _end_frame(self) -> None:
        self._output.write_raw("\x1b[?2026l")
        self._output.holding = False
        self._output.flush()

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """The event loop would only log a callback's exception, over a screen left in raw mode."""
        try:
            yield
        except Exception as error:
            self.stop(error)
