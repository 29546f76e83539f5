"""`diff` and `undo`, for a session and for the command line."""

import os
from functools import partial

from anyio.to_thread import run_sync
from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.ui import Dialog, Ui
from pi_sandbox.places import Places
from pi_sandbox.undo import history, report
from pi_sandbox.undo.diff import diff as unified_diff
from pi_sandbox.undo.history import Recorded
from pi_sandbox.undo.lock import locked
from pi_sandbox.undo.plan import Plan, plan
from pi_sandbox.undo.restore import restore

OPTIONS = {
    "diff": {"--list": "list the runs that changed files"},
    "undo": {"--list": "list the runs that changed files", "--yes": "do not ask", "--redo": "take back the last undo"},
}
_NO_RUN = "No run has changed files here. Runs are kept by the folder in which the agent started."


class Commands:
    """Large runs take seconds to read and to restore, so that is done in threads. Each method raises UserError."""

    def __init__(self, places: Places, ui: Ui, session: str = "") -> None:
        self._places, self._ui, self._session = places, ui, session
        self._journal, self._project = os.path.realpath(places.journal), str(places.project)

    async def diff(self, words: list[str]) -> None:
        options, wanted = _parse("diff", words)
        if "--list" in options:
            return self._ui.show(await run_sync(self._list))
        recorded = await run_sync(self._choose, wanted)
        self._ui.show(f"{report.heading(recorded)}\nChanged {report.summary(recorded.changes, self._project)}.")
        if text := await run_sync(unified_diff, recorded, self._project):
            self._ui.show(text, "diff")

    async def undo(self, words: list[str]) -> str | None:
        """Says what was restored, if anything was."""
        options, wanted = _parse("undo", words)
        if "--list" in options:
            self._ui.show(await run_sync(self._list))
            return None
        recorded = await run_sync(self._choose, wanted, "--redo" in options)
        with locked(recorded.folder) as is_free:
            if not is_free:
                raise UserError(f"{report.heading(recorded)}\nThat run is under way, or being undone. Wait for it.")
            if "--yes" not in options and not await self._confirm(recorded):
                return None
            # Planned anew, since files may have changed while the person thought.
            done = await run_sync(lambda: restore(recorded, plan(recorded), self._session))
        said = self._outcome("Undid", done, recorded)
        if not recorded.is_undone:
            advice = "\nFree some space and undo again, for the rest."
        elif done.changes and not recorded.run.is_undo:
            advice = f"\n`{'/' if self._session else 'pi-sandbox '}undo --redo` takes this back."
        else:
            advice = ""
        self._ui.show(said + advice)
        return said if done.changes else None

    async def review(self, recorded: Recorded, paths: list[str]) -> str | None:
        """Shows the changed files that other programs run unasked, and undoes them if the person wishes."""
        message = f"This run changed what other programs run without asking: {report.names(paths, self._project)}"
        if not self._ui.has_ui:
            self._ui.notify(None, f"{message}. Look with `pi-sandbox diff`.", "warning")
            return None
        shown = await run_sync(unified_diff, recorded, self._project, paths)
        dialog = Dialog("select", "Keep these changes?", message, ("Keep", "Undo"), diff=shown)
        if await self._ui.ask(None, dialog) != "Undo":
            return None
        planned = await run_sync(plan, recorded, set(paths))
        done = await run_sync(partial(restore, recorded, planned, self._session, whole=False))
        self._ui.notify(None, said := self._outcome("Undid", done, recorded))
        return said

    async def _confirm(self, recorded: Recorded) -> bool:
        outcome = self._outcome("This undoes", await run_sync(plan, recorded), recorded)
        message = f"{report.heading(recorded)}\n{outcome}"
        if not self._ui.has_ui:
            raise UserError(f"{message}\nNothing was changed, as there is nobody to ask. Add --yes.")
        title = "Take back this undo?" if recorded.run.is_undo else "Undo this run?"
        return await self._ui.ask(None, Dialog("confirm", title, message)) is True

    def _choose(self, wanted: str | None, redo: bool = False) -> Recorded:
        if wanted:
            return history.by_id(self._journal, wanted)
        found = None if redo else history.latest(self._journal, self._session)
        if not (found := found or history.latest(self._journal, self._session, undos=True)):
            raise UserError("There is no undo to take back." if redo else self._nothing_here())
        return found

    def _nothing_here(self) -> str:
        if history.run_folders(self._journal):
            return "No run is left to show or undo. Add --list."
        for folder in self._places.project.parents:
            if history.run_folders(str(replace(self._places, project=folder).journal)):
                return f"No run was started in this folder. Try again in {report.spelt(str(folder))}."
        return _NO_RUN

    def _list(self) -> str:
        runs = history.recorded_runs(self._journal)
        lines = [f"{report.heading(found)}: {report.summary(found.changes, self._project)}" for found in runs]
        return "\n".join(lines) or _NO_RUN

    def _outcome(self, verb: str, planned: Plan, recorded: Recorded) -> str:
        changes = "an earlier undo, which had changed" if recorded.run.is_undo else "the changes to"
        what = f"{changes} {report.summary(planned.changes, self._project)}" if planned.changes else "nothing"
        return "\n".join([f"{verb} {what}.", *report.left_alone(planned, self._project)])


def _parse(command: str, words: list[str]) -> tuple[set[str], str | None]:
    options = {"--yes" if word == "-y" else word for word in words if word.startswith("-")}
    ids = [word for word in words if not word.startswith("-")]
    if len(ids) > 1 or not options <= OPTIONS[command].keys():
        raise UserError(f"{command} takes the id of one run, and {', '.join(OPTIONS[command])}.")
    return options, next(iter(ids), None)
