import pytest

from pi_core.messages import ImageContent, TextContent, ThinkingContent, ToolCall, ToolResultMessage, UserMessage
from pi_core.tool import ToolSpec
from rig import API_KEY

pytestmark = pytest.mark.anyio
API = "anthropic-messages"
CACHE = {"type": "ephemeral"}


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def stream(*events, reason="end_turn"):
    usage = {"input_tokens": 5, "output_tokens": 1, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    return [
        {"type": "message_start", "message": {"id": "msg_1", "model": "m", "usage": usage}},
        {"type": "ping"},
        *events,
        {
            "type": "message_delta",
            "delta": {"stop_reason": reason},
            "usage": {"input_tokens": None, "output_tokens": 9},
        },
        {"type": "message_stop"},
    ]


def tool_use(index, *pieces):
    start = {"type": "tool_use", "id": f"toolu_{index}", "name": "read", "input": {}}
    return block(index, start, *({"type": "input_json_delta", "partial_json": piece} for piece in pieces))


async def test_a_turn_with_thinking_and_tools_goes_back_as_it_came(connect):
    events = stream(
        *block(0, {"type": "thinking", "thinking": ""}, {"thinking": "hm"}, {"signature": "sig"}),
        *block(1, {"type": "redacted_thinking", "data": "sealed"}),
        *block(2, {"type": "text", "text": ""}, {"text": "ok"}, {"type": "citations_delta"}),
        *block(3, {"type": "some_new_block"}, {"text": "ignored"}),
        *tool_use(4, '{"path"', ': "a"}'),
        *tool_use(5, ""),
        reason="tool_use",
    )
    line = connect(events, stream(), api=API, input=["text", "image"])
    reply = await line.ask(tools=[ToolSpec("read", "Reads.", {"type": "object"})])
    assert reply.content == [
        ThinkingContent("hm", "sig"),
        ThinkingContent("", "sealed", redacted=True),
        TextContent("ok"),
        ToolCall("toolu_4", "read", {"path": "a"}),
        ToolCall("toolu_5", "read", {}),
    ]
    usage = reply.usage
    assert (reply.stop_reason, usage.input, usage.output, usage.cache_read, usage.cache_write) == (
        "toolUse",
        5,
        9,
        100,
        20,
    )
    assert (line.headers["x-api-key"], line.headers["anthropic-version"]) == (API_KEY, "2023-06-01")
    assert line.body["tools"][0]["cache_control"] == line.body["system"][0]["cache_control"] == CACHE

    picture = ToolResultMessage("toolu_4", "read", [ImageContent("QUJD", "image/png")])
    await line.ask(UserMessage("hi"), reply, picture, ToolResultMessage("toolu_5", "read", [], is_error=True))
    first, said, heard = line.body["messages"]
    assert said["content"][:2] == [
        {"type": "thinking", "thinking": "hm", "signature": "sig"},
        {"type": "redacted_thinking", "data": "sealed"},
    ]
    assert heard["content"][0]["content"][0]["source"] == {"type": "base64", "media_type": "image/png", "data": "QUJD"}
    assert [(part["is_error"], part.get("cache_control")) for part in heard["content"]] == [
        (False, None),
        (True, CACHE),
    ]
    assert "cache_control" not in first["content"][0]


@pytest.mark.parametrize(
    ("compat", "level", "thinking"),
    [
        ({}, "off", {"type": "disabled"}),
        ({}, "high", {"type": "enabled", "budget_tokens": 15360, "display": "summarized"}),
        ({"forceAdaptiveThinking": True}, "high", {"type": "adaptive", "display": "summarized"}),
    ],
)
async def test_thinking(connect, compat, level, thinking):
    line = connect(stream(), api=API, reasoning=True, compat=compat)
    await line.ask(thinking_level=level)
    assert line.body["thinking"] == thinking
    assert line.body.get("output_config") == ({"effort": "high"} if compat else None)


async def test_failures_inside_the_stream(connect):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    line = connect(stream(overloaded), stream(*tool_use(0, "{}"))[:-2], stream(reason="refusal"), api=API)
    for retryable in (True, True, False):
        assert (await line.fail()).retryable is retryable
        assert not line.reply.tool_calls


async def test_a_call_cut_by_the_output_limit_has_no_arguments(connect):
    reply = await connect(stream(*tool_use(0, '{"path": "a'), reason="max_tokens"), api=API).ask()
    assert (reply.tool_calls[0].arguments, reply.stop_reason) == ({}, "length")
