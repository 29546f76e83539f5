"""What the comparison with Pi established, kept as tests that need no Pi."""

import json

import pytest
from msgspec import UNSET

from pi_core.messages import AssistantMessage, TextContent, ToolCall, ToolResultMessage, UserMessage, text_of
from pi_core.tool import ToolSpec
from rig import write
from vendors import SIGNATURE, completions, messages, responses

pytestmark = pytest.mark.anyio
CHAT, MESSAGES, RESPONSES = "openai-completions", "anthropic-messages", "openai-responses"
OK = {
    CHAT: {"raw": completions([], "ok", {}).decode()},
    MESSAGES: {"raw": messages([], "ok", {}, "m", long=False).decode()},
    RESPONSES: {"raw": responses([], "ok", "default").decode()},
}
TOOLS = [ToolSpec("read", "Reads.", {"type": "object"})]


@pytest.mark.parametrize(("api", "field"), [(MESSAGES, "output_config"), (RESPONSES, "reasoning")])
async def test_a_change_of_effort_leaves_the_prefix_as_it_was(connect, api, field):
    line = connect(*[OK[api]] * 4, api=api, reasoning=True, compat={"supportsMidConvoEffort": True})

    def sent():
        items = line.body.get("messages") or line.body["input"]
        return [item[field]["effort"] for item in items if field in item], line.body.get(field, {}).get("effort")

    reply = await line.ask(thinking_level="high")
    marks, fixed = sent()
    assert marks == ["high"]
    reply.thinking_level = "high"
    history = UserMessage("hi"), reply, UserMessage("more")
    await line.ask(*history, thinking_level="low")
    assert sent() == (["high", "low"], fixed)
    await line.ask(*history, thinking_level="off")
    assert sent()[0] == []
    await line.ask(*history, thinking_level="medium")
    assert sent() == (["high", "medium"], fixed)


@pytest.mark.parametrize(
    ("api", "long"), [(MESSAGES, '"ttl": "1h"'), (RESPONSES, 'retention": "24h"'), (CHAT, 'retention": "24h"')]
)
async def test_cache_retention(connect, api, long):
    line = connect(OK[api], OK[api], api=api, environ={"PI_CACHE_RETENTION": "long"})
    await line.ask(session_id="s", tools=TOOLS)
    assert long in json.dumps(line.body)
    await line.ask(session_id="s", tools=TOOLS, cache_retention="none")
    assert "cache" not in json.dumps(line.body)


async def test_tool_input_is_streamed(connect):
    line = connect(OK[MESSAGES], api=MESSAGES)
    await line.ask(tools=TOOLS)
    assert line.body["tools"][0]["eager_input_streaming"] is True
    line = connect(OK[MESSAGES], api=MESSAGES, compat={"supportsEagerToolInputStreaming": False})
    await line.ask(tools=TOOLS)
    assert "eager_input_streaming" not in line.body["tools"][0] and "fine-grained" in line.headers["anthropic-beta"]


@pytest.mark.parametrize("api", [CHAT, MESSAGES])
@pytest.mark.parametrize(
    ("bill", "total"),
    [
        ({"cost": 0.5, "is_byok": False}, 0.5),
        ({"cost": 1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 3),
        ({"cost": 1, "is_byok": True}, None),
        ({"cost": {"total_cost": 1}}, None),
    ],
)
async def test_openrouters_session_id_and_bill(connect, api, bill, total):
    body = completions([], "ok", bill) if api == CHAT else messages([], "ok", bill, "m", long=False)
    line = connect({"raw": body.decode()}, api=api, name="openrouter")
    cost = (await line.ask(session_id="s\n1")).usage.cost
    assert line.headers["x-session-id"] == "s%0A1"
    assert (cost.total, cost.unknown) == ((total, UNSET) if total else (0, True))


async def test_reasoning_that_arrives_only_at_the_end_goes_back(connect):
    line = connect({"raw": responses([{}], "ok", "flex").decode()}, OK[RESPONSES], api=RESPONSES, cost={"output": 100})
    reply = await line.ask()
    assert reply.usage.cost.total == pytest.approx(50 * 100 / 1e6 / 2)
    await line.ask(UserMessage("hi"), reply)
    assert line.body["input"][2]["encrypted_content"] == SIGNATURE


async def test_a_reply_that_comes_only_in_the_last_event(connect):
    last = responses([{"path": "a"}], "ok", "default").decode().split("\n\n")[-2]
    reply = await connect({"raw": last + "\n\n"}, api=RESPONSES).ask()
    assert (text_of(reply.content), reply.tool_calls[0].arguments) == ("ok", {"path": "a"})


TEMPLATE = {"a": 1, "on": {"$var": "thinking.enabled"}, "how": {"$var": "thinking.effort", "omitWhenOff": True}}


@pytest.mark.parametrize(
    ("compat", "level", "expected"),
    [
        (
            {"thinkingFormat": "chat-template", "chatTemplateKwargs": TEMPLATE},
            "off",
            {"chat_template_kwargs": {"a": 1, "on": False}},
        ),
        (
            {"thinkingFormat": "baseten", "chatTemplateArgs": TEMPLATE},
            "low",
            {"chat_template_args": {"a": 1, "on": True, "how": "low"}},
        ),
        ({"thinkingFormat": "string-thinking"}, "off", {"thinking": "none"}),
        ({"thinkingTokenBudgetField": "most"}, "high", {"most": 16_384 - 1024}),
        ({"vllmPriority": 0, "zaiToolStream": True}, "off", {"priority": 0, "tool_stream": True}),
        ({"vercelGatewayRouting": {"only": ["a"]}}, "off", {"providerOptions": {"gateway": {"only": ["a"]}}}),
    ],
)
async def test_switches_of_chat_completions(connect, compat, level, expected):
    line = connect(reasoning=True, compat=compat)
    await line.ask(thinking_level=level, tools=TOOLS)
    assert {key: line.body.get(key) for key in expected} == expected


async def test_servers_that_are_strict_about_tool_history(connect):
    compat = {"requiresAssistantAfterToolResult": True, "requiresToolsWithToolHistory": True}
    line = connect(name="mistral", compat=compat)
    reply, result = AssistantMessage([ToolCall("a", "read", {})]), ToolResultMessage("a", "read", [TextContent("r")])
    await line.ask(UserMessage("hi"), reply, result, UserMessage("more"))
    sent = line.body["messages"]
    assert [message["role"] for message in sent[2:]] == ["assistant", "tool", "assistant", "user"]
    assert (line.body["tools"], len(sent[3]["tool_call_id"])) == ([], 9)


def test_thinking_budgets_come_from_the_settings(rig):
    config = json.loads((rig.agent / "models.json").read_text())
    config["providers"]["scripted"]["models"][0] |= {"reasoning": True, "compat": {"supportsThinkingTokenBudget": True}}
    write(rig.agent / "models.json", json.dumps(config))
    write(rig.agent / "settings.json", '{"thinkingBudgets": {"high": 5000}}')
    assert rig.run("--thinking", "high", "-p", "go")[0] == 0
    assert rig.bodies()[0]["thinking_token_budget"] == 5000


async def test_mistrals_thinking_goes_back_as_a_part(connect):
    first = {"raw": completions([{}], "ok", {}, "mistral").decode()}
    line = connect(first, api="mistral-conversations", reasoning=True, thinkingLevelMap={"off": "none"})
    reply = await line.ask(thinking_level="high")
    assert line.body["reasoning_effort"] == "high"
    await line.ask(
        UserMessage("hi"), reply, ToolResultMessage("call00000", "read", [TextContent("No.")], is_error=True)
    )
    said, heard = line.body["messages"][2:]
    assert said["content"][0] == {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    assert (heard["tool_call_id"], heard["content"][0]["text"]) == ("call00000", "The call failed: No.")


@pytest.mark.parametrize(("words", "effort"), [({}, "low"), ({"minimal": "minimal"}, "minimal")])
async def test_minimal_effort_goes_only_to_a_model_that_has_it(connect, words, effort):
    compat = {"forceAdaptiveThinking": True}
    line = connect(OK[MESSAGES], api=MESSAGES, reasoning=True, compat=compat, thinkingLevelMap=words)
    await line.ask(thinking_level="minimal")
    assert line.body["output_config"] == {"effort": effort}
