"""Times each feature through each interface at three sizes, to show any cost that grows faster than its work.

    python benchmarks/wide.py [--scales 0.2 1 10] [JOB ...]

Each figure is the wall time in milliseconds of a whole process that does the job once, after a warm-up.
"""

import argparse
import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from common import COMMAND, Pty, Record, Rig, Rpc, write
from race import FIVE, SOURCE, prepare, stored_session

from mcp_rig import configure, stdio
from pi_core.sessions.store import sessions_folder

LAST = "Finis"
PROSE = "## Part {0}\n\nSome *words* with `code`, étape {0}.\n\n- one\n- two\n\n```python\nvalue = f({0})\n```\n\n"
COMMIT = "date +%N > a && git add a && git commit -qm a -uno && echo ok"
LIBRARY = """
import asyncio, sys
from pi_sandbox.library import open_agent
async def main():
    async with open_agent(model="scripted/m", session=sys.argv[2] if sys.argv[1:] else True) as agent:
        print(await agent.prompt("go"))
asyncio.run(main())
"""


@dataclass
class Job:
    replies: list[Record]
    set_up: Callable[[Rig], object] = lambda rig: None
    arguments: list[str] = field(default_factory=list)
    # What the last request must hold.
    proof: str = "go"


def call(tool: str, **arguments: object) -> Record:
    return {"calls": [[tool, arguments]]}


def deltas(text: str) -> list[str]:
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def anthropic(pieces: list[str]) -> Record:
    events = [
        {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": p}} for p in pieces),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]
    return {"raw": "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)}


def use_anthropic(rig: Rig) -> None:
    path = rig.agent / "models.json"
    path.write_text(path.read_text().replace("openai-completions", "anthropic-messages"))


def make_tree(rig: Rig, files: int) -> None:
    for number in range(files):
        write(rig.project / f"d{number % 100}" / f"f{number}.py", SOURCE + "\nneedle" * (number == files - 1))


def make_submodules(rig: Rig, count: int) -> None:
    write(rig.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    for folder in (".", *(f"s{number}" for number in range(count))):
        subprocess.run(["git", "init", "-q", "--template=", folder], cwd=rig.project, env=rig.env, check=True)
    write(rig.project / ".gitmodules", "".join(f'[submodule "s{n}"]\npath = s{n}\n' for n in range(count)))


class Zeros(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        for _ in range(int(self.path[1:]) // 1_000_000):
            self.wfile.write(bytes(1_000_000))

    def log_message(self, *_: object) -> None: ...


SERVER = ThreadingHTTPServer(("127.0.0.1", 0), Zeros)
threading.Thread(target=SERVER.serve_forever, daemon=True).start()


def allow_server(rig: Rig) -> None:
    rig.cli("allow", "net", f"localhost:{SERVER.server_port}")


def jobs(scale: float) -> dict[str, Job]:
    def n(count: int) -> int:
        return int(count * scale)

    end = {"text": LAST}
    markdown = [*deltas("".join(map(PROSE.format, range(n(300))))), LAST]
    download = f"curl -sS http://localhost:{SERVER.server_port}/{n(100_000_000)} | wc -c"
    return {
        "markdown": Job([{"text": markdown}]),
        "anthropic": Job([anthropic(markdown)], use_anthropic),
        "code_block": Job([{"text": [*deltas("```python\n" + "value = f(1)\n" * n(2000) + "```\n\n"), LAST]}]),
        "turns": Job([call("ls")] * n(100) + [end], lambda rig: prepare(rig, FIVE, "py"), proof="a.py"),
        "big_read": Job(
            [call("read", path="big.txt", offset=n(100_000), limit=50), end],
            lambda rig: write(rig.project / "big.txt", ("x" * 99 + "\n") * n(100_000) + "tail\n"),
            proof="tail",
        ),
        "bash_output": Job([call("bash", command=f"seq {n(2_000_000)}"), end], proof=f"\\n{n(2_000_000)}"),
        "grep": Job([call("grep", pattern="need+le"), end], lambda rig: make_tree(rig, n(2000)), proof="needle"),
        "change_files": Job(
            [call("bash", command="rm -rf copy && cp -r tree copy && echo copied"), end],
            lambda rig: prepare(rig, [], "py", n(1000)),
            proof="copied",
        ),
        "commits": Job(
            [call("bash", command=COMMIT)] * n(20) + [end], partial(make_submodules, count=n(50)), proof="ok"
        ),
        "download": Job([call("bash", command=download), end], allow_server, proof=f'"{n(100_000_000)}'),
        "mcp": Job(
            [call("mcp__t__echo", text="hi")] * n(100) + [end], lambda rig: configure(rig, t=stdio(rig)), proof="hi"
        ),
        "typescript": Job([call("ls")] * n(100) + [end], lambda rig: prepare(rig, FIVE, "ts"), proof="a.py"),
        "resume": Job(
            [end],
            lambda rig: write(rig.root / "stored.jsonl", stored_session(n(500), rig.project)),
            ["--session", "../stored.jsonl"],
            "function_7",
        ),
    }


def through_rpc(rig: Rig, arguments: list[str]) -> None:
    rpc = Rpc(rig, *arguments)
    rpc.call({"type": "prompt", "message": "go"}, timeout=300)
    rpc.close()


def through_terminal(rig: Rig, arguments: list[str]) -> None:
    terminal = Pty(rig, *arguments, "go")
    terminal.until(LAST)
    terminal.close()


def through_library(rig: Rig, arguments: list[str]) -> None:
    command = [sys.executable, "-c", LIBRARY, *arguments]
    subprocess.run(command, cwd=rig.project, env=rig.env, check=True, stdout=subprocess.DEVNULL)


INTERFACES: dict[str, Callable[[Rig, list[str]], object]] = {
    "print": lambda rig, arguments: rig.run(*arguments, "-p", "go", timeout=300),
    "json": lambda rig, arguments: rig.run(*arguments, "--mode", "json", "go", timeout=300),
    "rpc": through_rpc,
    "terminal": through_terminal,
    "library": through_library,
}


def time_job(job: Job) -> list[float]:
    times = []
    with Rig(COMMAND, job.replies) as rig:
        write(rig.agent / "settings.json", json.dumps({"defaultTools": ["read", "bash", "grep", "ls"]}))
        job.set_up(rig)
        for interface in (INTERFACES["print"], *INTERFACES.values()):
            if job.arguments:
                job.set_up(rig)
            rig.model.requests.clear()
            start = time.perf_counter()
            interface(rig, job.arguments)
            times.append(1e3 * (time.perf_counter() - start))
            if len(rig.model.requests) != len(job.replies) or job.proof.encode() not in rig.model.requests[-1][1]:
                raise SystemExit("the job was not done")
    return times[1:]


def time_picker(sessions: int) -> float:
    with Rig(COMMAND, []) as rig:
        folder, text = sessions_folder(rig.agent, rig.project), stored_session(4, rig.project)
        for number in range(sessions):
            write(folder / f"{number}.jsonl", text.replace('"stored"', f'"s{number}"'))
        start = time.perf_counter()
        terminal = Pty(rig, "-r")
        terminal.until("function_0")
        elapsed = time.perf_counter() - start
        terminal.close()
        return 1e3 * elapsed


def time_undo(files: int) -> list[float]:
    """`pi-sandbox diff` and `undo`, after a run that has deleted that many files."""
    with Rig(COMMAND, [call("bash", command="rm -r tree")]) as rig:
        prepare(rig, [], "py", files)
        rig.run("-p", "go", timeout=300)
        times = []
        for arguments in (["diff"], ["undo", "--yes"]):
            start = time.perf_counter()
            rig.cli(*arguments, timeout=300)
            times.append(1e3 * (time.perf_counter() - start))
        if not (rig.project / "tree/last.py").exists():
            raise SystemExit("the job was not done")
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scales", type=float, nargs="+", default=[0.2, 1, 10])
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    print(f"{'job':12} {'scale':>5}", *(f"{name:>9}" for name in INTERFACES))
    for name in options.names or [*jobs(0.01), "picker", "undo"]:
        for scale in options.scales:
            if name == "picker":
                cells = ["", "", "", f"{time_picker(int(2000 * scale)):.0f}"]
            elif name == "undo":
                cells = ["diff {:.0f}, undo {:.0f}".format(*time_undo(int(1000 * scale)))]
            else:
                cells = [f"{value:.0f}" for value in time_job(jobs(scale)[name])]
            print(f"{name:12} {scale:5g}", *(f"{cell:>9}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
