import json
import time
from email.utils import formatdate

import anyio
import msgspec
import pytest

from pi_core.messages import ImageContent, TextContent, ThinkingContent, ToolResultMessage, UserMessage, text_of
from pi_core.tool import ToolSpec
from pi_core.updates import apply_update

pytestmark = pytest.mark.anyio


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def call(arguments, name=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


STOP = [delta("stop"), "[DONE]"]


async def test_request_and_reply(connect):
    line = connect({"text": ["a", "b"], "calls": [["read", {"path": "é"}]]}, input=["text", "image"])
    picture = UserMessage([TextContent("see"), ImageContent("QUJD", "image/png")])
    reply = await line.ask(picture, tools=[ToolSpec("read", "Reads.", {"type": "object"})])
    assert line.body["messages"][0] == {"role": "system", "content": "Be brief."}
    assert line.body["messages"][1]["content"][1]["image_url"] == {"url": "data:image/png;base64,QUJD"}
    assert line.body["tools"][0]["function"]["name"] == "read"
    assert (text_of(reply.content), reply.tool_calls[0].arguments, reply.stop_reason) == (
        "ab",
        {"path": "é"},
        "toolUse",
    )
    assert line.exchange.calls == ["headers", "response", "started"]
    blocks = {}
    for update in line.exchange.all_updates:
        apply_update(blocks, update)
    assert list(blocks.values()) == reply.content


async def test_odd_chunks_and_usage_after_the_finish(connect):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 600}}
    events = [
        {"choices": []},
        {"choices": [{}], "usage": None},
        {"choices": None, "id": None},
        {"type": "unheard-of"},
        delta(content=None, tool_calls=None),
        delta(content="ok"),
        delta("stop"),
        {"choices": [], "usage": usage},
        "[DONE]",
    ]
    reply = await connect(events, cost={"input": 10, "output": 100, "cacheRead": 1}).ask()
    assert (text_of(reply.content), reply.stop_reason) == ("ok", "stop")
    assert (reply.usage.input, reply.usage.cache_read, reply.usage.total_tokens) == (400, 600, 1010)
    assert reply.usage.cost.total == pytest.approx(0.004 + 0.001 + 0.0006)


async def test_a_long_prompt_is_charged_at_its_tier(connect):
    cost = {"input": 1, "tiers": [{"inputTokensAbove": 100, "input": 2}]}
    line = connect({"text": "a", "tokens": 100}, {"text": "a", "tokens": 1000}, cost=cost)
    assert [(await line.ask()).usage.cost.input for _ in range(2)] == pytest.approx([0.0001, 0.002])


A, B = ('{"n":', "1}"), ('{"n":', "2}")
TWO_CALLS = {
    "no index": [call(A[0], "f", id="a"), call(A[1]), call(B[0], "f", id="b"), call(B[1])],
    "no index or id": [call("".join(A), "f"), call("".join(B), "f")],
    "all index 0": [
        call(A[0], "f", id="a", index=0),
        call(A[1], index=0),
        call("", "f", id="b", index=0),
        call("".join(B), index=0),
    ],
    "one id for both": [call("".join(A), "f", id="a", index=0), call("".join(B), "f", id="a", index=1)],
    "interleaved": [
        call(A[0], "f", id="a", index=0),
        call(B[0], "f", id="b", index=1),
        call(A[1], index=0),
        call(B[1], index=1),
    ],
    "interleaved by id": [call(A[0], "f", id="a"), call(B[0], "f", id="b"), call(A[1], id="a"), call(B[1], id="b")],
    "id changes": [
        call(A[0], "f", id="a", index=0),
        call(A[1], id="x", index=0),
        call(B[0], "f", id="b", index=1),
        call(B[1], "f", id="y", index=1),
    ],
    "name repeats": [
        call(A[0], "f", index=0),
        call(A[1], "f", index=0),
        call("", "f", index=0),
        call("".join(B), "f", index=1),
    ],
    "object arguments": [call({"n": 1}, "f", index=0), call({"n": 2}, "f", index=1)],
}


@pytest.mark.parametrize("events", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_tool_call_deltas(connect, events):
    reply = await connect(events + STOP).ask()
    assert [(c.name, c.arguments) for c in reply.tool_calls] == [("f", {"n": 1}), ("f", {"n": 2})]
    assert len({c.id for c in reply.tool_calls}) == 2
    assert reply.stop_reason == "toolUse"


async def test_arguments_always_encode(connect):
    events = [call('{"s": "\\ud800", "n": 123456789012345678901234567890, "x": NaN}', "f"), call("", "g", index=1)]
    reply = await connect(events + STOP).ask()
    decoded = msgspec.msgpack.decode(msgspec.msgpack.encode([c.arguments for c in reply.tool_calls]))
    assert decoded == [{"s": "\ufffd", "n": 1.2345678901234568e29, "x": None}, {}]


@pytest.mark.parametrize(
    "reply",
    [
        [delta(content="so"), call('{"command": "rm -rf a"}', "bash")],
        [delta(content="so"), call("", "bash"), "[DONE]"],
        [delta(content="so"), call("{}", "bash"), {"error": {"message": "upstream fell over"}}, "[DONE]"],
        [delta(content="so"), call("{}", "bash"), delta("error"), "[DONE]"],
        [delta(content="so"), '{"choices": [', *STOP],
    ],
    ids=["just ends", "no finish", "error event", "error finish", "garbled"],
)
async def test_a_broken_stream_is_retried_and_yields_no_call(connect, reply):
    line = connect(reply)
    assert (await line.fail()).retryable
    assert not line.reply.tool_calls


async def test_a_server_can_be_declared_to_send_no_finish_reason(connect):
    reply = await connect([delta(content="ok"), "[DONE]"], compat={"supportsFinishReason": False}).ask()
    assert (text_of(reply.content), reply.stop_reason) == ("ok", "stop")


async def test_an_error_as_the_body_of_a_200(connect):
    error = await connect({"raw": json.dumps({"error": {"message": "overloaded"}})}).fail()
    assert (str(error), error.retryable) == ("overloaded", True)


async def test_cancelling_keeps_the_text_and_the_next_request_works(connect, recorder):
    line = connect({"text": ["par", "tial"], "stall": True})
    with anyio.CancelScope() as scope:
        await line.ask(exchange=recorder(on_updates=scope.cancel))
    assert text_of(line.reply.content) == "partial"
    assert text_of((await line.ask()).content) == "done"


async def test_the_connection_is_kept(connect):
    line = connect()
    accepted, accept = [], line.server.get_request
    line.server.get_request = lambda: accepted.append(1) or accept()
    for _ in range(3):
        await line.ask()
    assert len(accepted) == 1


async def test_only_a_kept_connection_that_the_server_closes_is_replaced_at_once(connect):
    line = connect()
    take, hangs_up = line.server.take, iter([True, False, True, False])

    def take_or_hang_up(*request):
        if next(hangs_up):
            raise ConnectionError
        return take(*request)

    line.server.take = take_or_hang_up
    assert (await line.fail()).retryable
    assert [text_of((await line.ask()).content) for _ in range(2)] == ["done", "done"]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_and_extras_go_back(connect, field):
    extra = {"google": {"thought_signature": "opaque"}}
    line = connect([delta(**{field: "hm"}), call("{}", "f", id="a", extra_content=extra), *STOP])
    reply = await line.ask()
    assert reply.content[0] == ThinkingContent("hm", field)
    await line.ask(UserMessage("hi"), reply, ToolResultMessage("a", "f", [TextContent("r")]))
    sent = line.body["messages"][2]
    assert (sent[field], sent["tool_calls"][0]["extra_content"]) == ("hm", extra)


async def test_reasoning_details_go_back_whole(connect):
    pieces = [{"text": "h"}, {"text": "m"}, {"signature": "sig"}]
    sealed = {"type": "reasoning.encrypted", "data": "xyz"}
    events = [delta(reasoning_details=[{"type": "reasoning.text", "index": 0, **piece}]) for piece in pieces]
    line = connect([*events, delta(content="ok", reasoning_details=[sealed]), *STOP])
    await line.ask(UserMessage("hi"), await line.ask(), UserMessage("more"))
    whole = {"type": "reasoning.text", "index": 0, "text": "hm", "signature": "sig"}
    assert line.body["messages"][2]["reasoning_details"] == [whole, sealed]


@pytest.mark.parametrize(
    ("settings", "level", "expected"),
    [
        ({}, "high", {"reasoning_effort": "high"}),
        ({}, "max", {"reasoning_effort": "high"}),
        ({}, "off", {"reasoning_effort": None}),
        ({"thinkingLevelMap": {"off": None, "minimal": None}}, "off", {"reasoning_effort": "low"}),
        ({"compat": {"supportsReasoningEffort": False}}, "high", {"reasoning_effort": None}),
        ({"compat": {"thinkingFormat": "qwen"}}, "off", {"enable_thinking": False}),
        ({"name": "openrouter"}, "low", {"reasoning": {"effort": "low"}}),
        ({"name": "deepseek"}, "off", {"thinking": {"type": "disabled"}, "max_tokens": 16384}),
        ({"compat": {"supportsUsageInStreaming": False}}, "off", {"stream_options": None}),
        (
            {"samplingParams": {"top_p": 0.5, "seed": 1}, "samplingParamsByThinkingLevel": {"low": {"seed": 2}}},
            "low",
            {"top_p": 0.5, "seed": 2},
        ),
    ],
)
async def test_settings_shape_the_request(connect, settings, level, expected):
    line = connect(reasoning=True, **settings)
    await line.ask(thinking_level=level)
    assert {key: line.body.get(key) for key in expected} == expected


async def test_the_answer_limit_shrinks_to_fit_the_window(connect):
    line = connect(contextWindow=100_000, maxTokens=90_000)
    await line.ask()
    assert line.body["max_completion_tokens"] == 90_000
    await line.ask(UserMessage("word " * 40_000))
    assert 10_000 < line.body["max_completion_tokens"] < 50_000


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("-3", 0), ("soon", None), ("nan", None), ("Wed, 21 Oct 2015 07:28:00 GMT", 0)]
)
async def test_retry_after(connect, header, seconds):
    error = await connect({"status": 429, "headers": {"retry-after": header}}).fail()
    assert (error.retryable, error.retry_after) == (True, seconds)


async def test_retry_after_a_future_date(connect):
    error = await connect(
        {"status": 503, "headers": {"retry-after": formatdate(time.time() + 3600, usegmt=True)}}
    ).fail()
    assert 3000 < error.retry_after <= 3600


@pytest.mark.parametrize(
    ("status", "words", "verdict"),
    [
        (400, "prompt is too long: 213462 tokens > 200000 maximum", "overflow"),
        (400, "This model's maximum context length is 8192 tokens.", "overflow"),
        (400, "Your input exceeds the context window of this model", "overflow"),
        (400, "The input token count (1196265) exceeds the maximum number of tokens allowed", "overflow"),
        (500, "the request exceeds the available context size", "overflow"),
        (400, "Please reduce the length of the messages or completion", "overflow"),
        (413, "", "overflow"),
        (413, "Request too large for model on tokens per minute (TPM): Limit 6000, Requested 9000", "retry"),
        (429, "Too many tokens, please wait", "retry"),
        (500, "context deadline exceeded", "retry"),
        (400, "Failed to call a function. Please adjust your prompt.", "retry"),
        (529, "Overloaded", "retry"),
        (429, "insufficient_quota", "stop"),
        (400, "unknown field", "stop"),
        (401, "bad key", "stop"),
    ],
)
async def test_errors_are_told_apart(connect, status, words, verdict):
    error = await connect({"status": status, "error": words}).fail()
    assert (error.overflow, error.retryable) == (verdict == "overflow", verdict == "retry")
    assert f"{status} {words}" in str(error)


async def test_a_server_that_is_down_is_named(connect):
    line = connect()
    line.server.shutdown()
    # Still bound, so that nothing else can take the port, but no longer listening.
    line.server.socket.shutdown(0)
    error = await line.fail()
    assert error.retryable
    assert "127.0.0.1" in str(error) and "baseUrl" in str(error)
