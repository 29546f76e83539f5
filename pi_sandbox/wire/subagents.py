"""What a subagent's stream carries to the worker that started it. Each read gives a JSON array of these."""

from typing import Any, Literal

from msgspec import Struct

from pi_core import events as e
from pi_core.messages import Message, Record
from pi_core.updates import Update


class SubagentUpdate(e.Event, tag="message_update"):
    """Without the message so far, so that the stream's cost stays linear."""

    assistant_message_event: Update


class SubagentQuestion(Record, tag="question"):
    """The subagent waits for `AnswerSubagent`: to let a call pass as its guard, or to run a tool of the worker's."""

    number: int
    kind: Literal["guard", "tool"]
    tool_call_id: str
    tool_name: str
    input: dict[str, Any]


class SubagentEnd(Record, tag="end"):
    """The last item. `failure` says why there is no answer."""

    failure: str | None = None


SubagentEvent = (
    e.AgentStartEvent
    | e.TurnStartEvent
    | e.MessageStartEvent
    | SubagentUpdate
    | e.MessageEndEvent
    | e.ToolExecutionStartEvent
    | e.ToolExecutionUpdateEvent
    | e.ToolExecutionEndEvent
    | e.TurnEndEvent
    | e.AgentEndEvent
)


class SubagentResult(Struct):
    """`messages` are those that the run added. Give them as `history` to go on with that conversation."""

    text: str
    messages: list[Message]
