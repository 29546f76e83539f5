"""What the zygote undoes if the host is killed while tools run, since the host then never looks again.

The will is an unnamed file that only those two hold: a byte that says whether tools are running, then the watch.
"""

import marshal
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import structs

from pi_sandbox.access.workspace import Workspace
from pi_sandbox.gate.watch import Watch
from pi_sandbox.wire.unnamed import unnamed_file

_UNREPORTED = "unreported"


class Will:
    def __init__(self, watch: Watch) -> None:
        self.fd = unnamed_file()
        self._watch = watch
        self._revision = -1

    def update(self, *, tools_run: bool) -> None:
        """While no tool runs, any change is the user's own, and must stay."""
        watch = self._watch
        if tools_run and self._revision != watch.revision:
            state = vars(watch) | {"workspace": structs.asdict(watch.workspace)}
            os.pwrite(self.fd, marshal.dumps(state), 1)
            self._revision = watch.revision
        os.pwrite(self.fd, bytes([tools_run]), 0)


class _Inherited(Watch):
    def __init__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, workspace=Workspace(**state["workspace"]))

    def _mount_points(self) -> set[str]:
        return self._mounted


def carry_out(fd: int) -> None:
    """In the zygote, once no command is left."""
    watch = _Inherited(marshal.loads(os.pread(fd, os.fstat(fd).st_size, 1)))
    if reports := watch.undo():
        os.makedirs(watch.keep_in, 0o700, exist_ok=True)
        with open(f"{watch.keep_in}/{_UNREPORTED}", "ab") as file:
            file.writelines(os.fsencode(f"After the agent was killed: {report}\0") for report in reports)


def take_reports(keep_in: Path) -> list[str]:
    """What was undone after earlier runs, once."""
    with suppress(OSError):
        reports = os.fsdecode((keep_in / _UNREPORTED).read_bytes()).split("\0")[:-1]
        (keep_in / _UNREPORTED).unlink()
        return reports
    return []
