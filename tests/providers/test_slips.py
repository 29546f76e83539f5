"""What models and servers get wrong in a reply, none of which may end a run or pass for success."""

import gzip
import json
import zlib

import pytest

from pi_core.messages import ImageContent, TextContent, ToolResultMessage, UserMessage, text_of
from pi_core.providers import client
from pi_core.providers.schemas import object_schema
from pi_core.tool import ToolSpec

pytestmark = pytest.mark.anyio
CHAT, MESSAGES, RESPONSES = APIS = "openai-completions", "anthropic-messages", "openai-responses"


def stream(api, pieces, reason=None, tool=None, tokens=10):
    """The events of a reply whose text, or whose call of `tool`, comes in these pieces."""
    if api == CHAT:
        deltas = [
            {"tool_calls": [{"index": 0, "id": "c", "function": {"name": tool, "arguments": piece}}]}
            if tool
            else {"content": piece}
            for piece in pieces
        ]
        end = {"choices": [{"finish_reason": reason or "stop"}], "usage": {"prompt_tokens": tokens}}
        return [*({"choices": [{"delta": delta}]} for delta in deltas), end, "[DONE]"]
    if api == MESSAGES:
        block = {"type": "tool_use", "id": "c", "name": tool} if tool else {"type": "text"}
        field = "partial_json" if tool else "text"
        return [
            {"type": "message_start", "message": {"usage": {"input_tokens": tokens}}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            *({"type": "content_block_delta", "index": 0, "delta": {field: piece}} for piece in pieces),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": reason or "end_turn"}},
            {"type": "message_stop"},
        ]
    item = {"type": "function_call", "call_id": "c", "name": tool} if tool else {"type": "message"}
    kind = "response.function_call_arguments.delta" if tool else "response.output_text.delta"
    response = {"usage": {"input_tokens": tokens}, "incomplete_details": reason and {"reason": reason}}
    return [
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        *({"type": kind, "output_index": 0, "delta": piece} for piece in pieces),
        {"type": "response.incomplete" if reason else "response.completed", "response": response},
    ]


def body(events):
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("text", ['{"a": "say "hi""}', '{"command": "rm', "[1]", "{'a': 1}", "[" * 5000])
async def test_bad_arguments_stay_as_a_call_that_says_what_was_sent(connect, api, text):
    reply = await connect(stream(api, [text], tool="f"), api=api).ask()
    (call,) = reply.tool_calls
    assert (call.arguments, reply.stop_reason) == ({}, "toolUse")
    assert text[:100] in call.arguments_error and len(call.arguments_error) < 2200


@pytest.mark.parametrize(
    ("slip", "reason", "told"),
    [('{"path": "f", "content": "say "hi""}', "tool_calls", 'say "hi"'), ('{"path": "f", "cont', "length", "limit")],
)
def test_the_model_is_told_and_nothing_runs(make_rig, slip, reason, told):
    rig = make_rig({"raw": body(stream(CHAT, [slip], reason, tool="write"))})
    status, out, _ = rig.run("-p", "go")
    result = rig.bodies()[1]["messages"][-1]
    assert (status, out.strip(), result["role"]) == (0, "done", "tool")
    assert "not run" in result["content"] and told in result["content"]
    assert not (rig.project / "f").exists()


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("tokens", [10.0, "10", 9.7])
async def test_numbers_and_text_in_each_others_place(connect, api, tokens):
    reply = await connect(stream(api, ["It is ", 6, 0, " ", 1.5, " ", False], tokens=tokens), api=api).ask()
    assert (text_of(reply.content), reply.usage.input) == ("It is 60 1.5 false", 10)
    reply = await connect(stream(api, ['{"n": ', 1, 0, "}"], tool="f"), api=api).ask()
    assert reply.tool_calls[0].arguments == {"n": 10}


async def test_empty_values_of_the_wrong_kind(connect):
    first = {"id": 7, "usage": [], "choices": [{"delta": {"content": "ok", "refusal": False, "tool_calls": ""}}]}
    reply = await connect([first, *stream(CHAT, [])]).ask()
    assert text_of(reply.content) == "ok"


@pytest.mark.parametrize("api", APIS)
async def test_a_character_split_over_two_deltas(connect, api):
    line = connect(stream(api, ["a\ud83d", "", "\ude00\ud83d", "\ude01b"]), api=api)
    assert text_of((await line.ask()).content) == "a😀😁b"
    reply = await connect(stream(api, ['{"s": "\ud83d', '\ude00"}'], tool="f"), api=api).ask()
    assert reply.tool_calls[0].arguments == {"s": "😀"}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(("reason", "retried"), [("server_shutdown", True), ("error", True), ("SAFETY", False)])
async def test_only_a_known_reason_is_success(connect, api, reason, retried):
    line = connect(stream(api, ["{}"], reason, tool="f"), api=api)
    error = await line.fail()
    assert (error.retryable, reason in str(error), line.reply.tool_calls) == (retried, True, [])


@pytest.mark.parametrize(
    ("api", "event"),
    [
        (CHAT, {"choices": [{"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]}),
        (CHAT, {"choices": [{"finish_reason": "stop", "error": {"message": "fell over"}}]}),
        (RESPONSES, {"type": "response.completed", "response": {"status": "failed"}}),
        (RESPONSES, {"type": "response.incomplete", "response": {}}),
    ],
)
async def test_an_empty_reply_with_an_error_reason_is_retried(connect, api, event):
    assert (await connect([event], api=api).fail()).retryable


def answer_with(line, payload, encoding, status=200):
    line.server.take = lambda *_: ({"status": status, "headers": {"content-encoding": encoding}}, payload)


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("GZip", lambda b: gzip.compress(b[:9]) + gzip.compress(b[9:])),
    ],
)
async def test_a_compressed_body(connect, encoding, pack):
    line, text = connect(), "long " * 200_000
    answer_with(line, pack(body(stream(CHAT, [text])).encode()), encoding)
    assert text_of((await line.ask()).content) == text
    answer_with(line, pack(b'{"error": {"message": "no such model"}}'), encoding, 404)
    assert "no such model" in str(await line.fail())


async def test_compression_that_cannot_be_read_or_swells_is_named(connect, monkeypatch):
    line = connect()
    answer_with(line, b"\x1b\x00", "br")
    assert "compressed its reply with br" in str(await line.fail())
    answer_with(line, b"data: plain", "gzip")
    assert "not valid gzip" in str(await line.fail())
    monkeypatch.setattr(client, "MAX_RESPONSE_BYTES", 2**20)
    answer_with(line, gzip.compress(b"\n" * 2**22), "gzip")
    assert "passed 1 MB" in str(await line.fail())


async def test_an_image_is_not_counted_as_text(connect):
    line = connect({"calls": [["read", {}]]}, contextWindow=200_000, maxTokens=64_000, input=["text", "image"])
    image = ImageContent("QUJD" * 300_000, "image/png")
    reply = await line.ask(UserMessage([TextContent("see"), image]))
    assert line.body["max_completion_tokens"] == 64_000
    await line.ask(UserMessage("hi"), reply, ToolResultMessage(reply.tool_calls[0].id, "read", [image]))
    assert line.body["max_completion_tokens"] == 64_000


TEXT = {"type": "string"}
GET = {"properties": {"action": {"const": "get"}, "key": TEXT}, "required": ["action", "key"]}
PUT = {"properties": {"action": {"const": "put"}, "key": TEXT, "value": TEXT}, "required": ["action", "value"]}
BOTH = {"action": {"anyOf": [{"const": "get"}, {"const": "put"}]}, "key": TEXT, "value": TEXT}


@pytest.mark.parametrize(
    ("schema", "properties", "required"),
    [
        ({"anyOf": [GET, PUT]}, BOTH, ["action"]),
        ({"oneOf": [{"$ref": "#/$defs/g"}, {"anyOf": [PUT]}], "$defs": {"g": GET}}, BOTH, ["action"]),
        ({"allOf": [GET, {"required": ["key"]}], "not": {}}, GET["properties"], ["action", "key"]),
        ({"properties": {"a": TEXT}, "if": {}, "then": {"properties": {"b": TEXT}}}, {"a": TEXT, "b": TEXT}, []),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}] * 50}}}, {}, []),
        ({"anyOf": [1, {"required": 2, "properties": []}, {"$ref": "file:///x"}], "oneOf": "x"}, {}, []),
    ],
)
def test_alternatives_at_the_root_become_one_object(schema, properties, required):
    flat = object_schema(schema)
    flat.pop("$defs", None)
    assert flat == {"type": "object", "properties": properties, "required": required}


@pytest.mark.parametrize("api", APIS)
async def test_no_api_is_sent_alternatives_at_the_root(connect, api):
    line = connect(stream(api, ["ok"]), api=api)
    await line.ask(tools=[ToolSpec("store", "Stores.", {"anyOf": [GET, PUT]})])
    tool = line.body["tools"][0].get("function") or line.body["tools"][0]
    assert (tool.get("input_schema") or tool["parameters"]).keys() == {"type", "properties", "required"}
