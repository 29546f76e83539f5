"""Pi's `createAgentSession`, in a real Node worker."""

import pytest

from rig import text_of

pytestmark = pytest.mark.typescript

SOURCE = """
import { createAgentSession, DefaultResourceLoader } from "@earendil-works/pi-coding-agent";

export default function (pi) {
  pi.registerCommand("go", { handler: async (_, ctx) => {
    const report = { name: "report", description: "Reports.", parameters: { type: "object" },
      execute: async (_, { word }) => ({ content: [{ type: "text", text: `noted ${word}` }] }) };
    const inline = (child) => {
      child.on("before_agent_start", (event) => ({ systemPrompt: `${event.systemPrompt} twice` }));
      child.on("tool_call", (event) => event.input.command?.includes("forbidden") && { block: true, reason: "no" });
    };
    const resourceLoader = new DefaultResourceLoader({ systemPrompt: "Check", extensionFactories: [inline] });
    await resourceLoader.reload();
    const { session } = await createAgentSession({ resourceLoader, tools: ["bash", "report"], customTools: [report] });
    session.subscribe((event) => {
      if (event.type === "tool_execution_start" && event.toolName === "report") session.steer("hurry");
      if (event.type === "message_update" && event.message.content[0].text === "half way") session.abort();
    });
    await session.prompt("one");
    await session.prompt("two");
    const elsewhere = await createAgentSession({ cwd: "/" }).catch((error) => error.message);
    ctx.ui.notify(`${session.messages.at(-1).stopReason} ${session.getSessionStats().tokens.total} ${elsewhere}`);
  } });
}
"""


def test_a_session_with_its_own_tool_guard_steering_and_a_second_prompt(make_rig):
    calls = [["report", {"word": "this"}], ["bash", {"command": "touch forbidden"}], ["bash", {"command": "echo hi"}]]
    rig = make_rig({"calls": calls}, {"text": "first"}, {"text": ["half", " way"], "stall": True})
    rig.extension("child.ts", SOURCE)
    status, _, notices = rig.run("-p", "/go")
    assert (status, "aborted 30 A subagent in another folder is not supported" in notices) == (0, True), notices
    last = rig.bodies()[-1]
    assert sorted(tool["function"]["name"] for tool in last["tools"]) == ["bash", "report"]
    conversation = ["Check twice", "one", "", "noted this", "no", "hi\n", "hurry", "first", "two"]
    assert [text_of(message) for message in last["messages"]] == conversation


SPAWNER = """
import { execFile, spawn } from "node:child_process";

export default function (pi) {
  pi.registerCommand("go", { handler: async (_, ctx) => {
    const run = (...args) => new Promise((done) =>
      execFile("pi", args, (error, out, err) => done(`${error?.code ?? 0} ${out}${err}`)).stdin.end("piped "));
    ctx.ui.notify(await run("-p", "--tools", "read", "--model", "m", "--append-system-prompt", "MARK", "task"));
    ctx.ui.notify(await run("-p", "--extension", "guard.ts", "task"));
    const child = spawn("pi", ["--mode", "json", "wait"], { stdio: ["ignore", "pipe", "pipe"] });
    child.stdout.on("data", (data) => String(data).includes("text_delta") && child.kill());
    ctx.ui.notify(await new Promise((done) => child.on("close", (_, signal) => done(`ended by ${signal}`))));
  } });
}
"""


def test_a_second_pi_is_a_subagent(make_rig):
    rig = make_rig({"text": "answer"}, {"text": "half", "stall": True})
    rig.extension("spawner.ts", SPAWNER)
    notices = rig.run("-p", "/go")[2]
    assert "0 answer" in notices and "ended by SIGTERM" in notices, notices
    assert "1 This pi command is not supported" in notices and "'--extension'" in notices
    body, _ = rig.bodies()
    system, prompt = map(text_of, body["messages"])
    assert (system.endswith("MARK"), prompt, len(body["tools"])) == (True, "piped task", 1)
