"""What handlers may return, for type checkers. Written by scripts/generate.py."""

# ruff: noqa: E501
# fmt: off

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Literal, Required, TypedDict

    from pi_core import events, messages, tool

    class TextContentDict(TypedDict, total=False):
        type: Required[Literal["text"]]
        text: Required[str]
        text_signature: str | None

    class ImageContentDict(TypedDict, total=False):
        type: Required[Literal["image"]]
        data: Required[str]
        mime_type: Required[str]

    class CostDict(TypedDict, total=False):
        input: float
        output: float
        cache_read: float
        cache_write: float
        total: float
        unknown: bool

    class UsageDict(TypedDict, total=False):
        input: int
        output: int
        cache_read: int
        cache_write: int
        reasoning: int
        total_tokens: int
        cost: messages.Cost | CostDict

    class ToolResultDict(TypedDict, total=False):
        content: Required[Sequence[messages.TextContent | TextContentDict | messages.ImageContent | ImageContentDict]]
        details: Any
        is_error: bool
        terminate: bool
        usage: messages.Usage | UsageDict | None

    class InjectedMessageDict(TypedDict, total=False):
        custom_type: Required[str]
        content: Required[str | Sequence[messages.TextContent | TextContentDict | messages.ImageContent | ImageContentDict]]
        display: bool
        details: Any

    class ProjectTrustResultDict(TypedDict, total=False):
        trusted: Required[Literal["yes", "no", "undecided"]]
        remember: bool

    class ResourcesDiscoverResultDict(TypedDict, total=False):
        skill_paths: Sequence[str]
        prompt_paths: Sequence[str]
        theme_paths: Sequence[str]

    class InputResultDict(TypedDict, total=False):
        action: Required[Literal["continue", "transform", "handled"]]
        text: str | None
        images: Sequence[messages.ImageContent | ImageContentDict] | None

    class BeforeAgentStartResultDict(TypedDict, total=False):
        message: events.InjectedMessage | InjectedMessageDict | None
        system_prompt: str | None

    class UserMessageDict(TypedDict, total=False):
        role: Required[Literal["user"]]
        content: Required[str | Sequence[messages.TextContent | TextContentDict | messages.ImageContent | ImageContentDict]]
        timestamp: int

    class ThinkingContentDict(TypedDict, total=False):
        type: Required[Literal["thinking"]]
        thinking: Required[str]
        thinking_signature: str | None
        redacted: bool

    class ToolCallDict(TypedDict, total=False):
        type: Required[Literal["toolCall"]]
        id: Required[str]
        name: Required[str]
        arguments: Required[Mapping[str, Any]]
        thought_signature: str | None
        arguments_error: str | None

    class AssistantMessageDict(TypedDict, total=False):
        role: Required[Literal["assistant"]]
        content: Required[Sequence[messages.TextContent | TextContentDict | messages.ThinkingContent | ThinkingContentDict | messages.ToolCall | ToolCallDict]]
        api: str
        provider: str
        model: str
        usage: messages.Usage | UsageDict
        stop_reason: Literal["pending", "stop", "length", "toolUse", "error", "aborted", "deferred"]
        error_message: str | None
        response_id: str | None
        response_model: str | None
        thinking_level: str | None
        raw_stop_reason: str | None
        duration_ms: int | None
        timestamp: int

    class ToolResultMessageDict(TypedDict, total=False):
        role: Required[Literal["toolResult"]]
        tool_call_id: Required[str]
        tool_name: Required[str]
        content: Required[Sequence[messages.TextContent | TextContentDict | messages.ImageContent | ImageContentDict]]
        details: Any
        is_error: bool
        usage: messages.Usage | UsageDict | None
        duration_ms: int | None
        timestamp: int

    class BashExecutionMessageDict(TypedDict, total=False):
        role: Required[Literal["bashExecution"]]
        command: Required[str]
        output: Required[str]
        exit_code: int | None
        cancelled: bool
        truncated: bool
        full_output_path: str | None
        exclude_from_context: bool
        timestamp: int

    class CustomMessageDict(TypedDict, total=False):
        role: Required[Literal["custom"]]
        custom_type: Required[str]
        content: Required[str | Sequence[messages.TextContent | TextContentDict | messages.ImageContent | ImageContentDict]]
        display: bool
        details: Any
        timestamp: int

    class BranchSummaryMessageDict(TypedDict, total=False):
        role: Required[Literal["branchSummary"]]
        summary: Required[str]
        from_id: str | None
        timestamp: int

    class CompactionSummaryMessageDict(TypedDict, total=False):
        role: Required[Literal["compactionSummary"]]
        summary: Required[str]
        tokens_before: Required[int]
        timestamp: int

    class MessageEndResultDict(TypedDict, total=False):
        message: messages.UserMessage | UserMessageDict | messages.AssistantMessage | AssistantMessageDict | messages.ToolResultMessage | ToolResultMessageDict | messages.BashExecutionMessage | BashExecutionMessageDict | messages.CustomMessage | CustomMessageDict | messages.BranchSummaryMessage | BranchSummaryMessageDict | messages.CompactionSummaryMessage | CompactionSummaryMessageDict | None

    class ContextResultDict(TypedDict, total=False):
        messages: Sequence[messages.UserMessage | UserMessageDict | messages.AssistantMessage | AssistantMessageDict | messages.ToolResultMessage | ToolResultMessageDict | messages.BashExecutionMessage | BashExecutionMessageDict | messages.CustomMessage | CustomMessageDict | messages.BranchSummaryMessage | BranchSummaryMessageDict | messages.CompactionSummaryMessage | CompactionSummaryMessageDict] | None

    class BeforeProviderHeadersResultDict(TypedDict, total=False):
        headers: Mapping[str, str | None] | None

    class ToolCallResultDict(TypedDict, total=False):
        block: bool
        reason: str | None
        terminate: bool
        input: Mapping[str, Any] | None

    class ToolResultResultDict(TypedDict, total=False):
        content: Sequence[messages.TextContent | TextContentDict | messages.ImageContent | ImageContentDict] | None
        details: Any
        is_error: bool | None

    class CancelResultDict(TypedDict, total=False):
        cancel: bool

    class CompactionDict(TypedDict, total=False):
        summary: Required[str]
        first_kept_entry_id: Required[str]
        tokens_before: Required[int]
        estimated_tokens_after: int | None
        details: Any
        usage: messages.Usage | UsageDict | None

    class SessionBeforeCompactResultDict(TypedDict, total=False):
        cancel: bool
        compaction: events.Compaction | CompactionDict | None

    class BranchSummaryDict(TypedDict, total=False):
        summary: Required[str]
        details: Any
        usage: messages.Usage | UsageDict | None

    class SessionBeforeTreeResultDict(TypedDict, total=False):
        cancel: bool
        summary: events.BranchSummary | BranchSummaryDict | None
        custom_instructions: str | None

    class BashResultDict(TypedDict, total=False):
        output: Required[str]
        exit_code: int | None
        cancelled: bool
        truncated: bool
        full_output_path: str | None

    class UserBashResultDict(TypedDict, total=False):
        block: bool
        reason: str | None
        result: tool.BashResult | BashResultDict | None

    ToolReturn = str | tool.ToolResult | ToolResultDict | None
    ProjectTrustReturn = events.ProjectTrustResult | ProjectTrustResultDict | None
    ResourcesDiscoverReturn = events.ResourcesDiscoverResult | ResourcesDiscoverResultDict | None
    InputReturn = events.InputResult | InputResultDict | None
    BeforeAgentStartReturn = events.BeforeAgentStartResult | BeforeAgentStartResultDict | None
    MessageEndReturn = events.MessageEndResult | MessageEndResultDict | None
    ContextReturn = events.ContextResult | ContextResultDict | None
    BeforeProviderHeadersReturn = events.BeforeProviderHeadersResult | BeforeProviderHeadersResultDict | None
    BeforeProviderRequestReturn = dict[str, Any] | None
    ToolCallReturn = events.ToolCallResult | ToolCallResultDict | None
    ToolResultReturn = events.ToolResultResult | ToolResultResultDict | None
    SessionBeforeSwitchReturn = events.CancelResult | CancelResultDict | None
    SessionBeforeForkReturn = events.CancelResult | CancelResultDict | None
    SessionBeforeCompactReturn = events.SessionBeforeCompactResult | SessionBeforeCompactResultDict | None
    SessionBeforeTreeReturn = events.SessionBeforeTreeResult | SessionBeforeTreeResultDict | None
    UserBashReturn = events.UserBashResult | UserBashResultDict | None
else:
    ToolReturn = Any
    ProjectTrustReturn = Any
    ResourcesDiscoverReturn = Any
    InputReturn = Any
    BeforeAgentStartReturn = Any
    MessageEndReturn = Any
    ContextReturn = Any
    BeforeProviderHeadersReturn = Any
    BeforeProviderRequestReturn = Any
    ToolCallReturn = Any
    ToolResultReturn = Any
    SessionBeforeSwitchReturn = Any
    SessionBeforeForkReturn = Any
    SessionBeforeCompactReturn = Any
    SessionBeforeTreeReturn = Any
    UserBashReturn = Any
