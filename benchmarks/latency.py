"""The delays that a person would feel, each against its goal. Exit status 1 when one is missed."""

import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import psutil
from common import COMMAND, Pty, Rig, Rpc

from pi_core.abort import Signal
from pi_core.agent.agent import Agent
from pi_core.events import AgentStartEvent, TurnStartEvent
from pi_sandbox.library import open_agent

EMPTY = "def setup(pi):\n    pi.on('turn_start', lambda event, ctx: None)\n"
STUCK = """
import time
def setup(pi):
    pi.on("agent_end", print)
    @pi.on("message_end")
    def stall(event, ctx):
        if event.message.role == "assistant":
            ctx.ui.notify("stuck")
            end = time.time() + 30
            while time.time() < end:
                pass
"""


def with_extensions(count: int, source: str = EMPTY) -> Rig:
    rig = Rig(COMMAND, [])
    for number in range(count):
        rig.extension(f"e{number}.py", source)
    return rig


def in_library(extensions: int, times: int, act: Callable[[Agent], Awaitable[object]]) -> float:
    async def measure(rig: Rig) -> float:
        async with open_agent(cwd=rig.project, agent_dir=rig.agent, session=False) as agent:
            seconds = []
            for _ in range(times):
                start = time.perf_counter()
                await act(agent.core)
                seconds.append(time.perf_counter() - start)
            return statistics.median(seconds)

    with with_extensions(extensions) as rig:
        return asyncio.run(measure(rig))


def abort() -> float:
    with with_extensions(1, STUCK) as rig:
        rpc = Rpc(rig)
        rpc.send({"type": "prompt", "message": "go"})
        rpc.until(lambda record: record.get("message") == "stuck")
        start = time.perf_counter()
        rpc.call({"type": "abort"})
        return time.perf_counter() - start


def terminal_ready(rig: Rig) -> float:
    """Until the footer is drawn and a typed word is shown."""
    start = time.perf_counter()
    terminal = Pty(rig)
    terminal.until("workspace")
    terminal.type("¤")
    terminal.until("¤")
    seconds = time.perf_counter() - start
    terminal.close()
    return seconds


def idle_share(seconds: int = 10) -> float:
    with with_extensions(10) as rig:
        terminal = Pty(rig)
        terminal.until("workspace")
        time.sleep(8)
        host = psutil.Process(terminal.child.pid)
        family = [host, *host.children(recursive=True)]

        def used() -> float:
            # In nanoseconds: the usual counters tick only a hundred times a second.
            return sum(int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) for process in family) / 1e9

        before = used()
        time.sleep(seconds)
        share = (used() - before) / seconds
        terminal.close()
        return share


def main() -> int:
    signal = Signal()
    with with_extensions(10) as rig:
        ready = statistics.median([terminal_ready(rig) for _ in range(8)][1:])
    round_trip = in_library(1, 5000, lambda agent: agent.ask(TurnStartEvent(0, 0), signal))
    unheard = in_library(10, 5000, lambda agent: agent.ask(AgentStartEvent(), signal))
    rows = [
        ("empty handler, round trip", 1e6 * round_trip, 100, "µs"),
        ("event that none of ten extensions wants", 1e6 * unheard, 5, "µs"),
        ("abort with a stuck worker, worst of 10", 1e3 * max(abort() for _ in range(10)), 50, "ms"),
        ("terminal ready, ten extensions", 1e3 * ready, 250, "ms"),
        ("reload of ten extensions", 1e3 * in_library(10, 15, lambda agent: agent.lifecycle.reload()), 100, "ms"),
        ("idle terminal, ten extensions", 100 * idle_share(), 0.1, "% of a core"),
    ]
    for name, value, goal, unit in rows:
        print(f"{name:44} {value:8.2f} {unit:12} goal {goal}")
    return any(value > goal for _, value, goal, _ in rows)


if __name__ == "__main__":
    sys.exit(main())
