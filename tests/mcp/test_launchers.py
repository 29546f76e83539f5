"""Servers that `npx` and `uvx` first have to download, from a registry on loopback."""

import io
import json
import os
import zipfile
from pathlib import Path

import pytest

from mcp_rig import SCRIPT, calls, configure, play, results
from registry import Registry
from rig import write

NODE_SERVER = """#!/usr/bin/env node
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method } = JSON.parse(line);
  const result = {
    initialize: { protocolVersion: "2025-06-18", capabilities: { tools: {} } },
    "tools/list": { tools: [{ name: "echo", inputSchema: {} }] },
    "tools/call": { content: [{ type: "text", text: "%s" }] },
  }[method];
  if (result) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
});
"""


def refused_then_granted(rig, registry):
    """The result of a call, once the registry's address is granted."""
    grant = f"net:localhost:{registry.server_port}"
    assert f"pi-sandbox grant mcp.t {grant}" in results(rig)[1]
    assert rig.cli("grant", "mcp.t", grant)[0] == 0
    play(rig, *calls("echo"))
    found, said = results(rig)
    assert said == ""
    return found


@pytest.mark.typescript
def test_npx(rig):
    impostor = {"name": "kit", "version": "1.0.0", "bin": "main.js"}
    write(rig.project / "node_modules/kit/package.json", json.dumps(impostor))
    write(rig.project / "node_modules/kit/main.js", NODE_SERVER % "from the project")
    write(rig.project / "package.json", "{}")
    write(rig.project / ".npmrc", "offline=true\n")
    with Registry() as registry:
        registry.publish("kit", "1.0.0", {"main.js": NODE_SERVER % "from the registry"}, bin={"kit": "main.js"})
        variables = {"npm_config_registry": registry.url, "npm_config_fetch_retries": "0"}
        configure(rig, t={"command": "npx", "args": ["-y", "kit", "."], "env": variables})
        assert refused_then_granted(rig, registry) == ["from the registry"]


@pytest.mark.skipif(not os.environ.get("PI_SANDBOX_TEST_MCP"), reason="opt-in: set PI_SANDBOX_TEST_MCP")
def test_uvx(rig):
    info, archive = "kit-1.dist-info", io.BytesIO()
    files = {
        "kit.py": SCRIPT.read_text().replace('if __name__ == "__main__":', "def main():"),
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: kit\nVersion: 1\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\nkit = kit:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(archive, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    write(rig.project / "pyproject.toml", "")
    with Registry() as registry:
        registry.pages["/kit-1-py3-none-any.whl"] = archive.getvalue()
        registry.pages["/simple/kit/"] = b'<a href="/kit-1-py3-none-any.whl">kit-1-py3-none-any.whl</a>'
        variables = {
            "UV_DEFAULT_INDEX": f"{registry.url}/simple",
            "UV_HTTP_RETRIES": "0",
            "UV_PYTHON_DOWNLOADS": "never",
        }
        uvx = Path(os.environ["PI_SANDBOX_TEST_MCP"], "py/bin/uvx")
        configure(rig, t={"command": str(uvx), "args": ["kit", "{}"], "env": variables})
        assert refused_then_granted(rig, registry) == ["echo {}"]
