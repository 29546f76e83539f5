"""What print, JSON and RPC mode share: output, signals and an orderly end."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from pi_core.errors import UserError
from pi_core.frontends.base import Frontend, Start
from pi_core.frontends.signals import watch_signals
from pi_core.frontends.stdio import Output
from pi_core.ui import Level

if TYPE_CHECKING:
    from pi_core.agent.agent import Agent

# How long a reader gets to take the last output after a signal.
LAST_WORDS_SECONDS = 1
BROKEN_PIPE_STATUS = 141


class Headless(Frontend):
    sigint_ends = True
    # These exist from `run` on. The tasks last until the session has shut down.
    agent: "Agent"
    output: Output
    tasks: TaskGroup

    async def serve(self, start: Start) -> int:
        """The mode's own work, which `stop` cancels."""
        raise NotImplementedError

    async def wind_down(self) -> None:
        """After `serve`, before the session shuts down."""

    async def run(self, agent: "Agent", start: Start) -> int:
        if not sys.stdout:
            raise UserError("Standard output is closed. Redirect it to /dev/null to discard it.")
        self.agent, self.output = agent, Output(1)
        self._status = 0
        self._serving, self._flushing = anyio.CancelScope(), anyio.CancelScope()
        self._flushed = anyio.Event()
        async with anyio.create_task_group() as self.tasks:
            await self.tasks.start(watch_signals, self._on_signal, None if self.sigint_ends else agent.abort)
            self.tasks.start_soon(self._watch_output)
            try:
                outcome: int | UserError = await self._session(start)
            except UserError as error:
                outcome = error  # Raised outside the task group, which would wrap it.
            self.output.close()
            with self._flushing:
                if self._status:
                    self._flushing.deadline = anyio.current_time() + LAST_WORDS_SECONDS
                await self._flushed.wait()
            self.tasks.cancel_scope.cancel()
        if isinstance(outcome, UserError):
            raise outcome
        return self._status or outcome

    def stop(self, status: int) -> None:
        self._status = self._status or status
        self.agent.abort()
        self._serving.cancel()

    def notify(self, source: str | None, message: str, level: Level = "info") -> None:
        # With no standard error, `print` would fall back on standard output.
        if sys.stderr:
            with suppress(OSError):
                super().notify(source, message, level)

    async def _session(self, start: Start) -> int:
        try:
            with self._serving:
                return await self.serve(start)
            return 0
        finally:
            await self.wind_down()
            await self.agent.lifecycle.shutdown()

    def _on_signal(self, status: int) -> None:
        self._flushing.deadline = anyio.current_time() + LAST_WORDS_SECONDS
        self.stop(status)

    async def _watch_output(self) -> None:
        await self.output.wait()
        if isinstance(error := self.output.error, ConnectionError):
            self.stop(BROKEN_PIPE_STATUS)
        elif error:
            self.notify(None, f"Cannot write the output: {error.strerror}. Check what reads or stores it.", "error")
            self.stop(1)
        self._flushed.set()
