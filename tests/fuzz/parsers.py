"""Targets for what servers send and files hold. Each takes bytes, and raises on anything but a result or a refusal."""

import asyncio
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import msgspec

from fuzz.values import Source
from pi_core.errors import UserError
from pi_core.messages import AssistantMessage, ToolResultMessage, UserMessage
from pi_core.model import ModelRequest, ProviderError
from pi_core.providers import anthropic, completions, converse, gemini, mistral, responses
from pi_core.providers.assembly import Assembly
from pi_core.providers.body import Bodies
from pi_core.providers.client import _follow
from pi_core.providers.route import make_route
from pi_core.sessions.session import Session
from pi_core.sessions.store import list_sessions
from pi_sandbox.trust import manifest as manifests
from pi_sandbox.wire import frames

# JSON can say these, and msgpack cannot.
ODD = ["\ud800", 10**30, -(10**400), float("nan"), float("inf"), {"\udc00": 1}, json.loads("[" * 300 + "]" * 300)]
DIALECTS = {
    "openai-completions": completions,
    "anthropic-messages": anthropic,
    "openai-responses": responses,
    "google-generative-ai": gemini,
    "bedrock-converse-stream": converse,
    "mistral-conversations": mistral,
}


def _delta(**delta):
    return {"id": "c", "model": "m", "choices": [{"delta": delta}]}


def _block(index, block, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": block},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def _item(index, item, kind, delta):
    return [
        {"type": "response.output_item.added", "output_index": index, "item": item},
        {"type": f"response.{kind}.delta", "output_index": index, "delta": delta},
        {"type": "response.output_item.done", "output_index": index, "item": item},
    ]


def _converse(index, **delta):
    return {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}


STREAMS = {
    "openai-completions": [
        _delta(reasoning="Hm", reasoning_details=[{"type": "reasoning.text", "text": "Hm", "index": 0}]),
        _delta(reasoning_details=[{"type": "reasoning.text", "text": "m", "signature": "s", "index": 0}]),
        _delta(content=[{"type": "text", "text": "Hi"}, {"type": "thinking", "thinking": [{"text": "so"}]}]),
        _delta(tool_calls=[{"index": 0, "id": "a", "function": {"name": "ls", "arguments": '{"a"'}}]),
        _delta(tool_calls=[{"index": 0, "function": {"arguments": ":1}"}, "extra_content": {"google": {"s": "x"}}}]),
        _delta(tool_calls=[{"index": 1, "id": "b", "function": {"name": "ls", "arguments": {"a": 1}}}]),
        {"choices": [{"finish_reason": "tool_calls"}], "usage": {"prompt_tokens": 5, "completion_tokens": 2}},
    ],
    "anthropic-messages": [
        {"type": "message_start", "message": {"id": "c", "model": "m", "usage": {"input_tokens": 5}}},
        *_block(0, {"type": "thinking", "thinking": ""}, {"thinking": "Hm"}, {"signature": "s"}),
        *_block(1, {"type": "text", "text": ""}, {"text": "Hi"}),
        *_block(2, {"type": "tool_use", "id": "a", "name": "ls", "input": {}}, {"partial_json": '{"a":1}'}),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ],
    "openai-responses": [
        *_item(0, {"type": "reasoning", "id": "r", "summary": [{"text": "Hm"}]}, "reasoning_summary_text", "Hm"),
        *_item(1, {"type": "message", "id": "m", "phase": "p", "content": [{"text": "Hi"}]}, "output_text", "Hi"),
        *_item(2, {"type": "function_call", "call_id": "a", "name": "ls", "arguments": "{}"}, "refusal", "{}"),
        {"type": "response.completed", "response": {"id": "c", "usage": {"input_tokens": 5, "output_tokens": 2}}},
    ],
    "google-generative-ai": [
        {"responseId": "c", "candidates": [{"content": {"parts": [{"text": "Hm", "thought": True}, {"text": "Hi"}]}}]},
        {
            "candidates": [
                {"content": {"parts": [{"functionCall": {"name": "ls", "args": {"a": 1}}, "thoughtSignature": "cw=="}]}}
            ]
        },
        {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 5, "thoughtsTokenCount": 2}},
    ],
    "bedrock-converse-stream": [
        _converse(0, reasoningContent={"text": "Hm", "signature": "s"}),
        _converse(1, reasoningContent={"redactedContent": "cw=="}),
        _converse(2, text="Hi"),
        {"contentBlockStart": {"contentBlockIndex": 3, "start": {"toolUse": {"toolUseId": "a", "name": "ls"}}}},
        _converse(3, toolUse={"input": '{"a":1}'}),
        {"contentBlockStop": {"contentBlockIndex": 3}},
        {"messageStop": {"stopReason": "tool_use"}},
        {"metadata": {"usage": {"cacheWriteInputTokens": 5, "cacheDetails": [{"ttl": "1h", "inputTokens": 5}]}}},
    ],
}
ERROR = {"type": "error", "error": {"message": "busy", "code": 529, "type": "overloaded", "metadata": {"raw": "x"}}}


@cache
def _route(api):
    return make_route(
        "acme", "m", {"api": api, "baseUrl": "http://model.invalid", "reasoning": True, "input": ["text", "image"]}
    )


def _sendable(messages):
    """Whatever is stored must reach a worker and every kind of server, or else be refused in words."""
    frames.pack(frames.CALL, 1, "Handle", messages)
    for api, dialect in DIALECTS.items():
        request = ModelRequest(model=_route(api).model, system_prompt="", messages=messages)
        building = Bodies().build(dialect, _route(api), request, SimpleNamespace(wants_payload=False))
        try:
            building.send(None)
        except StopIteration as built:
            json.loads(b"".join(built.value))
        except ProviderError:
            pass


def stream(data):
    source = Source(data)
    api = source.pick(list(STREAMS))
    events = STREAMS[api] + [ERROR] * source.rarely()
    for _ in range(source.below(5)):
        events = changed if isinstance(changed := source.mutated(events, ODD), list) else events
    body = b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events)
    body = source.damaged(body) if source.below(3) == 2 else body
    step = source.pick([len(body) + 1, 50, 7])

    async def pieces():
        for start in range(0, len(body), step):
            yield body[start : start + step]

    reply, updates = AssistantMessage([], api, "acme", "m", stop_reason="pending"), []
    assembly, exchange = Assembly(reply, _route(api)), SimpleNamespace(updates=updates.extend, wants_raw_events=False)
    try:
        asyncio.run(_follow(pieces(), DIALECTS[api], assembly, exchange, str))
        assert reply.stop_reason in ("stop", "toolUse", "length")
    except ProviderError as error:
        reply.stop_reason, reply.error_message = "error", str(error)
        assembly.salvage()
        assert not reply.tool_calls
    for call in reply.tool_calls:
        # A guard gets these, and may send them back.
        assert call.name and frames.check(msgspec.msgpack.encode(call.arguments))
    frames.pack(frames.CALL, 1, "Deliver", updates)
    results = [ToolResultMessage(call.id, call.name, []) for call in reply.tool_calls]
    _sendable([UserMessage("go"), reply, *results])
    return reply


WISHES = {"permissions": ["steer", "read:src", "net:a.example:80", "secret:A@a.example"], "timeout": 5}
ROWS = ["read:", "write:", "net:", "run:", "env:", "bus:", "secret:", "secret:A@", "net:[", "net:*.", "read:~"]


def manifest(data):
    source = Source(data)
    wishes = WISHES | {"on_failure": "stop"}
    wishes["permissions"] = [*WISHES["permissions"], source.pick(ROWS) + source.text()]
    for _ in range(source.below(3)):
        wishes = changed if isinstance(changed := source.mutated(wishes, ODD), dict) else wishes
    lines = ["/// script", f"dependencies = {json.dumps(['a>=1' + source.text()][: source.below(2)])}", "[tool.pi]"]
    lines += [f"{key} = {json.dumps(value)}" for key, value in wishes.items()] + ["///"]
    name, mark = source.pick([("a.py", "#"), ("a.ts", "//"), ("package.json", None)])
    text = "".join(f"{mark} {line}\n" for line in lines) if mark else json.dumps({"pi": wishes})
    read = manifests.from_comment if mark else manifests.from_package
    try:
        found = read(name, source.damaged(text.encode(errors="replace")))
    except UserError as error:
        assert name in str(error)
        return None
    # These are put to a person, who must see each as it is.
    assert all(term.isprintable() for term in (found.asks_for(10) if found else ()))
    return found


@cache
def _records():
    return [
        json.loads(line) for line in (Path(__file__).parents[1] / "sessions/version3.jsonl").read_bytes().splitlines()
    ]


def session(data):
    source, records = Source(data), _records()
    source.words += [record["id"] for record in records]
    if source.below(8) == 7:
        records = [records[0] | {"version": source.pick([1, 2])}, *records[1:]]
    for _ in range(source.below(6)):
        records = changed if isinstance(changed := source.mutated(records, ODD), list) else records
    text = "".join(json.dumps(record) + "\n" for record in records).encode()
    text = source.damaged(text)[: -source.below(200) or None] if source.below(3) == 2 else text
    with TemporaryDirectory() as folder, suppress(UserError):
        path = Path(folder, "session.jsonl")
        path.write_bytes(text)
        list_sessions(path.parent)
        try:
            opened = Session.open(path)
        except UserError:
            assert path.read_bytes() == text
            raise
        try:
            frames.pack(frames.REPLY, 1, "", opened.entries)
            opened.context.tokens()
            _sendable(opened.messages)
            opened.append_message(UserMessage("more"))
        finally:
            opened.close()
        again = Session.read(path)
        assert [entry.id for entry in again.entries] == [entry.id for entry in opened.entries]
        assert again.messages[-1].content == "more"
        return opened
