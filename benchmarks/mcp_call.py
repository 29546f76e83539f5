"""What an MCP tool call costs beyond the server's own time. Exit status 1 when that is 1 ms or more.

The same stdio server is called in turn directly, over its pipes, and as the agent calls it: through its worker,
the host's relay and the jail.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import time

from common import COMMAND, Rig

from mcp_rig import configure, stdio
from pi_sandbox.library import open_agent

ROUNDS, CALLS = 10, 200
GOAL_MS = 1


async def measure(rig: Rig) -> tuple[float, float]:
    entry = stdio(rig)
    configure(rig, t=entry)
    params = {"name": "echo", "arguments": {"text": "hello"}, "_meta": {"progressToken": 1}}
    bare, ours = [], []
    with subprocess.Popen([entry["command"], *entry["args"]], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        async with open_agent(cwd=rig.project, agent_dir=rig.agent, session=False) as agent:
            while not (tool := agent.core.toolset.active().get("mcp__t__echo")):
                await asyncio.sleep(0.01)
            for _ in range(ROUNDS):
                for _ in range(CALLS):
                    start = time.perf_counter()
                    server.stdin.write(json.dumps({"id": 1, "method": "tools/call", "params": params}).encode() + b"\n")
                    server.stdin.flush()
                    json.loads(server.stdout.readline())
                    bare.append(time.perf_counter() - start)
                for _ in range(CALLS):
                    start = time.perf_counter()
                    await tool.run("call", params["arguments"], print)
                    ours.append(time.perf_counter() - start)
    return 1e3 * statistics.median(bare), 1e3 * statistics.median(ours)


def main() -> int:
    with Rig(COMMAND, []) as rig:
        bare, ours = asyncio.run(measure(rig))
    print(f"directly {bare:.3f} ms, through pi-sandbox {ours:.3f} ms: {ours - bare:.3f} ms more, goal {GOAL_MS}")
    return ours - bare >= GOAL_MS


if __name__ == "__main__":
    sys.exit(main())
