"""The best ratio to Pi that our design could reach on each workload of race.py, with a stand-in that checks nothing.

    python benchmarks/floors.py --pi PI [--language ts] [--runs 5] [WORKLOAD ...]

For `many_files` the stand-in's command runs behind a gate that only makes each call: no guard, no lock, no journal.
"""

import argparse
import marshal
import os
import socket
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import COMMAND, Rig
from race import GOALS, Workload, megabytes, memory, prepare, timed, workloads

from pi_sandbox.gate.call import Call
from pi_sandbox.gate.calls import trap_filter
from pi_sandbox.gate.files import AT_REMOVEDIR
from pi_sandbox.kernel import notify, seccomp
from pi_sandbox.kernel.process import forbid_new_privileges

STAND_IN = Path(__file__).with_name("stand_in.py")


def make_calls(listener: notify.Listener) -> None:
    opening, removing = seccomp.number("openat"), seccomp.number("unlinkat")
    with suppress(OSError):
        while True:
            call_id, thread, number, base, address, flags, mode, *_ = listener.receive()
            call = Call(call_id, thread, listener)
            if number not in (opening, removing) or (path := call.text(address)).startswith("/"):
                listener.proceed(call_id)
                continue
            entry, result = call.entry(base, path), 0
            if number == opening:
                fd = os.open(entry.name, flags & 0x7FFFFFFF, mode & 0o777, dir_fd=entry.fd)
                result = listener.hand_over(call_id, thread, fd, flags, None)
                os.close(fd)
            else:
                (os.rmdir if flags & AT_REMOVEDIR else os.unlink)(entry.name, dir_fd=entry.fd)
            call.close()
            listener.answer(call_id, result)


def stand_in(rig: Rig, plan: Path, *, gated: bool) -> float:
    ours, theirs = socket.socketpair()

    def trap() -> None:
        forbid_new_privileges()
        socket.send_fds(theirs, [b"."], [notify.install(trap_filter())[0]])

    rig.model.requests.clear()
    command, start = [sys.executable, STAND_IN, plan], time.perf_counter()
    with (
        ours,
        theirs,
        subprocess.Popen(command, cwd=rig.project, env=rig.env, preexec_fn=trap if gated else None) as it,
    ):
        if gated:
            listener = notify.Listener(socket.recv_fds(ours, 1, 1)[1][0], False)
            threading.Thread(target=make_calls, args=[listener], daemon=True).start()
    if it.returncode:
        raise SystemExit("the stand-in failed")
    return time.perf_counter() - start


def stand_in_memory(rig: Rig, plan: Path) -> float:
    command, pipe, total = [sys.executable, STAND_IN, plan, "hold"], subprocess.PIPE, 0.0
    with subprocess.Popen(command, cwd=rig.project, env=rig.env, stdin=pipe, stdout=pipe, start_new_session=True) as it:
        if not it.stdout.readline():
            raise SystemExit("the stand-in failed")
        # Its workers outlive their parent, so they are found by their session.
        for pid in psutil.pids():
            with suppress(ProcessLookupError, FileNotFoundError):
                total += megabytes(pid) if os.getsid(pid) == it.pid else 0
    return total


def write_plan(rig: Rig, work: Workload, language: str) -> Path:
    """From one run of the real agent."""
    timed(rig, work)
    calls = work.replies[0].get("calls", []) if work.replies else []
    plan = {
        "workers": len(work.extensions),
        "language": language,
        "port": rig.model.server_address[1],
        "sizes": [len(body) for _, body in rig.model.requests],
        "session": str(rig.root / "stored.jsonl") if work.history else "",
        "command": calls[0][1].get("command", "") if calls else "",
    }
    (path := rig.root / "plan").write_bytes(marshal.dumps(plan))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pi", required=True)
    parser.add_argument("--language", choices=["py", "ts"], default="py")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("names", nargs="*")
    options, known = parser.parse_args(), workloads(1)
    for name in options.names or [name for name in GOALS if name != "grep_tree"]:
        work = known["cold_10" if name == "memory" else name]
        with Rig(COMMAND, work.replies) as ours, Rig(options.pi, work.replies) as theirs:
            prepare(ours, work.extensions, options.language, work.files)
            prepare(theirs, work.extensions, "ts", work.files)
            plan = write_plan(ours, work, options.language)
            runs, gated = range(options.runs + 1), bool(work.files)
            if name == "memory":
                pairs, unit = [(stand_in_memory(ours, plan), memory(options.pi, "ts")) for _ in runs], "MB"
            else:
                pairs, unit = [(1e3 * stand_in(ours, plan, gated=gated), 1e3 * timed(theirs, work)) for _ in runs], "ms"
        floor, ratio = (statistics.median(column) for column in zip(*[(a, b / a) for a, b in pairs[1:]], strict=True))
        goal = GOALS[name][options.language == "ts"]
        print(f"{name:10} stand-in {floor:6.0f} {unit}   Pi/stand-in {ratio:5.2f}   goal {goal}", flush=True)


if __name__ == "__main__":
    main()
