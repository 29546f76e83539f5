"""What a worker may ask of the host. `host/requests/table.py` has the permission and the handler of each."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import Meta

from pi_core.events import Delivery, InjectedMessage
from pi_core.extension import CommandSpec, Editing, FlagSpec, RenderKind, ShortcutSpec
from pi_core.messages import Content, Message, Record
from pi_core.model import ThinkingLevel
from pi_core.tool import ToolResult, ToolSpec
from pi_core.ui import Dialog, Level, Placement
from pi_core.updates import Update

Name = Annotated[str, Meta(min_length=1, max_length=200)]
Text = Annotated[str, Meta(max_length=100_000)]
Lines = Annotated[list[Annotated[str, Meta(max_length=20_000)]], Meta(max_length=2_000)]
_FEW = Meta(max_length=256)
T = TypeVar("T")


class Request(Record, forbid_unknown_fields=True):
    """A frame names its request by the class's name."""


class ProviderSpec(Record):
    """`models` are written as in models.json. `api_key` and `headers` are plain text: the host expands nothing.

    With `streams` the worker speaks the protocol itself, and the host sends it `StreamModel`.
    """

    name: Name
    base_url: Annotated[str, Meta(max_length=500)] = ""
    api: Name = "openai-completions"
    models: Annotated[list[dict[str, Any]], Meta(max_length=2000)] = []
    api_key: Text | None = None
    auth_header: bool = False
    headers: Annotated[dict[Name, Text], _FEW] = {}
    streams: bool = False


class Register(Request):
    """All that the extension has registered, sent again whenever it changes."""

    handlers: Annotated[dict[Name, Annotated[list[int], Meta(max_length=64)]], _FEW] = {}
    tools: Annotated[list[ToolSpec], _FEW] = []
    commands: Annotated[list[CommandSpec], _FEW] = []
    shortcuts: Annotated[list[ShortcutSpec], _FEW] = []
    flags: Annotated[list[FlagSpec], _FEW] = []
    renderers: Annotated[list[tuple[RenderKind, Name]], _FEW] = []
    topics: Annotated[list[Name], _FEW] = []
    providers: Annotated[list[ProviderSpec], Meta(max_length=16)] = []
    editing: Annotated[list[Editing], _FEW] = []


class Notify(Request):
    """With `once`, a message that an earlier worker has sent in the same way is dropped."""

    message: Text
    level: Level = "info"
    once: bool = False


class Alert(Request):
    """A desktop notification."""

    text: Text


class SetThinkingLabel(Request):
    label: Text | None = None


class SetStatus(Request):
    key: Name
    text: Text | None = None


class SetWidget(Request):
    key: Name
    lines: Lines | None = None
    placement: Placement = "aboveEditor"


class SetTitle(Request):
    title: Text


class SetEditorText(Request):
    text: Text


class GetEditorText(Request):
    pass


class GetTheme(Request):
    pass


class SetTheme(Request):
    """Until the next reload. Answered with whether it is allowed."""

    name: Name


class ThemeColors(Record):
    """A colour is "#rrggbb", a number in the terminal's palette, or "" for its default."""

    name: str
    appearance: str
    colors: dict[str, str | int]


class Ask(Request):
    dialog: Dialog


class OpenScreen(Request):
    """Answered when the person closes the screen. The worker closes it by cancelling the request."""

    screen: int


class Draw(Request):
    screen: int
    lines: Lines


class ReportProgress(Request):
    tool_call_id: str
    partial_result: ToolResult


class ReportError(Request):
    """A failure outside any awaited handler."""

    event: Name
    cause: Text
    traceback: Text = ""


class GetFlag(Request):
    name: Name


class SendMessage(Request):
    message: InjectedMessage
    trigger_turn: bool | None = None
    deliver_as: Delivery | Literal["nextTurn"] = "steer"


class SendUserMessage(Request):
    content: str | list[Content]
    deliver_as: Delivery | None = None


class AppendEntry(Request):
    custom_type: Name
    data: Any = None


class GetEntries(Request):
    """The whole session, or with `branch` the path from the root to the leaf, or to the entry `from_id`.

    Answered with `Entries`: one page of that list, from the entry that follows `after`.
    """

    branch: bool = False
    from_id: Name | None = None
    after: Text | None = None


class Entries(Record, Generic[T]):
    """`start` is the page's place in the list. It is 0 when `after` was not in it."""

    start: int
    entries: list[T]
    more: bool


class GetEntry(Request):
    """Answered with the entry, or nil. Without an `id` it is the leaf."""

    id: Text | None = None


class GetSession(Request):
    pass


class SessionFacts(Record):
    id: str
    file: str | None
    name: str | None
    leaf_id: str | None
    labels: dict[str, str]


class SetSessionName(Request):
    name: Text


class SetLabel(Request):
    entry_id: Name
    label: Name | None = None


class GetActivity(Request):
    pass


class ContextUsage(Record):
    tokens: int | None
    context_window: int
    percent: float | None


class Activity(Record):
    idle: bool
    pending_messages: bool
    thinking_level: ThinkingLevel
    active_tools: list[str]
    project_trusted: bool


class GetContextUsage(Request):
    pass


class GetSystemPrompt(Request):
    pass


class GetAllTools(Request):
    pass


class SetActiveTools(Request):
    names: list[Name]


class CallTool(Request):
    name: Name
    arguments: dict[str, Any]


class GetBuiltinTool(Request):
    """Answered with its `ToolSpec`."""

    name: Name


class RunBuiltinTool(Request):
    """From within the extension's own tool of the same name. Answered with a `ToolResult`."""

    name: Name
    tool_call_id: str
    arguments: dict[str, Any]


class GetCommands(Request):
    pass


class ListModels(Request):
    pass


class SetModel(Request):
    provider: Name
    id: Name


class SetThinkingLevel(Request):
    level: ThinkingLevel


class CallModel(Request):
    """`model` is "provider/id"; left out, it is the session's."""

    messages: list[Message]
    system_prompt: str = ""
    model: Name | None = None
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    thinking_level: ThinkingLevel = "off"
    # Only declared: the calls in the reply are the worker's to carry out.
    tools: Annotated[list[ToolSpec], _FEW] = []


class RunSubagent(Request):
    """Opens `stream`, which carries the items of `wire/subagents.py`. Closing it stops the subagent.

    `tools` names those of the agent's that it gets. `own_tools` run in the worker. With `guards` the worker is asked
    about each call.
    """

    stream: int
    prompt: str | list[Content]
    history: list[Message] = []
    system_prompt: str | None = None
    instructions: str = ""
    model: Name | None = None
    thinking_level: ThinkingLevel | None = None
    tools: Annotated[list[Name], Meta(max_length=4096)] | None = None
    own_tools: Annotated[list[ToolSpec], _FEW] = []
    guards: bool = False


class SteerSubagent(Request):
    stream: int
    content: str | list[Content]
    deliver_as: Delivery = "steer"


class AnswerSubagent(Request):
    """To a `SubagentQuestion`: why the call must not run, or a tool's result."""

    stream: int
    number: int
    block: Text | None = None
    result: ToolResult | None = None


class AbortSubagent(Request):
    """The stream stays open for its last events."""

    stream: int


class ModelUpdate(Request):
    """A step of the reply to the `StreamModel` with that number."""

    stream: int
    update: Update


class WaitForIdle(Request):
    pass


class Abort(Request):
    pass


class Compact(Request):
    custom_instructions: Text | None = None


class NewSession(Request):
    """With `linked`, the new session names the present one as its parent."""

    linked: bool = False


class Fork(Request):
    entry_id: Name
    position: Literal["before", "at"] = "before"


class NavigateTree(Request):
    target_id: Name
    summarize: bool = False


class Reload(Request):
    pass


class Shutdown(Request):
    pass


class Publish(Request):
    topic: Name
    data: Any = None


class Command(Request):
    """What `Exec` and `Spawn` share. `env` is added to the program's few variables."""

    program: Name
    args: list[str] = []
    cwd: str | None = None
    env: Annotated[dict[Name, Text], _FEW] = {}


class Exec(Command):
    """Answered with an `ExecResult` when the program ends. `timeout` is in seconds."""

    stdin: str | None = None
    timeout: Annotated[float, Meta(gt=0)] | None = None


class Spawn(Command, kw_only=True):
    """Answered with the process id. Each number is a new stream, and closing `child` kills the program.

    A pipe with no number is /dev/null. Descriptors from 3 on are `sockets`, each a stream to write and one to read.
    """

    child: int
    stdin: int | None = None
    stdout: int | None = None
    stderr: int | None = None
    sockets: Annotated[list[tuple[int, int] | None], Meta(max_length=8)] = []


class WaitChild(Request):
    """Answered with an `Exit`, which closes `child`."""

    child: int


class Exit(Record):
    code: int | None
    signal: str | None


class SignalChild(Request):
    child: int
    signal: Name = "SIGTERM"


class ExecResult(Record):
    stdout: str
    stderr: str
    code: int
    killed: bool


class HttpOpen(Request):
    """One request. Redirects come back to the worker, so each is asked for and checked anew.

    The worker numbers `stream`. The body is base64, since workers send JSON values only.
    """

    stream: int
    method: Name
    url: Text
    headers: Annotated[list[tuple[Name, Text]], _FEW] = []
    body: str = ""


class HttpHead(Record):
    status: int
    headers: list[tuple[str, str]]


class LookUp(Request):
    """Answered with the host's addresses."""

    host: Annotated[str, Meta(min_length=1, max_length=255)]


class StreamRead(Request):
    """Answered with the next bytes, and with none at the end, which closes the stream."""

    stream: int


class StreamWrite(Request):
    """Answered once the other end has taken all of `data`, which is base64."""

    stream: int
    data: str


class StreamClose(Request):
    stream: int


class NeedPath(Request):
    """The jail refused this path. `folder` says that it is a folder to be made.

    Answered with nil, unless the person grants it: then the worker is replaced.
    """

    path: Annotated[str, Meta(min_length=1, max_length=4096)]
    write: bool = False
    folder: bool = False


class NeedSetting(Request):
    """The extension has looked at a value that is withheld from this top-level setting. Answered as `NeedPath` is."""

    name: Annotated[str, Meta(min_length=1, max_length=500)]


class GetEnv(Request):
    """Answered with the variable's value, or nil."""

    name: Name
