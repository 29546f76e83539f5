"""The names that extensions import from `pi_sandbox`."""

# ruff: noqa: I001, RUF022
# fmt: off

from pi_core.events import (
    AfterProviderResponseEvent, AgentEndEvent, AgentSettledEvent, AgentStartEvent, BeforeAgentStartEvent,
    BeforeAgentStartResult, BeforeProviderHeadersEvent, BeforeProviderHeadersResult, BeforeProviderRequestEvent,
    BranchSummary, CancelResult, Compaction, CompactionPreparation, ContextEvent, ContextResult, Event,
    InjectedMessage, InputEvent, InputResult, MessageEndEvent, MessageEndResult, MessageStartEvent,
    MessageUpdateEvent, ModelSelectEvent, ProjectTrustEvent, ProjectTrustResult, ResourcesDiscoverEvent,
    ResourcesDiscoverResult, SessionBeforeCompactEvent, SessionBeforeCompactResult, SessionBeforeForkEvent,
    SessionBeforeSwitchEvent, SessionBeforeTreeEvent, SessionBeforeTreeResult, SessionCompactEvent,
    SessionShutdownEvent, SessionStartEvent, SessionTreeEvent, ToolCallEvent, ToolCallResult, ToolExecutionEndEvent,
    ToolExecutionStartEvent, ToolExecutionUpdateEvent, ToolResultEvent, ToolResultResult, TreePreparation,
    TurnEndEvent, TurnStartEvent, UserBashEvent, UserBashResult, ProviderStreamEvent,
)
from pi_core.extension import Completion
from pi_core.messages import (
    AssistantContent, AssistantMessage, BashExecutionMessage, BranchSummaryMessage, CompactionSummaryMessage,
    Content, Cost, CustomMessage, ImageContent, Message, TextContent, ThinkingContent, ToolCall, ToolResultMessage,
    Usage, UserMessage, text_of,
)
from pi_core.model import Model, ThinkingLevel
from pi_core.sessions.entries import (
    BranchSummaryEntry, CompactionEntry, CustomEntry, CustomMessageEntry, Entry, LabelEntry, MessageEntry,
    ModelChangeEntry, SessionInfoEntry, ThinkingLevelEntry, UsageEntry,
)
from pi_core.tool import BashResult, ToolError, ToolResult, ToolSpec, text_result
from pi_core.tools.inputs import BashInput, EditInput, FindInput, GrepInput, LsInput, ReadInput, WriteInput
from pi_core.updates import (
    TextDelta, TextEnd, TextStart, ThinkingDelta, ThinkingEnd, ThinkingStart, ToolCallDelta, ToolCallEnd,
    ToolCallStart, Update,
)
from pi_sandbox.wire.calls import BusMessage
from pi_sandbox.wire.requests import ContextUsage, ExecResult
from pi_sandbox.wire.subagents import SubagentEvent, SubagentResult
from pi_sandbox.worker.api import ExtensionAPI
from pi_sandbox.worker.context import ExtensionContext, ToolContext
from pi_sandbox.worker.narrowing import is_tool_call, is_tool_result
from pi_sandbox.worker.returns import (
    BeforeAgentStartReturn, BeforeProviderHeadersReturn, BeforeProviderRequestReturn, ContextReturn, InputReturn,
    MessageEndReturn, ProjectTrustReturn, ResourcesDiscoverReturn, SessionBeforeCompactReturn,
    SessionBeforeForkReturn, SessionBeforeSwitchReturn, SessionBeforeTreeReturn, ToolCallReturn, ToolResultReturn,
    ToolReturn, UserBashReturn,
)
from pi_sandbox.worker.ui import Component, View

__all__ = [
    "AfterProviderResponseEvent", "AgentEndEvent", "AgentSettledEvent", "AgentStartEvent", "BeforeAgentStartEvent",
    "BeforeAgentStartResult", "BeforeProviderHeadersEvent", "BeforeProviderHeadersResult",
    "BeforeProviderRequestEvent", "BranchSummary", "CancelResult", "Compaction", "CompactionPreparation",
    "ContextEvent", "ContextResult", "Event", "InjectedMessage", "InputEvent", "InputResult", "MessageEndEvent",
    "MessageEndResult", "MessageStartEvent", "MessageUpdateEvent", "ModelSelectEvent", "ProjectTrustEvent",
    "ProjectTrustResult", "ResourcesDiscoverEvent", "ResourcesDiscoverResult", "SessionBeforeCompactEvent",
    "SessionBeforeCompactResult", "SessionBeforeForkEvent", "SessionBeforeSwitchEvent", "SessionBeforeTreeEvent",
    "SessionBeforeTreeResult", "SessionCompactEvent", "SessionShutdownEvent", "SessionStartEvent",
    "SessionTreeEvent", "ToolCallEvent", "ToolCallResult", "ToolExecutionEndEvent", "ToolExecutionStartEvent",
    "ToolExecutionUpdateEvent", "ToolResultEvent", "ToolResultResult", "TreePreparation", "TurnEndEvent",
    "TurnStartEvent", "UserBashEvent", "UserBashResult", "ProviderStreamEvent",
    "Completion",
    "AssistantContent", "AssistantMessage", "BashExecutionMessage", "BranchSummaryMessage",
    "CompactionSummaryMessage", "Content", "Cost", "CustomMessage", "ImageContent", "Message", "TextContent",
    "ThinkingContent", "ToolCall", "ToolResultMessage", "Usage", "UserMessage", "text_of",
    "Model", "ThinkingLevel",
    "BranchSummaryEntry", "CompactionEntry", "CustomEntry", "CustomMessageEntry", "Entry", "LabelEntry",
    "MessageEntry", "ModelChangeEntry", "SessionInfoEntry", "ThinkingLevelEntry", "UsageEntry",
    "BashResult", "ToolError", "ToolResult", "ToolSpec", "text_result",
    "BashInput", "EditInput", "FindInput", "GrepInput", "LsInput", "ReadInput", "WriteInput",
    "TextDelta", "TextEnd", "TextStart", "ThinkingDelta", "ThinkingEnd", "ThinkingStart", "ToolCallDelta",
    "ToolCallEnd", "ToolCallStart", "Update",
    "BusMessage",
    "ContextUsage", "ExecResult",
    "SubagentEvent", "SubagentResult",
    "ExtensionAPI",
    "ExtensionContext", "ToolContext",
    "is_tool_call", "is_tool_result",
    "BeforeAgentStartReturn", "BeforeProviderHeadersReturn", "BeforeProviderRequestReturn", "ContextReturn",
    "InputReturn", "MessageEndReturn", "ProjectTrustReturn", "ResourcesDiscoverReturn",
    "SessionBeforeCompactReturn", "SessionBeforeForkReturn", "SessionBeforeSwitchReturn", "SessionBeforeTreeReturn",
    "ToolCallReturn", "ToolResultReturn", "ToolReturn", "UserBashReturn",
    "Component", "View",
]
