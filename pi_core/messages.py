"""The conversation: snake_case in Python, Pi's camelCase on the wire and on disk.

The host never changes a finished message in place, so a message's identity can key a cache.
"""

import time
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal

from msgspec import UNSET, Struct, UnsetType, field


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def ms_since(started: float) -> int:
    """`started` is from `time.monotonic`."""
    return round((time.monotonic() - started) * 1000)


class Record(Struct, rename="camel", omit_defaults=True):
    """Leaves out fields at their default. One that Pi always writes uses `default_factory` instead."""


class TextContent(Record, tag="text"):
    type: ClassVar[Literal["text"]] = "text"
    text: str
    text_signature: str | None = None


class ImageContent(Record, tag="image"):
    type: ClassVar[Literal["image"]] = "image"
    data: str
    mime_type: str


class ThinkingContent(Record, tag="thinking"):
    type: ClassVar[Literal["thinking"]] = "thinking"
    thinking: str
    thinking_signature: str | None = None
    redacted: bool = False


class ToolCall(Record, tag="toolCall"):
    type: ClassVar[Literal["toolCall"]] = "toolCall"
    id: str
    name: str
    arguments: dict[str, Any]
    thought_signature: str | None = None
    # Why what the model sent could not be read as arguments. Such a call never runs.
    arguments_error: str | None = None


Content = TextContent | ImageContent
AssistantContent = TextContent | ThinkingContent | ToolCall
StopReason = Literal["pending", "stop", "length", "toolUse", "error", "aborted", "deferred"]


class Cost(Struct, rename="camel"):
    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0
    total: float = 0
    # True when tokens were used at a price that is not known, so that `total` is too low.
    unknown: bool | UnsetType = UNSET


class Usage(Struct, rename="camel"):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int | UnsetType = UNSET
    total_tokens: int = 0
    cost: Cost = field(default_factory=Cost)


class _Message(Record, tag_field="role", kw_only=True):
    timestamp: int = field(default_factory=now_ms)


class UserMessage(_Message, tag="user"):
    role: ClassVar[Literal["user"]] = "user"
    content: str | list[Content]


class AssistantMessage(_Message, tag="assistant"):
    role: ClassVar[Literal["assistant"]] = "assistant"
    content: list[AssistantContent]
    api: str = field(default_factory=str)
    provider: str = field(default_factory=str)
    model: str = field(default_factory=str)
    usage: Usage = field(default_factory=Usage)
    stop_reason: StopReason = field(default_factory=lambda: "stop")
    error_message: str | None = None
    response_id: str | None = None
    response_model: str | None = None
    thinking_level: str | None = None
    # The provider's own word for why it stopped.
    raw_stop_reason: str | None = None
    duration_ms: int | None = None

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [block for block in self.content if block.type == "toolCall"]


class ToolResultMessage(_Message, tag="toolResult"):
    role: ClassVar[Literal["toolResult"]] = "toolResult"
    tool_call_id: str
    tool_name: str
    content: list[Content]
    details: Any = None
    is_error: bool = field(default_factory=bool)
    usage: Usage | None = None
    duration_ms: int | None = None


class BashExecutionMessage(_Message, tag="bashExecution"):
    """A command the user typed with `!`."""

    role: ClassVar[Literal["bashExecution"]] = "bashExecution"
    command: str
    output: str
    exit_code: int | None = None
    cancelled: bool = field(default_factory=bool)
    truncated: bool = field(default_factory=bool)
    full_output_path: str | None = None
    exclude_from_context: bool = False


class CustomMessage(_Message, tag="custom"):
    role: ClassVar[Literal["custom"]] = "custom"
    custom_type: str
    content: str | list[Content]
    display: bool = field(default_factory=lambda: True)
    details: Any = None


class BranchSummaryMessage(_Message, tag="branchSummary"):
    role: ClassVar[Literal["branchSummary"]] = "branchSummary"
    summary: str
    from_id: str | None = None


class CompactionSummaryMessage(_Message, tag="compactionSummary"):
    role: ClassVar[Literal["compactionSummary"]] = "compactionSummary"
    summary: str
    tokens_before: int


Message = (
    UserMessage
    | AssistantMessage
    | ToolResultMessage
    | BashExecutionMessage
    | CustomMessage
    | BranchSummaryMessage
    | CompactionSummaryMessage
)


def text_of(content: str | Iterable[Content | AssistantContent]) -> str:
    """The text blocks of a message's content, one after the other."""
    if isinstance(content, str):
        return content
    return "\n".join(block.text for block in content if block.type == "text")


def failed(message: Message) -> bool:
    return message.role == "assistant" and message.stop_reason in ("error", "aborted")


def last_answer(messages: Sequence[Message]) -> str:
    """The text of the latest reply, passing over those that only call tools or broke off without a word."""
    for message in reversed(messages):
        if message.role == "assistant":
            text = "".join(block.text for block in message.content if block.type == "text").strip()
            if text or message.stop_reason == "stop":
                return text
    return ""
