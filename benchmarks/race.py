"""Times pi-sandbox beside Pi on the same work, in alternation, and prints median ratios.

    python benchmarks/race.py --pi PI [--language ts] [--scale 2] [WORKLOAD ...]

Whole-process wall time against a model that answers at once, so all of it is the
agent's own cost. pi-sandbox runs with its default confinement; Pi runs the TypeScript
twin of each extension in its own process. A run counts only if the last request shows
that the extensions did their work. Exit status 1 when a ratio is under its goal.
Pi needs ripgrep on PATH for `grep_tree`.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from common import COMMAND, TESTS, Record, Rig, Rpc, text_of, write

EXTENSIONS = TESTS / "parity" / "extensions"
FIVE = ["shortcuts", "guard", "numbers", "inject", "nodebug"]
# Pi's time or memory divided by ours, with Python and with TypeScript extensions on our side.
GOALS = {
    "cold_0": (4.0, 4.0),
    "cold_10": (3.5, 1.5),
    "cold_50": (2.0, 0.6),
    "read_loop": (5.0, 3.0),
    "bash_loop": (3.0, 2.5),
    "stream": (6.0, 4.0),
    "resume": (3.5, 2.0),
    "grep_tree": (1.5, 1.5),
    "many_files": (0.8, 0.8),
    "memory": (2.0, 0.9),
}
SOURCE = "\n".join(f"def function_{n}(value): return value * {n}  # étape {n}" for n in range(150))


@dataclass
class Workload:
    extensions: list[str]
    did_work: Callable[[dict[str, str], Record], bool]
    replies: list[Record] = field(default_factory=list)
    prompts: tuple[str, ...] = ("?quick go",)
    history: int = 0
    files: int = 0
    flags: tuple[str, ...] = ()


def workloads(scale: float) -> dict[str, Workload]:
    def filtered(_: dict[str, str], body: Record) -> bool:
        texts = [text_of(message) for message in body["messages"]]
        return "In brief: go" in texts and "debug detail" not in texts and "MARK_INJECT" in texts[0]

    def results(count: int, start: str) -> Callable[[dict[str, str], Record], bool]:
        return lambda h, b: (
            filtered(h, b) and count == sum(m["role"] == "tool" and text_of(m).startswith(start) for m in b["messages"])
        )

    def answered(count: int, part: str) -> Callable[[dict[str, str], Record], bool]:
        return lambda _, b: count == sum(m["role"] == "tool" and part in text_of(m) for m in b["messages"])

    turns, deltas, history, files = int(200 * scale), int(20_000 * scale), int(2_000 * scale), int(10_000 * scale)
    searches = [
        {"calls": [["grep", {"pattern": p, "ignoreCase": True}]]} for p in ("needle", "pin|needle", r"ne+dle\b")
    ]
    churn = [{"calls": [["bash", {"command": "cp -r tree copy && rm -r copy && echo copied"}]]}]
    return {
        "cold_0": Workload([], lambda _, b: text_of(b["messages"][-1]) == "?quick go"),
        "cold_10": Workload(FIVE * 2, filtered),
        "cold_50": Workload(FIVE * 10, filtered),
        "read_loop": Workload(FIVE, results(turns, "1: def"), [{"calls": [["read", {"path": "a.py"}]]}] * turns),
        "bash_loop": Workload(
            FIVE, results(turns, "prelude\nhi"), [{"calls": [["bash", {"command": "echo hi"}]]}] * turns
        ),
        "stream": Workload(
            ["meter"] * 5, lambda h, _: h["x-mark"] == f"{deltas * 5};" * 5, [{"text": ["word "] * deltas}], ("a", "b")
        ),
        "resume": Workload(FIVE, lambda h, b: filtered(h, b) and len(b["messages"]) > 2 * history, history=history),
        "grep_tree": Workload([], answered(3, "last.py"), searches, files=files, flags=("--tools", "grep")),
        "many_files": Workload([], answered(1, "copied"), churn, files=files),
    }


def stored_session(pairs: int, cwd: Path) -> str:
    stamp = "2027-01-01T00:00:00.000Z"
    amounts = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
    answer = {
        "role": "assistant",
        "api": "openai-completions",
        "provider": "scripted",
        "model": "m",
        "stopReason": "stop",
    }
    answer |= {"usage": amounts | {"totalTokens": 0, "cost": amounts | {"total": 0}}}
    lines = [{"type": "session", "version": 3, "id": "stored", "timestamp": stamp, "cwd": str(cwd)}]
    for n in range(2 * pairs):
        message = (answer if n % 2 else {"role": "user"}) | {"timestamp": n}
        message["content"] = [{"type": "text", "text": f"{n} {SOURCE[:2500]}"}]
        parent = f"{n - 1:08x}" if n else None
        lines.append({"type": "message", "id": f"{n:08x}", "parentId": parent, "timestamp": stamp, "message": message})
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)


def prepare(rig: Rig, names: list[str], language: str, files: int = 0) -> None:
    write(rig.project / "a.py", SOURCE)
    for number in range(files):
        write(rig.project / "tree" / f"d{number // 50}" / f"f{number}.py", SOURCE[:3000])
    if files:
        write(rig.project / "tree" / "last.py", "needle\n")
    for number, name in enumerate(names):
        write(
            rig.agent / "extensions" / f"e{number:02}_{name}.{language}",
            (EXTENSIONS / f"{name}.{language}").read_text(),
        )


def timed(rig: Rig, work: Workload) -> float:
    rig.model.requests.clear()
    arguments = [*work.flags, "--print", *work.prompts]
    if work.history:
        write(rig.root / "stored.jsonl", stored_session(work.history, rig.project))
        arguments = ["--session", str(rig.root / "stored.jsonl"), *arguments]
    start = time.perf_counter()
    status, out, err = rig.run(*arguments, timeout=300)
    elapsed = time.perf_counter() - start
    if status or out.strip() != "done":
        raise SystemExit(f"{rig.command[0]} failed ({status}): {err[-500:]}")
    headers, body = rig.model.requests[-1]
    if not work.did_work(headers, json.loads(body)):
        raise SystemExit(f"{rig.command[0]} did not do the work")
    return elapsed


def megabytes(pid: int) -> float:
    """Proportional set size."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in rollup if line.startswith("Pss:")) / 1024


def tree_megabytes(pid: int) -> float:
    children = [int(c) for task in Path(f"/proc/{pid}/task").iterdir() for c in (task / "children").read_text().split()]
    return megabytes(pid) + sum(map(tree_megabytes, children))


def memory(command: str, language: str) -> float:
    with Rig(command, []) as rig:
        prepare(rig, FIVE * 2, language)
        rpc = Rpc(rig)
        rpc.call({"type": "prompt", "message": "go"})
        return tree_megabytes(rpc.child.pid)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--agent", default=COMMAND)
    parser.add_argument("--pi", required=True)
    parser.add_argument("--language", choices=["py", "ts"], default="py")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    known, summary, short = workloads(options.scale), [], False
    for name in options.names or [*known, "memory"]:
        goal = GOALS[name][options.language == "ts"]
        if name == "memory":
            pairs, unit = [(memory(options.agent, options.language), memory(options.pi, "ts"))], "MB"
        else:
            work, unit = known[name], "ms"
            with Rig(options.agent, work.replies) as ours, Rig(options.pi, work.replies) as theirs:
                prepare(ours, work.extensions, options.language, work.files)
                prepare(theirs, work.extensions, "ts", work.files)
                pairs = [(1e3 * timed(ours, work), 1e3 * timed(theirs, work)) for _ in range(options.runs + 1)][1:]
        mine, pi = (statistics.median(column) for column in zip(*pairs, strict=True))
        ratio = statistics.median(b / a for a, b in pairs)
        print(
            f"{name:10} agent {mine:7.0f} {unit}   Pi {pi:7.0f} {unit}   Pi/agent {ratio:5.2f}   goal {goal}",
            flush=True,
        )
        summary.append(f"{name} {ratio:.2f}x")
        short |= ratio < goal
    print(", ".join(summary))
    return short


if __name__ == "__main__":
    sys.exit(main())
