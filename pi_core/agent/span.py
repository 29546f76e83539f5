"""Tells the owner of the built-in tools when work starts and when all of it has ended.

A subagent may outlast the run that started it, or start with none. Runs and subagents that overlap count as one.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pi_core.abort import Signal
from pi_core.agent.state import RunState
from pi_core.agent.work import Work
from pi_core.tool import RunObserver


class RunSpan:
    def __init__(self, observer: RunObserver, state: RunState, work: Work, quitting: Signal) -> None:
        self._observer, self._state, self._work, self._quitting = observer, state, work, quitting
        self._members = 0
        self._ending = False

    def enter(self, prompt: str) -> None:
        self._members += 1
        if self._members == 1:
            self._observer.run_started(prompt)

    async def leave(self) -> None:
        """The caller keeps new prompts waiting. Raises UserError."""
        self._members -= 1
        if self._members:
            return
        self._ending = True
        try:
            with self._work.operation() as signal, signal.following(self._quitting):
                await self._observer.run_ended(signal)
        finally:
            self._ending = False
            self._work.note_change()

    @asynccontextmanager
    async def joined(self, prompt: str) -> AsyncIterator[None]:
        """For a subagent. The agent is not idle during the block."""
        with self._work.busy():
            await self._work.until(lambda: not self._ending)
            self.enter(prompt)
            try:
                yield
            finally:
                # In a task of its own, as a handler of the prompt being admitted may be waiting for this subagent.
                self._work.spawn_busy(self._leave_between_prompts)

    async def _leave_between_prompts(self) -> None:
        await self._state.wait_to("admit", undo="done")
        try:
            await self.leave()
        finally:
            self._state.take("done")
