"""`diff` and `undo`, for a session and for the command line."""

import anyio

from pi_core.errors import UserError
from pi_core.ui import Dialog, Ui
from pi_sandbox.places import Places
from pi_sandbox.undo import history, report, restore

OPTIONS = {
    "diff": {"--list": "list the runs that changed files"},
    "undo": {"--list": "list the runs that changed files", "--yes": "do not ask", "--redo": "take back the last undo"},
}


async def diff(places: Places, ui: Ui, words: list[str]) -> None:
    options, wanted = _parse("diff", words)
    if "--list" in options:
        return await _list(places, ui)
    project = str(places.project)
    recorded = await anyio.to_thread.run_sync(history.choose, str(places.journal), wanted)
    ui.show(f"{report.heading(recorded)}\nChanged {report.summary(recorded.changes, project)}.")
    ui.show(await anyio.to_thread.run_sync(report.diff, recorded, project), "diff")


async def undo(places: Places, ui: Ui, words: list[str]) -> str | None:
    """Says what was restored, if anything was."""
    options, wanted = _parse("undo", words)
    if "--list" in options:
        await _list(places, ui)
        return None
    journal, project = str(places.journal), str(places.project)
    if "--redo" in options:
        undos = (found for found in history.recorded_runs(journal) if found.run.is_undo and not found.is_undone)
        if not (wanted := next((found.run.id for found in undos), None)):
            raise UserError("There is no undo to take back.")
    recorded = await anyio.to_thread.run_sync(history.choose, journal, wanted)
    planned = await anyio.to_thread.run_sync(restore.plan, recorded)
    if "--yes" not in options:
        lines = [report.heading(recorded), f"This restores {_restored(planned, project)}."]
        message = "\n".join(lines + report.left_alone(planned, project))
        if not ui.has_ui:
            raise UserError(f"{message}\nNothing was changed, as there is nobody to ask. Add --yes.")
        if await ui.ask(None, Dialog("confirm", "Undo this run?", message)) is not True:
            return None
        planned = await anyio.to_thread.run_sync(restore.plan, recorded)  # Files may have changed meanwhile.
    done = await anyio.to_thread.run_sync(restore.restore, recorded, planned)
    said = "\n".join([f"Restored {_restored(done, project)}.", *report.left_alone(done, project)])
    ui.show(said + "\n`undo --redo` takes this back." * bool(done.changes and not recorded.run.is_undo))
    return said if done.changes else None


async def review(places: Places, ui: Ui, recorded: history.Recorded) -> str | None:
    """Shows the changed files that other programs run unasked, and undoes them if the person wishes."""
    project = str(places.project)
    if not (paths := report.run_unasked(recorded, project)):
        return None
    names = ", ".join(report.name(path, project) for path in paths[: report.MAX_NAMED])
    message = (
        f"This run changed what other programs run without asking: {names}{', …' * (len(paths) > report.MAX_NAMED)}"
    )
    if not ui.has_ui:
        ui.notify(None, f"{message}. Look with `pi-sandbox diff`.", "warning")
        return None
    shown = await anyio.to_thread.run_sync(report.diff, recorded, project, paths)
    if await ui.ask(None, Dialog("select", "Keep these changes?", message, ("Keep", "Undo"), diff=shown)) != "Undo":
        return None
    done = restore.restore(recorded, restore.plan(recorded, set(paths)), whole=False)
    said = "\n".join([f"Restored {_restored(done, project)}.", *report.left_alone(done, project)])
    ui.notify(None, said)
    return said


def _restored(planned: restore.Plan, project: str) -> str:
    return report.summary(planned.changes, project)


async def _list(places: Places, ui: Ui) -> None:
    def lines() -> list[str]:
        runs = history.recorded_runs(str(places.journal))
        return [f"{report.heading(found)}: {report.summary(found.changes, str(places.project))}" for found in runs]

    ui.show("\n".join(await anyio.to_thread.run_sync(lines)) or "No run has changed files here.")


def _parse(command: str, words: list[str]) -> tuple[set[str], str | None]:
    options = {"--yes" if word == "-y" else word for word in words if word.startswith("-")}
    ids = [word for word in words if not word.startswith("-")]
    if len(ids) > 1 or not options <= OPTIONS[command].keys():
        raise UserError(f"{command} takes the id of one run, and {', '.join(OPTIONS[command])}.")
    return options, next(iter(ids), None)
