import pytest

from pi_core.messages import TextContent, ToolResultMessage, UserMessage, text_of
from pi_core.tool import ToolSpec

pytestmark = pytest.mark.anyio
API = "openai-responses"
REASONING = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "hm"}],
    "encrypted_content": "x",
}
WORDS = [{"type": "output_text", "text": "ok", "annotations": []}]
MESSAGE = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "status": "completed",
    "content": WORDS,
    "phase": "commentary",
}
CALL = {
    "type": "function_call",
    "id": "fc_1",
    "call_id": "call_1",
    "name": "read",
    "arguments": '{"path":"a"}',
    "status": "completed",
}
USAGE = {
    "input_tokens": 100,
    "output_tokens": 9,
    "input_tokens_details": {"cached_tokens": 60},
    "output_tokens_details": {"reasoning_tokens": 4},
}
COMPLETED = {"type": "response.completed", "response": {"id": "resp_1", "usage": USAGE, "error": None}}


def item(index, whole, kind="", *deltas):
    return [
        {"type": "response.output_item.added", "output_index": index, "item": whole},
        *({"type": f"response.{kind}.delta", "output_index": index, "delta": delta} for delta in deltas),
        {"type": "response.output_item.done", "output_index": index, "item": whole},
    ]


async def test_a_turn_goes_back_as_it_came(connect):
    events = [
        *item(0, REASONING, "reasoning_summary_text", "h", "m"),
        *item(1, MESSAGE, "output_text", "o", "k"),
        {"type": "response.something_new", "delta": {"a": 1}},
        *item(2, CALL),
        COMPLETED,
    ]
    line = connect(events, [COMPLETED], api=API, reasoning=True)
    reply = await line.ask(tools=[ToolSpec("read", "Reads.", {})], thinking_level="low", session_id="s")
    assert (reply.content[0].thinking, text_of(reply.content), reply.tool_calls[0].arguments) == (
        "hm",
        "ok",
        {"path": "a"},
    )
    assert (reply.stop_reason, reply.usage.input, reply.usage.cache_read, reply.usage.reasoning) == (
        "toolUse",
        40,
        60,
        4,
    )
    body = line.body
    assert (body["store"], body["prompt_cache_key"], body["tools"][0]["strict"]) == (False, "s", False)
    assert (body["reasoning"]["effort"], body["include"]) == ("low", ["reasoning.encrypted_content"])

    await line.ask(UserMessage("hi"), reply, ToolResultMessage(reply.tool_calls[0].id, "read", [TextContent("r")]))
    output = {"type": "function_call_output", "call_id": "call_1", "output": "r"}
    assert line.body["input"][2:] == [REASONING, MESSAGE, CALL, output]


async def test_ids_are_left_out_with_reasoning_that_cannot_go_back(connect):
    line = connect([*item(0, REASONING | {"encrypted_content": None}), *item(1, CALL), COMPLETED], [COMPLETED], api=API)
    await line.ask(UserMessage("hi"), await line.ask())
    assert [(sent["type"], "id" in sent) for sent in line.body["input"][2:]] == [
        ("function_call", False),
        ("function_call_output", False),
    ]


async def test_endings(connect):
    failed = {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded", "message": "No."}}}
    error = {"type": "error", "code": "server_error", "message": "Sorry."}
    incomplete = {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}}
    line = connect([failed], [error], item(0, CALL), [*item(0, CALL | {"arguments": "{"}), incomplete], api=API)
    assert (await line.fail()).overflow
    for _ in range(2):
        assert (await line.fail()).retryable
        assert not line.reply.tool_calls
    reply = await line.ask()
    assert (reply.tool_calls[0].arguments, reply.stop_reason) == ({}, "length")
