import json
from contextlib import suppress
from itertools import pairwise

import anyio
import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st

from pi_core.messages import TextContent, ToolResultMessage, UserMessage
from pi_core.model import ProviderError
from pi_core.providers.eventstream import as_events
from vendors import SIGNATURE, converse, frame

pytestmark = pytest.mark.anyio
CLAUDE = "us.anthropic.claude-sonnet-5-5"
ARN = "arn:aws:bedrock:us-east-1:1:application-inference-profile/x"
POINT = {"cachePoint": {"type": "default"}}
STOP = frame("messageStop", {"stopReason": "end_turn"})


@pytest.fixture
def bedrock(connect):
    def start(*bodies, **model):
        line, script = connect(api="bedrock-converse-stream", **model), list(bodies)

        def take(*request):
            line.server.requests.append(request)
            return {}, script.pop(0) if script else converse([], "Done.")

        line.server.take = take
        return line

    return start


def unpacked(*reads):
    async def body():
        for data in reads:
            yield data

    async def read():
        return b"".join([events async for events in as_events(body())])

    return [json.loads(event[6:]) for event in anyio.run(read).split(b"\n\n") if event]


@given(st.sets(st.integers(1, 1500)))
def test_frames_survive_any_split_and_read_as_in_botocore(cuts):
    body, theirs = converse([{"path": "é\n"}], "a\n\nb"), EventStreamBuffer()
    theirs.add_data(body)
    expected = [{message.headers[":event-type"]: json.loads(message.payload)} for message in theirs]
    assert unpacked(*(body[start:end] for start, end in pairwise([0, *sorted(cuts), None]))) == expected


@given(st.integers(0, len(STOP) - 1), st.integers(1, 255))
def test_a_damaged_frame_is_never_read(position, change):
    damaged = bytearray(STOP)
    damaged[position] ^= change
    with suppress(ProviderError):
        assert unpacked(bytes(damaged)) == []


async def test_a_call_goes_back_with_its_thinking_and_result(bedrock):
    line = bedrock(converse([{"path": "a", "": 1}], "Words.", long=True), id=CLAUDE, cost={"input": 1, "cacheWrite": 9})
    first = await line.ask()
    assert (first.stop_reason, first.usage.cache_read) == ("toolUse", 600)
    assert first.usage.cost.total == pytest.approx((300 + 2 * 100) / 1e6)
    await line.ask(UserMessage("hi"), first, ToolResultMessage("tooluse_0", "read", [TextContent("Text.")]))
    assert line.body["system"] == [{"text": "Be brief."}, POINT]
    assert [message["content"] for message in line.body["messages"][1:]] == [
        [
            {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": SIGNATURE}}},
            {"text": "Words."},
            {"toolUse": {"toolUseId": "tooluse_0", "name": "read", "input": {"path": "a"}}},
        ],
        [{"toolResult": {"toolUseId": "tooluse_0", "content": [{"text": "Text."}], "status": "success"}}, POINT],
    ]


async def test_sealed_reasoning_is_joined_as_bytes(bedrock):
    deltas = [{"reasoningContent": {"redactedContent": piece}} for piece in ("QQ==", "QkM=")] + [{"text": "ok"}]
    frames = [frame("contentBlockDelta", {"contentBlockIndex": n // 2, "delta": d}) for n, d in enumerate(deltas)]
    line = bedrock(b"".join([*frames, STOP]))
    await line.ask(UserMessage("hi"), await line.ask(), UserMessage("more"))
    assert line.body["messages"][1]["content"][0] == {"reasoningContent": {"redactedContent": "QUJD"}}


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ({"id": CLAUDE}, '"drop_block"'),
        (
            {"id": ARN, "provider": {"modelOverrides": {ARN: {"name": "Claude Opus 4.6"}}}},
            '"adaptive"',
        ),
        ({"id": "anthropic.claude-sonnet-4-20250514-v1:0"}, '"budget_tokens": 2048'),
        ({"id": "openai.gpt-oss-20b-1:0"}, '{"reasoning_effort": "low"}'),
        ({"id": "openai.gpt-6"}, '{"reasoning": {"effort": "low"}}'),
        ({"id": "amazon.nova-pro-v1:0"}, "null"),
    ],
)
async def test_each_family_is_asked_to_think_in_its_own_way(bedrock, model, expected):
    line = bedrock(reasoning=True, **model)
    await line.ask(thinking_level="low")
    assert expected in json.dumps(line.body.get("additionalModelRequestFields"))


@pytest.mark.parametrize(
    ("body", "words", "verdict"),
    [
        (frame("throttlingException", {"message": "Too many tokens."}, "exception"), "Too many tokens.", "retry"),
        (
            frame("validationException", {"message": "Input is too long."}, "exception"),
            "Input is too long.",
            "overflow",
        ),
        (frame("messageStop", {"stopReason": "guardrail_intervened"}), "content filter", "stop"),
        (converse([{}], "Words.")[:400], "ended the stream", "retry"),
        (b"<html>Sign in to the network</html>", "not a Bedrock event stream", "retry"),
    ],
    ids=["throttled", "too long", "guardrail", "cut", "a page"],
)
async def test_endings(bedrock, body, words, verdict):
    error = await bedrock(body).fail()
    assert (error.overflow, error.retryable) == (verdict == "overflow", verdict == "retry")
    assert words in str(error) and "{" not in str(error)


async def test_a_conversation_with_calls_goes_on_without_tools(bedrock):
    line = bedrock(converse([{}], "Words."))
    first = await line.ask()
    assert "toolConfig" not in line.body
    await line.ask(UserMessage("hi"), first)
    assert len(line.body["toolConfig"]["tools"]) == 1
