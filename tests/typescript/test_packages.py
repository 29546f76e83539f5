"""Opt-in: published packages, unchanged. PI_SANDBOX_TEST_PACKAGES names a folder to download them into.

Each test shows a main feature, and that the questions on the way are those that docs/typescript.md lists.
"""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pi_core.resources.palettes import PALETTES
from rig import text_of, write
from typescript.published import DOWN, STORE, TABLE, Published
from typescript.support import call

pytestmark = [pytest.mark.typescript, pytest.mark.skipif(not STORE, reason="set PI_SANDBOX_TEST_PACKAGES")]


def has_sqlite():
    return subprocess.run(["node", "--require=node:sqlite", "--eval=0"], capture_output=True).returncode == 0


@pytest.fixture
def package(make_rig, open_tty):
    yield (package := Published(make_rig, open_tty))
    assert set(package.asked) == set(TABLE[package.name][1]), f"{package.asked}\n{package.tty.text}"
    assert [
        row
        for row in package.tty.text.splitlines()
        if re.search(r"Error: Ext(?!.*(just granted|needs the permission (net:|run:np)))", row)
    ] == []


def test_web_access(package, serve):
    page = f"<html><title>Otters</title><body><article><p>{'Otters hold hands while they sleep. ' * 30}</p></article>"

    def respond(request):
        found = {"results": [{"title": "All about otters", "url": f"{server.url}/page", "content": "Hands."}]}
        is_search = request.path.startswith("/search")
        body, kind = (json.dumps(found), "application/json") if is_search else (page, "text/html")
        request.reply([body.encode()], content_type=kind)

    server = serve(respond)
    package("pi-web-access", call("web_search", query="otters"), call("fetch_content", url=f"{server.url}/page"))
    config = {"provider": "searxng", "searxngBaseUrl": server.url, "workflow": "none"}
    write(package.rig.agent / "web-search.json", json.dumps(config | {"ssrf": {"allowRanges": ["127.0.0.1/32"]}}))
    searched, fetched = package.start().results()
    assert "All about otters" in searched
    assert "Otters hold hands" in fetched


MCP_SERVER = """
const results = {
  initialize: ({ protocolVersion }) =>
    ({ protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "sums", version: "1" } }),
  "tools/list": () => ({ tools: [{ name: "add", description: "Add.", inputSchema: { type: "object" } }] }),
  "tools/call": ({ arguments: { a, b } }) => ({ content: [{ type: "text", text: `sum ${a + b}` }] }),
};
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const answer = results[method] ? { result: results[method](params) } : { error: { code: -32601, message: "no" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
"""


def test_mcp_adapter(package):
    package("pi-mcp-adapter", call("mcp", tool="sums_add", args={"a": 40, "b": 2}))
    servers = {"sums": {"command": "node", "args": ["-e", MCP_SERVER]}}
    write(package.rig.home / ".config/mcp/mcp.json", json.dumps({"mcpServers": servers}))
    assert "sum 42" in package.start().results()[0]


def test_processes(package):
    start = call("process", action="start", name="count", command="echo ready $((40 + 2)); sleep 30")
    package("@aliou/pi-processes", start, call("bash", command="sleep 1"), call("process", action="list"))
    assert "running" in package.start().results()[2]
    package.enter("/ps").see("ready 42")


@pytest.mark.skipif(bool(STORE) and not shutil.which("pandoc"), reason="needs pandoc")
def test_markdown_preview(package):
    export = call("preview_export", format="html", markdown="# Big *news*", outputPath="out/news.html")
    # The first call is cut short, as a new grant for files needs a new worker.
    package("pi-markdown-preview", export, export).start().results()
    assert "<em>news</em>" in (package.rig.project / "out/news.html").read_text()


def test_todo(package):
    package("@juicesharp/rpiv-todo", call("todo", action="create", subject="Buy milk")).start().results()
    package.see("Todos (0/1)", "Buy milk")


def turns_light(package):
    write(package.rig.agent / "settings.json", '{"theme": "dark"}')
    write(program := package.rig.root / "desktop/bin/gsettings", "#!/bin/sh\necho \"'prefer-light'\"\n")
    program.chmod(0o755)
    package.rig.env |= {"COLORTERM": "truecolor", "PATH": f"{program.parent}:{package.rig.env['PATH']}"}
    light = {color[1:] for color in PALETTES["light"].values()}
    package.start().until(lambda: package.tty.cell("tools: ").fg in light)


def test_system_theme(package):
    turns_light(package("pi-system-theme"))


def test_sync_system_theme(package):
    turns_light(package("pi-sync-system-theme"))


def test_permission_system(package):
    package(
        "@gotgenes/pi-permission-system", call("bash", command="touch a && rm -rf b"), call("bash", command="touch c")
    )
    rules = {"permission": {"*": "allow", "bash": {"*": "allow", "rm -rf *": "deny"}}}
    write(package.rig.agent / "extensions/pi-permission-system/config.json", json.dumps(rules))
    assert "rm -rf" in package.start().results()[0]
    assert [path.name for path in package.rig.project.iterdir()] == ["c"]


def test_tintinweb_subagents(package):
    task = {"prompt": "Count the files.", "description": "Count", "subagent_type": "general-purpose"}
    package("@tintinweb/pi-subagents", call("Agent", run_in_background=False, **task), {"text": "Seven files."})
    assert "Seven files." in package.start().results()[0]


def test_subagents(package):
    package("pi-subagents", call("subagent", agent="scout", task="Count the files."), {"text": "Seven files."})
    write(package.rig.agent / "extensions/subagent/config.json", '{"asyncByDefault": false}')
    assert "Seven files." in package.start().results()[0]


def test_mermaid(package):
    package("pi-mermaid", {"text": "```mermaid\ngraph LR\n  Start --> End\n```"})
    package.start().enter("go").see("│ Start ├", "►│ End │").idle()


def test_prompt_template_model(package):
    rig = package("pi-prompt-template-model", call("bash", command="sleep 1")).rig
    models = json.loads((rig.agent / "models.json").read_text())
    models["providers"]["scripted"]["models"].append({"id": "big"})
    write(rig.agent / "models.json", json.dumps(models))
    write(rig.agent / "prompts/deep.md", "---\ndescription: Think\nmodel: scripted/big\n---\nThink about $@")
    package.start().enter("/deep otters").see("\n done", "Restored").idle()
    assert (rig.bodies()[0]["model"], text_of(rig.bodies()[0]["messages"][-1])) == ("big", "Think about otters")


def test_aliases(package):
    package("pi-aliases").start().results()
    package.enter("/clear").see("New session")


def test_collaborating_agents(package):
    reserve = call("agent_message", action="reserve", paths=["src/"])
    package("@baochunli/pi-collaborating-agents", reserve, call("agent_message", action="status"))
    assert "src/" in package.start().results()[0]


@pytest.mark.skipif(bool(STORE) and not has_sqlite(), reason="needs Node 22.13 or later")
def test_context_mode(package):
    package("context-mode", call("ctx_execute", language="javascript", code="console.log(6 * 7)"))
    package.start().until(lambda: "tools" in package.asked)
    assert package.results() == ["42\n"]


def test_ask_user_question(package):
    options = [{"label": "Memory", "description": "fast"}, {"label": "Disk", "description": "lasting"}]
    asking = call("ask_user_question", questions=[{"question": "Which cache?", "header": "Cache", "options": options}])
    package("@juicesharp/rpiv-ask-user-question", asking).start().enter("go").see("2. Disk", "esc close")
    package.tty.press(DOWN)
    package.see("❯ 2. Disk").tty.press("\r")
    assert '"Which cache?"="Disk"' in package.see("\n done").rig.tool_results()[0]


def test_btw(package):
    package("@juicesharp/rpiv-btw", {"text": "Because otters."}).start().enter("/btw why?").see("Because otters.")


def test_advisor(package):
    package("@juicesharp/rpiv-advisor", call("advisor"), {"text": "Try otters."}).start().enter("/advisor")
    package.see("No advisor", "esc close").tty.press("\r")
    assert package.see("Advisor: scripted/m").results() == ["Try otters."]


def test_web_tools(package, serve):
    found = {"results": [{"title": "All about otters", "url": "http://otters.test", "content": "Hands."}]}
    package("@juicesharp/rpiv-web-tools", call("web_search", query="otters", provider="searxng"))
    package.rig.env["SEARXNG_URL"] = serve(lambda request: request.reply([json.dumps(found).encode()])).url
    assert "All about otters" in package.start().results()[0]


def test_i18n(package):
    package("@juicesharp/rpiv-i18n").start().enter("/languages").see("→ Deutsch", "esc close").tty.press("\r")
    package.see("Language: de").tty.quit()
    package.start().enter("/languages").see("Deutsch (de) ✓")


def test_lens(package):
    package("pi-lens", call("write", path="b.ts", content='const text = "1";\neval(text);\n'))
    write(package.rig.project / "package.json", "{}")
    package.start().until(lambda: "read:." in package.asked)
    assert "eval() detected" in package.idle().results()[0]


PDF = """%PDF-1.1
1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj
2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 144]/Contents 4 0 R
/Resources<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj
4 0 obj<</Length 48>>stream
BT /F1 18 Tf 20 50 Td (Otters hold hands) Tj ET
endstream endobj
trailer<</Root 1 0 R>>
"""


def test_docparser(package):
    write(package("pi-docparser", call("document_parse", path="a.pdf", ocr="off")).rig.project / "a.pdf", PDF)
    (parsed,) = package.start().results()
    copy = re.search(r"Use this copy: (\S+)\]", parsed)[1]
    assert "Otters hold hands" in parsed and "Otters hold hands" in Path(copy).read_text()
