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

from common import COMMAND, Rig
from race import GOALS, Workload, prepare, timed, workloads

from pi_sandbox.gate.call import Call
from pi_sandbox.gate.calls import trap_filter
from pi_sandbox.gate.files import AT_REMOVEDIR
from pi_sandbox.kernel import notify, seccomp
from pi_sandbox.kernel.process import forbid_new_privileges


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
    command, start = [sys.executable, Path(__file__).with_name("stand_in.py"), plan], time.perf_counter()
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
    for name in options.names or [name for name in known if name != "grep_tree"]:
        work = known[name]
        with Rig(COMMAND, work.replies) as ours, Rig(options.pi, work.replies) as theirs:
            prepare(ours, work.extensions, options.language, work.files)
            prepare(theirs, work.extensions, "ts", work.files)
            plan = write_plan(ours, work, options.language)
            pairs = [
                (stand_in(ours, plan, gated=bool(work.files)), timed(theirs, work)) for _ in range(options.runs + 1)
            ]
        floor, ratio = (statistics.median(column) for column in zip(*[(a, b / a) for a, b in pairs[1:]], strict=True))
        goal = GOALS[name][options.language == "ts"]
        print(f"{name:10} stand-in {floor * 1e3:6.0f} ms   Pi/stand-in {ratio:5.2f}   goal {goal}", flush=True)


if __name__ == "__main__":
    main()
