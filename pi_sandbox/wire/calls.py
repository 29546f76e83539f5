"""What the host asks of a worker. A frame names its call by the class's name."""

from typing import TYPE_CHECKING, Any, Union

from pi_core.events import RULES, Event
from pi_core.extension import RenderKind
from pi_core.messages import Message, Record
from pi_core.model import Model, ThinkingLevel
from pi_core.tool import ToolSpec
from pi_core.ui import Mode
from pi_sandbox.wire.history import Patch

# A worker's exit status when it has hit its memory cap.
OUT_OF_MEMORY = 124

if TYPE_CHECKING:
    AnyEvent = Event
else:
    AnyEvent = Union[tuple(rule.event for rule in RULES.values())]  # noqa: UP007


class Prepare(Record):
    """For a Node worker, before `Load`: transpile, and run nothing. Answered with whether there was any need."""

    entries: list[str]


# In `Load.settings`: the keys that lead to each value that is left out, wholly or in part, and could be granted.
WITHHELD = "withheldByPiSandbox"


class Load(Record, kw_only=True):
    """Import `entry` and run its set-up. The worker sends `Register`, then answers."""

    name: str
    entry: str
    # All of a package's files to load. The first is `entry`.
    entries: list[str]
    cwd: str
    data_dir: str
    mode: Mode
    has_ui: bool
    libraries: str | None
    # It has no manifest, so it may send `GetEnv`.
    asks: bool
    confined: bool
    # Its private home, which the worker makes. Then the user's own, and the user's agent folder.
    home: str
    user_home: str
    agent_dir: str
    # The project and the paths that it may use, and those of them that it may write.
    open: list[str]
    writable: list[str]
    # For the `settings.json` in its private agent folder.
    settings: dict[str, Any] | None


class Renew(Record):
    """Between two sessions: cancel background work, forget all registrations and run the set-up again."""


class Facts(Record):
    """Sent unanswered, before the next call after any of them changes."""

    model: Model | None
    columns: int
    rows: int


class Handle(Record):
    """Answered with the event's result, in-place changes included, or nil.

    For `context` the messages come as `history`, a patch to those of the last such call, and the answer
    is a `ContextPatch`. For `before_provider_request` the answer wraps the new body as `payload`.
    """

    handler: int
    event: AnyEvent
    history: Patch | None = None


class Deliver(Record):
    """Run every handler of each event in turn, sending `ReportError` for each that fails.

    A `message_update` comes with an empty message, which the worker fills from the updates.
    """

    events: list[AnyEvent]


class RunTool(Record):
    """Answered with a `ToolResult`. The worker validates the arguments."""

    name: str
    tool_call_id: str
    arguments: dict[str, Any]


class StreamModel(Record, kw_only=True):
    """Answered with the `AssistantMessage`. Meanwhile the worker may send `ModelUpdate`."""

    stream: int
    provider: str
    model: Model
    system_prompt: str
    messages: list[Message]
    tools: list[ToolSpec]
    thinking_level: ThinkingLevel
    max_tokens: int | None
    session_id: str | None


class RunCommand(Record):
    name: str
    args: str


class Complete(Record):
    """Answered with a list of `Completion`. With no `name`, they are for the last word of the draft `prefix`."""

    name: str
    prefix: str


class Edit(Record):
    """Give the extension's editor this draft, and then the key `data`, if any. Answered with an `Edited`."""

    text: str
    after: int
    data: str


class RunShortcut(Record):
    key: str


class Render(Record):
    """Answered with styled lines, or nil. `subject` is a tool call, tool result, custom message or entry."""

    kind: RenderKind
    name: str
    subject: dict[str, Any]
    expanded: bool


class Keys(Record):
    """Terminal input for an open screen. Unanswered."""

    screen: int
    data: str


class BusMessage(Record):
    topic: str
    sender: str
    data: Any = None
