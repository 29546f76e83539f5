"""Every extension event once: its payload, its result, how results combine and what a failure does."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct, field

from pi_core.messages import (
    AssistantMessage,
    Content,
    CustomMessage,
    ImageContent,
    Message,
    Record,
    ToolResultMessage,
    Usage,
)
from pi_core.model import Model
from pi_core.sessions.entries import BranchSummaryEntry, CompactionEntry, Entry
from pi_core.settings import CompactionSettings
from pi_core.tool import BashResult, ToolResult
from pi_core.updates import Update

CompactReason = Literal["manual", "threshold", "overflow"]
InputSource = Literal["interactive", "rpc", "extension"]
Delivery = Literal["steer", "followUp"]
TurnOutcome = Literal["completed", "error", "aborted"]


class Event(Record):
    @property
    def type(self) -> str:
        return self.__struct_config__.tag  # type: ignore[return-value]


class SharedEvent(Event, kw_only=True):
    """One that subagents fire too. `subagent` then names the extension that started it."""

    subagent: str | None = None


class Result(Record, kw_only=True, forbid_unknown_fields=True):
    """What a handler returns. A field left out changes nothing."""


class ProjectTrustEvent(Event, tag="project_trust"):
    """Before anything in the project's `.pi` folder loads. Only the user's own extensions get it."""

    cwd: str


class ProjectTrustResult(Result):
    trusted: Literal["yes", "no", "undecided"]
    remember: bool = False


class SessionStartEvent(Event, tag="session_start"):
    """A session has started, or the extension's worker has been restarted."""

    reason: Literal["startup", "reload", "new", "resume", "fork"]
    previous_session_file: str | None = None


class ResourcesDiscoverEvent(Event, tag="resources_discover"):
    """After `session_start`, to add skills, prompt templates and themes."""

    cwd: str
    reason: Literal["startup", "reload"]


class ResourcesDiscoverResult(Result):
    skill_paths: list[str] = []
    prompt_paths: list[str] = []
    theme_paths: list[str] = []


class InputEvent(Event, tag="input"):
    """The user's text as typed, before skills and templates are expanded."""

    text: str
    source: InputSource
    images: list[ImageContent] | None = None
    streaming_behavior: Delivery | None = None


class InputResult(Result):
    action: Literal["continue", "transform", "handled"]
    text: str | None = None
    images: list[ImageContent] | None = None

    def __post_init__(self) -> None:
        if self.action != "transform":
            self.text = self.images = None
        elif self.text is None:
            raise ValueError('action "transform" needs `text`')


class BeforeAgentStartEvent(SharedEvent, tag="before_agent_start"):
    """Before a run, to add a message or change this run's system prompt."""

    prompt: str
    system_prompt: str
    images: list[ImageContent] | None = None
    system_prompt_options: dict[str, Any] | None = None
    # "custom" when an extension's `message` starts the run.
    message_type: Literal["user", "custom"] = field(default_factory=lambda: "user")
    message: CustomMessage | None = None


class InjectedMessage(Record, forbid_unknown_fields=True):
    custom_type: str
    content: str | list[Content]
    display: bool = True
    details: Any = None

    def as_message(self) -> CustomMessage:
        return CustomMessage(self.custom_type, self.content, self.display, self.details)


class BeforeAgentStartResult(Result):
    message: InjectedMessage | None = None
    system_prompt: str | None = None


class AgentStartEvent(Event, tag="agent_start"):
    """The agent loop starts, also for each retry."""


class TurnStartEvent(Event, tag="turn_start"):
    """A turn starts: one reply and its tool calls."""

    turn_index: int
    timestamp: int


class MessageStartEvent(Event, tag="message_start"):
    """A message begins."""

    message: Message


class MessageUpdateEvent(Event, tag="message_update"):
    """Part of a reply has arrived. Neighbouring deltas may be merged."""

    assistant_message_event: Update
    message: AssistantMessage


class MessageEndEvent(SharedEvent, tag="message_end"):
    """A message is finished and about to be stored."""

    message: Message


class MessageEndResult(Result):
    message: Message | None = None


class ContextEvent(SharedEvent, tag="context"):
    """Before each request, with a copy of the conversation. Changes last for that request."""

    messages: list[Message]


class ContextResult(Result):
    messages: list[Message] | None = None


class BeforeProviderHeadersEvent(SharedEvent, tag="before_provider_headers"):
    """Before each request, with its headers but for credentials."""

    headers: dict[str, str]


class BeforeProviderHeadersResult(Result):
    headers: dict[str, str | None] | None = None


class BeforeProviderRequestEvent(SharedEvent, tag="before_provider_request"):
    """Before each request, with its body. A handler returns the new body itself."""

    payload: dict[str, Any]


class BeforeProviderRequestResult(Result):
    payload: dict[str, Any] | None = None


class AfterProviderResponseEvent(SharedEvent, tag="after_provider_response"):
    """The response's headers have arrived."""

    status: int
    headers: dict[str, str]


class ProviderStreamEvent(Event, tag="provider_stream_event"):
    """An event of a reply's stream as the server sent it, for debugging. It never holds up the stream."""

    provider: str
    api: str
    model: str
    data: Any


class ToolExecutionStartEvent(Event, tag="tool_execution_start"):
    """A tool call is taken up, before `tool_call`."""

    tool_call_id: str
    tool_name: str
    args: dict[str, Any]


class ToolCallEvent(SharedEvent, tag="tool_call"):
    """Before a tool runs, to block the call or change its input."""

    tool_call_id: str
    tool_name: str
    input: dict[str, Any]


class ToolCallResult(Result):
    block: bool = False
    reason: str | None = None
    terminate: bool = False
    input: dict[str, Any] | None = None


class ToolExecutionUpdateEvent(Event, tag="tool_execution_update"):
    """A tool reports progress. A lagging extension gets only the latest report."""

    tool_call_id: str
    tool_name: str
    args: dict[str, Any]
    partial_result: ToolResult


class ToolResultEvent(SharedEvent, tag="tool_result"):
    """A tool has run, and the model has not seen its result."""

    tool_call_id: str
    tool_name: str
    input: dict[str, Any]
    content: list[Content]
    is_error: bool
    details: Any = None


class ToolResultResult(Result):
    content: list[Content] | None = None
    details: Any = None
    is_error: bool | None = None


class ToolExecutionEndEvent(Event, tag="tool_execution_end"):
    """A tool call is over, whether it ran or not."""

    tool_call_id: str
    tool_name: str
    result: ToolResult
    is_error: bool
    duration_ms: int | None = None


class TurnEndEvent(Event, tag="turn_end"):
    """A reply and its tool calls are over."""

    turn_index: int
    message: AssistantMessage
    tool_results: list[ToolResultMessage]
    outcome: TurnOutcome
    message_entry_id: str
    tool_result_entry_ids: list[str]


class AgentEndEvent(Event, tag="agent_end"):
    """The agent loop has ended. A retry or queued messages may start it again."""

    messages: list[Message]
    will_retry: bool


class AgentSettledEvent(Event, tag="agent_settled"):
    """Nothing more will happen without the user."""

    aborted: bool


class SessionBeforeSwitchEvent(Event, tag="session_before_switch"):
    """Before `/new` or `/resume`."""

    reason: Literal["new", "resume"]
    target_session_file: str | None = None


class SessionBeforeForkEvent(Event, tag="session_before_fork"):
    """Before `/fork` or `/clone`."""

    entry_id: str
    position: Literal["before", "at"]


class CancelResult(Result):
    cancel: bool = False


class CompactionPreparation(Record):
    first_kept_entry_id: str
    tokens_before: int
    messages_to_summarize: list[Message]
    turn_prefix_messages: list[Message]
    is_split_turn: bool
    previous_summary: str | None = None
    settings: CompactionSettings = field(default_factory=CompactionSettings)


class SessionBeforeCompactEvent(Event, tag="session_before_compact"):
    """Before compaction, to cancel it or supply the summary."""

    preparation: CompactionPreparation
    branch_entries: list[Entry]
    reason: CompactReason
    will_retry: bool
    custom_instructions: str | None = None


class Compaction(Record, forbid_unknown_fields=True):
    summary: str
    first_kept_entry_id: str
    tokens_before: int
    estimated_tokens_after: int | None = None
    details: Any = None
    usage: Usage | None = None


class SessionBeforeCompactResult(CancelResult):
    compaction: Compaction | None = None


class SessionCompactEvent(Event, tag="session_compact"):
    """The conversation has been compacted."""

    compaction_entry: CompactionEntry
    from_extension: bool
    reason: CompactReason
    will_retry: bool


class TreePreparation(Record):
    target_id: str
    old_leaf_id: str | None
    common_ancestor_id: str | None
    entries_to_summarize: list[Entry]
    user_wants_summary: bool
    custom_instructions: str | None = None


class SessionBeforeTreeEvent(Event, tag="session_before_tree"):
    """Before `/tree` moves to another entry, to cancel or supply the summary of the branch left behind."""

    preparation: TreePreparation


class BranchSummary(Record, forbid_unknown_fields=True):
    summary: str
    details: Any = None
    usage: Usage | None = None


class SessionBeforeTreeResult(CancelResult):
    summary: BranchSummary | None = None
    custom_instructions: str | None = None


class SessionTreeEvent(Event, tag="session_tree"):
    """`/tree` has moved to another entry."""

    new_leaf_id: str | None
    old_leaf_id: str | None
    summary_entry: BranchSummaryEntry | None = None
    from_extension: bool = field(default_factory=bool)


class UserBashEvent(Event, tag="user_bash"):
    """Before a command typed with `!`, to block it or answer in its place."""

    command: str
    exclude_from_context: bool
    cwd: str


class UserBashResult(Result):
    block: bool = False
    reason: str | None = None
    result: BashResult | None = None


class ModelSelectEvent(Event, tag="model_select"):
    """The model has changed."""

    model: Model
    source: Literal["set", "cycle", "restore"]
    previous_model: Model | None = None


class SessionShutdownEvent(Event, tag="session_shutdown"):
    """The session is about to end. Background tasks are cancelled afterwards."""

    reason: Literal["quit", "reload", "new", "resume", "fork"]
    target_session_file: str | None = None


class Rule(Struct, frozen=True):
    event: type[Event]
    result: type[Result] | None = None
    # A failing handler blocks a "guard" event, may fail a "change" event, and is skipped on the rest.
    kind: Literal["guard", "change", "observe"] = "observe"
    # Result fields that replace the event's field of the same name for the next handler.
    chained: tuple[str, ...] = ()
    # Event fields that a handler may change in place, which counts as returning them.
    in_place: tuple[str, ...] = ()
    # Whether a result ends the chain.
    decides: Callable[[Any], bool] | None = None
    # Why a well-typed result does not fit its event.
    objection: Callable[[Any, Any], str | None] | None = None


def _role_changed(event: MessageEndEvent, result: MessageEndResult) -> str | None:
    if result.message and result.message.role != event.message.role:
        return f'the new message has role "{result.message.role}"; keep "{event.message.role}"'
    return None


def _editing(event: type[Event], result: type[Result], *fields: str, **more: Any) -> Rule:
    return Rule(event, result, more.pop("kind", "change"), chained=fields, in_place=fields, **more)


RULES: dict[str, Rule] = {
    str(rule.event.__struct_config__.tag): rule
    for rule in (
        Rule(ProjectTrustEvent, ProjectTrustResult, decides=lambda r: r.trusted != "undecided"),
        Rule(SessionStartEvent),
        Rule(ResourcesDiscoverEvent, ResourcesDiscoverResult),
        Rule(InputEvent, InputResult, "change", ("text", "images"), decides=lambda r: r.action == "handled"),
        Rule(BeforeAgentStartEvent, BeforeAgentStartResult, "change", ("system_prompt",)),
        Rule(AgentStartEvent),
        Rule(TurnStartEvent),
        Rule(MessageStartEvent),
        Rule(MessageUpdateEvent),
        _editing(MessageEndEvent, MessageEndResult, "message", objection=_role_changed),
        _editing(ContextEvent, ContextResult, "messages"),
        _editing(BeforeProviderHeadersEvent, BeforeProviderHeadersResult, "headers"),
        _editing(BeforeProviderRequestEvent, BeforeProviderRequestResult, "payload"),
        Rule(AfterProviderResponseEvent),
        Rule(ProviderStreamEvent),
        Rule(ToolExecutionStartEvent),
        _editing(ToolCallEvent, ToolCallResult, "input", kind="guard", decides=lambda r: r.block),
        Rule(ToolExecutionUpdateEvent),
        _editing(ToolResultEvent, ToolResultResult, "content", "details", "is_error"),
        Rule(ToolExecutionEndEvent),
        Rule(TurnEndEvent),
        Rule(AgentEndEvent),
        Rule(AgentSettledEvent),
        Rule(SessionBeforeSwitchEvent, CancelResult, decides=lambda r: r.cancel),
        Rule(SessionBeforeForkEvent, CancelResult, decides=lambda r: r.cancel),
        Rule(SessionBeforeCompactEvent, SessionBeforeCompactResult, "change", decides=lambda r: r.cancel),
        Rule(SessionCompactEvent),
        Rule(SessionBeforeTreeEvent, SessionBeforeTreeResult, "change", decides=lambda r: r.cancel),
        Rule(SessionTreeEvent),
        Rule(UserBashEvent, UserBashResult, "guard", decides=lambda r: r.block or r.result is not None),
        Rule(ModelSelectEvent),
        Rule(SessionShutdownEvent),
    )
}
