"""Keeps the journals within their limits of size and age."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from pi_sandbox.kernel.paths import entries
from pi_sandbox.places import Places
from pi_sandbox.removal import remove_tree
from pi_sandbox.undo import history, records

# For each project.
MAX_BYTES, MAX_RUNS, MAX_DAYS = 4 << 30, 200, 14
_DAY = 86400
_WAIT_SECONDS = 0.2


def prune(places: Places) -> None:
    """This project's journal, and once a day every other. Deleting a large run goes on in the background."""
    journals, stamp = {str(places.journal)}, places.state / "undo-pruned"
    with suppress(OSError):
        if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > _DAY:
            journals.update(map(str, places.project_state.parent.glob(f"*/{places.journal.name}")))
            stamp.touch()
    dropped = [path for journal in journals for path in drop_old_runs(journal)]
    if dropped:
        thread = threading.Thread(target=_delete, args=[dropped, stamp if len(journals) > 1 else None], daemon=True)
        thread.start()
        thread.join(_WAIT_SECONDS)


def drop_old_runs(journal: str) -> list[str]:
    """Gives the folders to delete. They are renamed first, so that half a run is never read."""
    total, oldest = 0, time.time() - MAX_DAYS * _DAY
    for position, folder in enumerate(history.run_folders(journal)):
        with suppress(OSError):
            total += sum(map(_bytes_used, history.logs(folder)))
            if (position and total > MAX_BYTES) or position >= MAX_RUNS or os.stat(folder).st_mtime < oldest:
                os.rename(folder, f"{folder}.old")
                Path(f"{folder}.lock").unlink(missing_ok=True)
    return [entry.path for entry in entries(journal) if entry.name.endswith(".old")]


def _bytes_used(log: str) -> int:
    with open(log, "rb") as file:
        return int.from_bytes(file.read(records.USED_BYTES))


def _delete(folders: list[str], stamp: Path | None) -> None:
    """If the program ends first, the missing stamp makes the next run look at every journal again."""
    with suppress(OSError):
        if stamp:
            stamp.unlink()
        for folder in folders:
            remove_tree(folder)
        if stamp:
            stamp.touch()
