"""The conversation on its way to the scrollback: blocks are printed once, in the order they were added."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from pi_core.frontends.tui.lines import DIM, Line, clip, wrapped_height

# Laying out stops after this long, so that keys are read between two frames.
SLICE_SECONDS = 0.015
REMEMBERED_BLOCKS = 500
_PREVIEWED_BLOCKS = 8


class Look(Struct, frozen=True):
    width: int
    expanded: bool = False
    hide_thinking: bool = False
    # An extension, and its words for thinking that is hidden.
    thinking_label: tuple[str, str] | None = None


class Block:
    """Something finished, which can be laid out at any width."""

    starts_exchange = False

    def ready(self, look: Look) -> bool:
        """False for the short time that an extension is given to draw it."""
        return True

    def lines(self, look: Look) -> list[Line]:
        raise NotImplementedError


class Drawn(Block):
    def __init__(self, draw: Callable[[Look], list[Line]], *, starts_exchange: bool = False) -> None:
        self._draw, self.starts_exchange = draw, starts_exchange

    def lines(self, look: Look) -> list[Line]:
        return self._draw(look)


class _Printed(Struct):
    block: Block
    look: Look
    rows: list[Line]
    repeated: bool = False

    def rows_like(self, look: Look) -> list[Line]:
        """Its rows, had it been printed at that look's width."""
        return self.rows if look.width == self.look.width else self.block.lines(replace(self.look, width=look.width))


class _Repeat(Block):
    """A block in the scrollback, where it cannot be changed. Empty unless the look shows more of it."""

    def __init__(self, original: _Printed) -> None:
        self._original = original

    def ready(self, look: Look) -> bool:
        return self._original.block.ready(look)

    def lines(self, look: Look) -> list[Line]:
        old, new = self._original.rows_like(look), self._original.block.lines(look)
        return new if new != old and len(new) >= len(old) else []


class _RepeatHeading(Block):
    def __init__(self, repeats: list[_Repeat]) -> None:
        self._repeats = repeats

    def ready(self, look: Look) -> bool:
        return all(repeat.ready(look) for repeat in self._repeats)

    def lines(self, look: Look) -> list[Line]:
        shown = any(repeat.lines(look) for repeat in self._repeats)
        return [[], clip([(DIM, " From further up:")], look.width - 1)] if shown else []


class Transcript:
    def __init__(self, changed: Callable[[], None]) -> None:
        self.look = Look(80)
        self._changed = changed
        self._waiting: deque[Block] = deque()
        self._printed: deque[_Printed] = deque(maxlen=REMEMBERED_BLOCKS)

    def add(self, *blocks: Block) -> None:
        for block in blocks:
            block.ready(self.look)  # So that extensions draw them all at the same time.
        self._waiting.extend(blocks)
        self._changed()

    def behind(self) -> bool:
        return bool(self._waiting) and self._waiting[0].ready(self.look)

    def take(self, *, everything: bool = False) -> list[Line]:
        """The next rows to print."""
        rows: list[Line] = []
        deadline = time.monotonic() + SLICE_SECONDS
        while self._waiting and (everything or (self.behind() and time.monotonic() < deadline)):
            block = self._waiting.popleft()
            lines = block.lines(self.look)
            self._printed.append(_Printed(block, self.look, lines))
            rows += lines
        return rows

    def preview(self, unfinished: Iterable[Block]) -> list[Line]:
        """What is shown above the editor until it can be printed."""
        if self.behind():
            return []
        blocks = islice(self._waiting, _PREVIEWED_BLOCKS)
        shown = [*blocks, *(unfinished if len(self._waiting) <= _PREVIEWED_BLOCKS else ())]
        for block in shown:
            block.ready(self.look)
        return [row for block in shown for row in block.lines(self.look)]

    def tail(self, height: int) -> list[Line]:
        """The last printed rows, laid out again."""
        rows: list[Line] = []
        for printed in reversed(self._printed):
            if len(rows) >= height:
                break
            printed.look, printed.rows = self.look, printed.block.lines(self.look)
            rows[:0] = printed.rows
        return rows[max(len(rows) - height, 0) :]

    def rewind(self, on_screen: int, wrapped_at: int | None) -> int:
        """Print again the blocks that lie wholly in the last `on_screen` rows. Gives the rows to erase.

        `wrapped_at` is the width at which the terminal wraps rows that were printed wider, if it does.
        """
        rows = 0
        while self._printed and rows + (height := wrapped_height(self._printed[-1].rows, wrapped_at)) <= on_screen:
            rows += height
            self._take_back()
        return rows

    def restyle(self, look: Look, on_screen: int, wrapped_at: int | None) -> int:
        """Like `rewind`. Of what has left the screen, only blocks that change are printed a second time."""
        self.look, waiting = look, len(self._waiting)
        rows = self.rewind(on_screen, wrapped_at)
        if self._printed and rows < on_screen:
            cut = self._printed[-1]
            if not cut.block.ready(look) or cut.block.lines(look) != cut.rows_like(look):
                rows += wrapped_height(cut.rows, wrapped_at)
                self._take_back()
        if not any(block.starts_exchange for block in islice(self._waiting, len(self._waiting) - waiting)):
            self._repeat_exchange()
        self._changed()
        return rows

    def _take_back(self) -> None:
        self._waiting.appendleft(self._printed.pop().block)
        self._waiting[0].ready(self.look)

    def _repeat_exchange(self) -> None:
        repeats: list[_Repeat] = []
        for printed in reversed(self._printed):
            if not (printed.repeated or isinstance(printed.block, _RepeatHeading)):
                printed.repeated = True
                repeats.insert(0, _Repeat(printed))
            if printed.block.starts_exchange:
                break
        if repeats:
            self.add(_RepeatHeading(repeats), *repeats)
