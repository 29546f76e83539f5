"""Before Linux 5.19 a signal can interrupt a call that the gate has made. It comes again, and is not made twice."""

import os
from typing import NamedTuple

from pi_sandbox.gate.call import Call, Handover, Result

# Threads that have died leave theirs behind.
_MAX_KEPT = 64


class _Made(NamedTuple):
    # The call's number and arguments, and the paths that those pointed to, by address.
    registers: tuple[int, ...]
    texts: dict[int, str]
    result: Result


class Undelivered:
    def __init__(self) -> None:
        self.by_thread: dict[int, _Made] = {}

    def keep(self, call: Call, registers: tuple[int, ...], result: Result) -> None:
        """A call that failed, or was left to the kernel, has changed nothing and can be handled afresh."""
        if isinstance(result, Handover) or (result is not None and result >= 0):
            self._drop(call.thread)
            self.by_thread[call.thread] = _Made(registers, call.texts, result)
            if len(self.by_thread) > _MAX_KEPT:
                self._drop(next(iter(self.by_thread)))

    def take(self, call: Call, registers: tuple[int, ...]) -> Result:
        """The result, if this is the thread's interrupted call again. Raises OSError if it is interrupted anew."""
        made = self.by_thread.get(call.thread)
        # A program that was told EINTR goes on, and may well use the same buffer for another path.
        if made and made.registers == registers and all(call.text(at) == text for at, text in made.texts.items()):
            return self.by_thread.pop(call.thread).result
        self._drop(call.thread)
        return None

    def _drop(self, thread: int) -> None:
        if (made := self.by_thread.pop(thread, None)) and isinstance(made.result, Handover):
            os.close(made.result.fd)
