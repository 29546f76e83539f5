"""What a session says and asks about changed files: the line after each run, `/diff` and `/undo`."""

import os
from collections.abc import Callable

import anyio

from pi_core.abort import Signal
from pi_core.errors import UserError
from pi_core.text import one_line
from pi_core.tool import RunObserver
from pi_core.ui import Ui
from pi_sandbox.host.gates import Gates
from pi_sandbox.places import Places


class Changes(RunObserver):
    def __init__(self, gates: Gates, places: Places, ui: Ui, tell_model: Callable[[str], None]) -> None:
        self._gates, self._places, self._ui, self._tell_model = gates, places, ui, tell_model
        self._is_running = False

    def run_started(self, prompt: str) -> None:
        self._is_running = True
        self._gates.begin(one_line(prompt.encode(errors="replace").decode(), 100), is_running=True)

    async def run_ended(self, signal: Signal) -> None:
        try:
            with signal.scope():
                await self._gates.settle()
            if os.path.isdir(folder := f"{self._places.journal}/{self._gates.run.id}"):
                await self._report(folder, signal)
        except (UserError, OSError) as error:
            self._ui.notify(None, f"The run's changes cannot be listed: {error}", "warning")
        finally:
            self._is_running = False

    async def diff(self, arguments: str) -> None:
        from pi_sandbox.undo import commands

        await commands.diff(self._places, self._ui, arguments.split())

    async def undo(self, arguments: str) -> None:
        from pi_sandbox.undo import commands

        if self._is_running:
            raise UserError("A run is under way. Wait for it, or stop it, and then undo.")
        self._gates.begin("Outside a run", is_running=False)
        for link in list(self._gates.links.values()):
            if link.owner.records_between_runs:
                await link.catch_up()
        self._note_undo(await commands.undo(self._places, self._ui, arguments.split()))

    async def _report(self, folder: str, signal: Signal) -> None:
        from pi_sandbox.undo import commands, history, report

        recorded = await anyio.to_thread.run_sync(history.load, folder)
        if recorded and recorded.changes:
            changed = f"Changed {report.summary(recorded.changes, str(self._places.project))}."
            self._ui.emit({"type": "files_changed", "run": recorded.run.id, "message": changed})
            if self._ui.mode == "tui":
                self._ui.show(f"{changed} /diff shows it, /undo takes it back.")
            else:
                self._ui.notify(None, f"{changed} See `pi-sandbox diff` and `undo`.")
            with signal.scope():
                self._note_undo(await commands.review(self._places, self._ui, recorded))
        await anyio.to_thread.run_sync(history.prune, str(self._places.journal))

    def _note_undo(self, said: str | None) -> None:
        if said:
            self._tell_model(f"The user took back changes to files, so read them again before you rely on them. {said}")
