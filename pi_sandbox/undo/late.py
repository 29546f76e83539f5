"""Follows what background commands change after a run has been summed up and reviewed."""

import os
from contextlib import suppress

from pi_sandbox.undo import history, records, report


class LateChanges:
    def __init__(self, folder: str, project: str, since: int) -> None:
        self._folder, self._project, self._since = folder, project, since
        self._positions: dict[str, int] = {}
        self._reviewed: set[str] = set()
        self._named: set[str] = set()

    def run_unasked(self) -> list[str]:
        """The files that other programs run by themselves, each once. Only what is new in the logs is read."""
        touched = set()
        for log in history.logs(self._folder):
            start = self._positions.get(log, records.USED_BYTES)
            with suppress(OSError), open(log, "rb") as file:
                file.seek(start)
                for record, end in records.unpack(file.read(), 0):
                    self._positions[log] = start + end
                    if isinstance(record, records.Seal):
                        self._reviewed.update(map(os.fsdecode, record.reviewed))
                    if isinstance(record, records.Before) and record.time > self._since:
                        touched.add(os.fsdecode(record.path))
        found = {path for path in touched - self._named if report.is_run_unasked(path, self._project, self._reviewed)}
        files = sorted(path for path in found if os.path.isfile(path) or os.path.islink(path))
        self._named.update(files)
        return files
