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
