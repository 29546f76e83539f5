"""What a session says and asks about changed files: the line after each run, `/diff` and `/undo`."""

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio

from pi_core.abort import Signal
from pi_core.errors import UserError
from pi_core.text import one_line
from pi_core.tool import RunObserver
from pi_core.ui import Ui
from pi_sandbox.host.gates import Gates
from pi_sandbox.places import Places
from pi_sandbox.wire.gate import SINCE_UNDO

if TYPE_CHECKING:
    from pi_sandbox.undo.commands import Commands
    from pi_sandbox.undo.history import Recorded
    from pi_sandbox.undo.late import LateChanges


class Changes(RunObserver):
    def __init__(self, gates: Gates, places: Places, ui: Ui, tell_model: Callable[[str], None]) -> None:
        self._gates, self._places, self._ui, self._tell_model = gates, places, ui, tell_model
        self._is_running = False
        self._ended = 0
        self._late: dict[str, LateChanges] = {}
        gates.subscribe(self._warn_of_late_changes)

    def run_started(self, prompt: str) -> None:
        self._is_running = True
        self._gates.begin(one_line(prompt.encode(errors="replace").decode(), 100), is_running=True)

    async def run_ended(self, signal: Signal) -> None:
        try:
            with signal.scope():
                await self._gates.settle()
            self._ended, self._late = time.time_ns(), {}
            if os.path.isdir(folder := f"{self._places.journal}/{self._gates.run.id}"):
                await self._report(folder, signal)
        except (UserError, OSError) as error:
            self._ui.notify(None, f"The run's changes cannot be listed: {error}", "warning")
        finally:
            self._is_running = False

    async def diff(self, arguments: str) -> None:
        await self._commands().diff(arguments.split())

    async def undo(self, arguments: str) -> None:
        if self._is_running:
            raise UserError("A run is under way. Wait for it, or stop it, and then undo.")
        self._gates.begin(SINCE_UNDO, is_running=False)
        for link in list(self._gates.links.values()):
            if link.owner.records_between_runs:
                await link.catch_up()
        self._note_undo(await self._commands().undo(arguments.split()))

    def _commands(self) -> "Commands":
        from pi_sandbox.undo.commands import Commands

        return Commands(self._places, self._ui, self._gates.session)

    async def _report(self, folder: str, signal: Signal) -> None:
        recorded, changed, unasked = await anyio.to_thread.run_sync(self._sum_up, folder)
        if not recorded:
            return
        self._ui.emit({"type": "files_changed", "run": recorded.run.id, "message": changed})
        if self._ui.mode == "tui":
            self._ui.show(f"{changed} /diff shows it, /undo takes it back.")
        else:
            self._ui.notify(None, f"{changed} See `pi-sandbox diff` and `undo`.")
        if unasked:
            with signal.scope():
                self._note_undo(await self._commands().review(recorded, unasked))

    def _sum_up(self, folder: str) -> tuple["Recorded | None", str, list[str]]:
        """The run if it changed anything, that in words, and the files that other programs run unasked."""
        from pi_sandbox.undo import diff, history, prune, report

        recorded, project = history.load(os.path.realpath(folder)), str(self._places.project)
        prune.prune(self._places)
        if not recorded or not recorded.changes:
            return None, "", []
        changed = f"Changed {report.summary(recorded.changes, project)}."
        if lost := recorded.count_not_kept():
            changed += f" {report.count(lost, 'file')} did not fit the journal, and cannot be restored."
        unasked = report.run_unasked(recorded, project)
        return recorded, changed, [path for path in unasked if not diff.is_rewritten_alike(recorded, path)]

    def _warn_of_late_changes(self) -> None:
        """Or a background command could put off a change until the run's review is over."""
        from pi_sandbox.undo import late, report

        folder, project = f"{self._places.journal}/{self._gates.run.id}", str(self._places.project)
        if paths := self._late.setdefault(folder, late.LateChanges(folder, project, self._ended)).run_unasked():
            message = "A background command has changed what other programs run without asking"
            look = f"Look with `pi-sandbox diff {self._gates.run.id[-6:]}`."
            self._ui.notify(None, f"{message}: {report.names(paths, project)}. {look}", "warning")

    def _note_undo(self, said: str | None) -> None:
        if said:
            self._tell_model(f"The user took back changes to files, so read them again before you rely on them. {said}")
