"""The commands that outlive their call. The tool server adopts them, and a shell's are all in its session."""

import asyncio
import os
import signal
from contextlib import suppress

from pi_core.tools import shell
from pi_core.tools.processes import children, with_descendants
from pi_sandbox.wire.tools import Background

_GRACE_SECONDS = 2


def sessions() -> dict[int, list[int]]:
    """Our own children, by the session that they are in."""
    found: dict[int, list[int]] = {}
    for pid in children(os.getpid()):
        with suppress(OSError):
            if (session := os.getsid(pid)) != os.getsid(0) and session not in shell.running:
                found.setdefault(session, []).append(pid)
    return found


def listed() -> list[Background]:
    return [
        Background(session, " & ".join(map(_command_line, pids)), with_descendants(pids))
        for session, pids in sessions().items()
    ]


async def stop(session: int) -> None:
    """It may clean up first."""
    pids = with_descendants(sessions().get(session, []))
    _send(pids, signal.SIGTERM)
    for _ in range(_GRACE_SECONDS * 50):
        await asyncio.sleep(0.02)
        ours = set(with_descendants(children(os.getpid())))
        if not (pids := with_descendants([*ours.intersection(pids), *sessions().get(session, [])])):
            return
    _send(pids, signal.SIGKILL)


def _send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def _command_line(pid: int) -> str:
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return file.read(500).replace(b"\0", b" ").decode(errors="replace").strip()
    return ""
