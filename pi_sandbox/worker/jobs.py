"""The commands that outlive their call. The tool server adopts them, and a shell's are all in its session."""

import asyncio
import os
import signal
from contextlib import suppress

from pi_core.tools import shell
from pi_sandbox.wire.tools import Background

_GRACE_SECONDS = 2


def sessions() -> dict[int, list[int]]:
    """Our own children, by the session that they are in."""
    found: dict[int, list[int]] = {}
    for pid in _children(os.getpid()):
        with suppress(OSError):
            if (session := os.getsid(pid)) != os.getsid(0) and session not in shell.running:
                found.setdefault(session, []).append(pid)
    return found


def listed() -> list[Background]:
    return [
        Background(session, " & ".join(map(_command_line, pids)), _with_descendants(pids))
        for session, pids in sessions().items()
    ]


async def stop(session: int) -> None:
    """It may clean up first."""
    pids = _with_descendants(sessions().get(session, []))
    _send(pids, signal.SIGTERM)
    for _ in range(_GRACE_SECONDS * 50):
        await asyncio.sleep(0.02)
        ours = set(_with_descendants(_children(os.getpid())))
        if not (pids := _with_descendants([*ours.intersection(pids), *sessions().get(session, [])])):
            return
    _send(pids, signal.SIGKILL)


def _send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def _children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children") as file:
                found += map(int, file.read().split())
    return found


def _with_descendants(pids: list[int]) -> list[int]:
    found = list(pids)
    for pid in found:
        found += _children(pid)
    return list(dict.fromkeys(found))


def _command_line(pid: int) -> str:
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return file.read(500).replace(b"\0", b" ").decode(errors="replace").strip()
    return ""
