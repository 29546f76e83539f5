import json
from contextlib import suppress
from importlib import import_module
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_core.messages import AssistantMessage
from pi_core.model import ProviderError
from pi_core.providers import sse
from pi_core.providers.assembly import Assembly
from pi_core.providers.provider import APIS
from pi_core.providers.route import make_route


def decode(*reads):
    stream = sse.EventStream(msgspec.json.Decoder(dict))
    return [event for data in reads for event in stream.feed(data)] + stream.close(), stream.done


@given(
    st.lists(st.text("aé😀\u2028\u2029\x85\r\n") | st.sampled_from(["[DONE]", "data: [DONE]"]), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([None, 1]),
    st.sets(st.integers(1, 300)),
)
def test_events_survive_any_split_and_line_end(texts, newline, indent, cuts):
    lines = ["\ufeff: a comment", ""]
    for text in texts:
        data = json.dumps({"text": text}, ensure_ascii=False, indent=indent)
        lines += ["event: any", *(f"data: {line}" for line in data.split("\n")), ""]
    body = newline.join([*lines, "data:[DONE]", "", ""]).encode()
    reads = [body[start:end] for start, end in pairwise([0, *sorted(cuts), None]) if body[start:end]]
    assert decode(*reads) == ([{"text": text} for text in texts], True)


def test_keep_alive_words_and_lone_surrogates():
    assert decode(b'data: ping\n\ndata:\n\ndata: {"a": "\\ud83d."}\n\ndata: {"b": 1}') == (
        [{"a": "\ufffd."}, {"b": 1}],
        False,
    )


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(sse, "MAX_EVENT_BYTES", 1000)
    with pytest.raises(ProviderError, match="an event of more than"):
        decode(b"data: ", *[b"x" * 100] * 11)


KEYS = "choices delta content tool_calls function name arguments index id usage error type message item response"
KEYS += " content_block text output_index finish_reason reasoning_details input summary"
KEYS += " candidates parts functionCall contentBlockDelta reasoningContent redactedContent messageStop metadata output"
WORDS = "{} { text tool_use message reasoning function_call error content_block_start content_block_delta message_stop"
WORDS += " message_start response.output_item.added response.output_item.done response.completed reasoning.text"
LEAVES = st.none() | st.integers(-1, 2) | st.just(10**30) | st.sampled_from([*WORDS.split(), "\ud800"])
OBJECTS = lambda values: st.dictionaries(st.sampled_from(KEYS.split()), values, max_size=4)  # noqa: E731
EVENTS = st.lists(
    OBJECTS(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | OBJECTS(inner), max_leaves=8)), max_size=4
)


@pytest.mark.parametrize("module", sorted(set(APIS.values())))
@given(EVENTS)
def test_any_events_give_a_provider_error_or_a_reply_that_can_be_stored(module, events):
    dialect, reply = import_module(f"pi_core.providers.{module}"), AssistantMessage([])
    reader = dialect.Stream(Assembly(reply, make_route("p", "m", {})))
    with suppress(ProviderError):
        reader.read(
            sse.EventStream(dialect.DECODER).feed("".join(f"data: {json.dumps(e)}\n\n" for e in events).encode())
        )
        reader.finish()
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(reply), type=AssistantMessage) == reply
