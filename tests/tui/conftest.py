"""The real command in a real pseudo-terminal, seen through a terminal emulator."""

import fcntl
import os
import select
import struct
import termios
import time

import pyte
import pytest

PATIENCE_SECONDS = 30


class Screen(pyte.Screen):
    """Keeps the rows that scroll off the top."""

    def __init__(self, columns, rows):
        super().__init__(columns, rows)
        self.scrolled = []

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrolled.append(self.row(0))
        super().index()

    def row(self, y):
        return "".join(self.buffer[y][x].data for x in range(self.columns)).rstrip()


class Tty:
    def __init__(self, rig, arguments, columns, rows):
        self.master, self.slave = os.openpty()
        self.modes = termios.tcgetattr(self.slave)
        self.screen = Screen(columns, rows)
        self.stream = pyte.ByteStream(self.screen)
        self.raw = b""
        self.resize(columns, rows)
        rig.env.setdefault("TERM", "xterm-256color")
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.child = rig.start(*arguments, **streams, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))

    @property
    def rows(self):
        return [self.screen.row(y) for y in range(self.screen.lines)]

    @property
    def visible(self):
        return "\n".join(self.rows)

    @property
    def text(self):
        """The scrollback and the screen."""
        return "\n".join([*self.screen.scrolled, *self.rows])

    def read(self, seconds=0.02):
        """Takes in whole frames only."""
        data = b""
        while self.master is not None and select.select([self.master], [], [], seconds)[0]:
            data += os.read(self.master, 1 << 16)
            mid_frame = data.rfind(b"\x1b[?2026h") > data.rfind(b"\x1b[?2026l")
            if not mid_frame:
                break
            seconds = 2
        self.raw += data
        self.stream.feed(data)
        return data

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting; the terminal shows:\n{self.text}"
            if not self.read() and self.child.poll() is not None:
                self.read()
                assert condition(), f"exit status {self.child.returncode}; the terminal shows:\n{self.text}"

    def see(self, *texts):
        self.until(lambda: all(text in self.visible for text in texts))

    def gone(self, text):
        self.until(lambda: text not in self.visible)

    def idle(self):
        self.until(lambda: "tools: " in self.visible and "esc to stop" not in self.visible)

    def press(self, keys):
        # Keys that joined an unread line would pass for a paste.
        deadline = time.monotonic() + 2
        while select.select([self.slave], [], [], 0)[0] and time.monotonic() < deadline:
            self.read(0.002)
        data = keys.encode()
        while data:
            data = data[os.write(self.master, data[:1024]) :]
            self.read(0)

    def enter(self, line):
        """A shell command that came all at once would count as pasted."""
        if line.startswith("!"):
            self.press("!")
            self.see("shell command, outside")
        self.press(line.removeprefix("!") + "\r")

    def type(self, line):
        """As a person does, who presses Enter once the text is there."""
        self.press(line)
        self.see(f"> {line}")
        self.press("\r")

    def ask(self, prompt, answer):
        self.enter(prompt)
        self.see(answer)
        self.idle()

    def answer(self, title, keys):
        """A panel takes keys once it shows its hints."""
        self.see(title, "esc c")
        self.press(keys)

    def cell(self, text):
        """The first character of that text, with its colours."""
        y = next(y for y, row in enumerate(self.rows) if text in row)
        return self.screen.buffer[y][self.rows[y].index(text)]

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def exit_status(self):
        self.until(lambda: self.child.poll() is not None)
        while self.read(0):
            pass
        return self.child.returncode

    def quit(self):
        self.enter("/quit")
        assert self.exit_status() == 0

    def assert_restored(self):
        assert termios.tcgetattr(self.slave) == self.modes
        assert not self.screen.cursor.hidden
        assert self.raw.rfind(b"\x1b[?2004l") > self.raw.rfind(b"\x1b[?2004h") >= 0
        assert self.raw.rfind(b"\x1b[?2026l") > self.raw.rfind(b"\x1b[?2026h")
        assert "tools: " not in self.visible

    def hang_up(self):
        os.close(self.master)
        self.master = None

    def close(self):
        if self.master is not None:
            self.hang_up()
        os.close(self.slave)


@pytest.fixture
def open_tty(make_rig):
    opened = []

    def start(rig, *arguments, columns=90, rows=30, wait=True):
        opened.append(tty := Tty(rig, arguments, columns, rows))
        if wait:
            tty.idle()
        return tty

    yield start
    for tty in opened:
        tty.close()
