"""The client that `@modelcontextprotocol/conformance` starts: the real command, used as a person would use it."""

import json
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from mcp_rig import browser, configure, offered, play
from rig import COMMAND, Rig, Rpc

SIGN_INS = 3


def call_every_tool(rig):
    """Whether all went well. A server's form gets its defaults."""
    rpc = Rpc(rig)
    rpc.call({"type": "prompt", "message": "Which tools are there?"})
    names = [name for name in offered(rig) if name.startswith("mcp__")]
    play(rig, *[{"calls": [[name, {"a": 2, "b": 3} if "add" in name else {}]]} for name in names])
    since = len(rpc.records)
    rpc.send({"type": "prompt", "message": "Call them"})
    while (record := rpc.until(lambda _: True, since))["type"] != "agent_settled":
        since += 1
        if record.get("method") in ("confirm", "select", "input"):
            answer = {"confirmed": True, "value": record.get("options", [""])[0]}
            rpc.send({"type": "extension_ui_response", "id": record["id"]} | answer)
    rpc.call({"type": "prompt", "message": "/mcp"})
    rpc.close()
    said = [*rpc.notices(), *rig.tool_results()]
    print(*said, sep="\n")
    return "mcp login" not in "".join(said)


def main(url):
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    oauth = {"clientId": context.get("client_id"), "clientSecret": context.get("client_secret")}
    if os.environ["MCP_CONFORMANCE_SCENARIO"] == "auth/basic-cimd":
        oauth["clientId"] = "https://conformance-test.local/client-metadata.json"
    with Rig(COMMAND, []) as rig:
        browser(rig)
        configure(rig, t={"url": url, "oauth": oauth})
        for _ in range(SIGN_INS):
            if call_every_tool(rig):
                return 0
            code, _, err = rig.cli("mcp", "login", "t", "--timeout", "20")
            print(err)
            if code and "Signed in" not in err:
                break
    return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
