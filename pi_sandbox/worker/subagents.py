"""`ctx.run_subagent`: has the host run a child agent, and follows its events to the end."""

from collections.abc import Callable
from inspect import isawaitable

import msgspec

from pi_core.events import MessageEndEvent
from pi_core.messages import Message, last_answer
from pi_sandbox.wire.requests import RunSubagent, StreamClose, StreamRead
from pi_sandbox.wire.subagents import SubagentEnd, SubagentEvent, SubagentResult
from pi_sandbox.worker.link import Link

_ITEMS = msgspec.json.Decoder(list[SubagentEvent | SubagentEnd])


async def run(link: Link, request: RunSubagent, on_event: Callable[[SubagentEvent], object] | None) -> SubagentResult:
    messages: list[Message] = []
    try:
        await link.request(request)
        while True:
            for item in _ITEMS.decode(await link.request(StreamRead(request.stream), bytes)):
                if isinstance(item, SubagentEnd):
                    if item.failure:
                        raise RuntimeError(f"The subagent gave no answer: {item.failure}")
                    return SubagentResult(last_answer(messages), messages)
                if isinstance(item, MessageEndEvent):
                    messages.append(item.message)
                if on_event and isawaitable(pending := on_event(item)):
                    await pending
    finally:
        # This also stops a subagent whose caller has been cancelled. It comes after the code that takes the answer,
        # since the agent may be idle from then on.
        link.loop.call_soon(link.send, StreamClose(request.stream))
