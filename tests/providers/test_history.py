import json
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_core.messages import (
    AssistantMessage,
    BashExecutionMessage,
    CompactionSummaryMessage,
    CustomMessage,
    ImageContent,
    TextContent,
    ThinkingContent,
    ToolCall,
    ToolResultMessage,
    UserMessage,
)
from pi_core.providers import anthropic
from pi_core.providers.history import steps
from pi_core.providers.route import make_route

pytestmark = pytest.mark.anyio


def said(*content, provider="local", **fields):
    return AssistantMessage(list(content), "openai-completions", provider, "m", **fields)


def result(call_id, text="r"):
    return ToolResultMessage(call_id, "f", [TextContent(text)])


def sent(line):
    return [(message["role"], message["content"]) for message in line.body["messages"][1:]]


async def test_a_damaged_history_is_repaired(connect):
    line = connect()
    await line.ask(
        result("orphan"),
        UserMessage("lone \ud800"),
        said(TextContent("cut"), ToolCall("x", "f", {}), stop_reason="aborted"),
        result("x"),
        said(TextContent(" ")),
        said(ToolCall("a", "f", {}), ToolCall("b", "no such.tool", {})),
        CustomMessage("note", "in between"),
        result("b", ""),
        result("b", "twice"),
        UserMessage([TextContent("")]),
    )
    assert sent(line) == [
        ("user", "lone \ufffd"),
        ("assistant", None),
        ("tool", "This call has no result. It may not have run."),
        ("tool", "(no output)"),
        ("user", "in between"),
    ]
    assert line.body["messages"][2]["tool_calls"][1]["function"]["name"] == "no_such_tool"


async def test_other_kinds_of_message_become_user_text(connect):
    line = connect()
    hidden = BashExecutionMessage("cat key", "k", exclude_from_context=True)
    picture = UserMessage([ImageContent("QUJD", "image/png")])
    await line.ask(CompactionSummaryMessage("so far", 1), BashExecutionMessage("make", "oops", 2), hidden, picture)
    summary, command, image = (text for _, text in sent(line))
    assert "so far" in summary and "cannot view" in image
    assert all(word in command for word in ("make", "oops", "2"))


async def test_another_models_signatures_and_ids_stay_behind(connect):
    line = connect()
    odd = "call|" + "x" * 400
    content = (
        ThinkingContent("hm", "SIGNED"),
        ThinkingContent("", "SIGNED", True),
        ToolCall(odd, "f", {}, '{"extra_content": "SIGNED"}'),
    )
    await line.ask(UserMessage("hi"), said(*content, provider="other"), result(odd))
    _, _, reply, answer = line.body["messages"]
    assert "SIGNED" not in json.dumps(reply) and reply["content"] is None
    assert re.fullmatch(r"\w{1,40}", answer["tool_call_id"])
    assert (reply["tool_calls"][0]["id"], answer["content"]) == (answer["tool_call_id"], "r")


async def test_the_cache_follows_the_history_and_keeps_nothing_else(connect):
    line = connect()
    first, reply, last = UserMessage("secret"), said(ToolCall("a", "f", {})), UserMessage("last")
    references = sys.getrefcount(first)
    await line.ask(first, reply, result("a", "secret"), last)
    await line.ask(UserMessage("redacted"), reply, result("a", "redacted"), last)
    assert [text for _, text in sent(line)] == ["redacted", None, "redacted", "last"]
    assert sys.getrefcount(first) == references


async def test_a_history_of_many_writes_arrives_whole(connect):
    line = connect()
    texts = [f"{number} é " * 20_000 for number in range(12)]
    await line.ask(*map(UserMessage, texts))
    assert [text for _, text in sent(line)] == texts


IDS, TEXTS = st.sampled_from(["a", "b", ""]), st.sampled_from(["", " ", "x"])
BLOCKS = st.builds(TextContent, TEXTS) | st.builds(ThinkingContent, TEXTS) | IDS.map(lambda i: ToolCall(i, "f", {}))
REPLIES = st.builds(
    lambda blocks, reason: said(*blocks, stop_reason=reason),
    st.lists(BLOCKS, max_size=3),
    st.sampled_from(["stop", "error"]),
)


@given(st.lists(st.builds(UserMessage, TEXTS) | st.builds(result, IDS, TEXTS) | REPLIES, max_size=8))
def test_every_call_is_answered_in_the_next_message_and_nothing_is_empty(messages):
    route = make_route("anthropic", "m", {"api": "anthropic-messages"})
    waiting = []
    for message in [item for step in steps(messages) for item in anthropic.convert(step, route)]:
        blocks = message["content"]
        assert blocks and all(block["text"].strip() for block in blocks if block["type"] == "text")
        assert [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"] == waiting
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert len(set(waiting)) == len(waiting)
    assert not waiting
