"""What the agent needs of its extensions, wherever they run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol

from msgspec import Meta, Struct

from pi_core.events import Event, Result
from pi_core.messages import Record
from pi_core.tool import Tool

if TYPE_CHECKING:
    from pi_core.resources.source import Package

RenderKind = Literal["tool_call", "tool_result", "message", "entry"]
# What an extension does for the prompt editor: it edits with the keys, or makes suggestions.
Editing = Literal["keys", "suggestions"]
State = Literal["starting", "running", "restarting", "quarantined", "disabled"]


class ExtensionError(Exception):
    """An extension raised, returned a wrong shape or gave no answer. It has been reported to the user.

    The message may reach the model. `stops` fails a step that changes data; `vetoes` blocks the
    tool calls of the message at hand.
    """

    def __init__(self, message: str, *, stops: bool = False, vetoes: bool = False) -> None:
        super().__init__(message)
        self.stops = stops
        self.vetoes = vetoes


class CommandSpec(Record):
    name: str
    description: str = ""
    completes: bool = False


class FlagSpec(Record):
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    type: Literal["boolean", "string"] = "boolean"
    description: str = ""
    default: bool | str | None = None


class ShortcutSpec(Record):
    """`key` is written as in Pi, such as "ctrl+alt+p"."""

    key: str
    description: str = ""


class Completion(Record):
    value: str
    label: str | None = None
    description: str | None = None


class Edited(Record):
    """A draft, and how many of its characters follow the cursor."""

    text: str
    after: int


class Health(Struct):
    state: State
    origin: str
    permissions: list[str]
    pid: int | None
    memory_bytes: int
    cpu_seconds: float
    calls: int
    median_latency_ms: float
    log: str


class Extension(Protocol):
    """Each coroutine raises ExtensionError, and returns at once when cancelled."""

    name: str
    path: str

    @property
    def state(self) -> State: ...

    @property
    def must_answer(self) -> bool:
        """Whether a step that changes data fails when this extension gives no answer."""

    @property
    def permissions(self) -> Sequence[str]:
        """Those that it holds now."""

    @property
    def lacking(self) -> Sequence[str]:
        """The permissions that it has been refused and still does not hold."""

    @property
    def handlers(self) -> Mapping[str, Sequence[int]]:
        """Event type to handler numbers. They stay while the extension is down, so that its guards still block."""

    @property
    def tools(self) -> Mapping[str, Tool]: ...

    @property
    def commands(self) -> Mapping[str, CommandSpec]: ...

    @property
    def shortcuts(self) -> Mapping[str, ShortcutSpec]: ...

    @property
    def renderers(self) -> frozenset[tuple[RenderKind, str]]:
        """Each is a kind with a tool's name or a custom type."""

    @property
    def editing(self) -> frozenset[Editing]: ...

    async def handle(self, handler: int, event: Event) -> Result | None: ...

    def post(self, event: Event) -> None:
        """Deliver to all its handlers without waiting, before its next awaited event."""

    def reject(self, event: Event, cause: str) -> ExtensionError:
        """Report a result that does not fit its event."""

    async def run_command(self, name: str, args: str) -> None: ...

    async def complete(self, name: str, prefix: str) -> list[Completion]:
        """For a command's argument. With no name, for the last word of the draft `prefix`."""

    async def edit(self, text: str, after: int, data: str) -> Edited:
        """The draft once the extension's editor has had the key `data`, which may be empty."""

    async def run_shortcut(self, key: str) -> None: ...

    async def render(self, kind: RenderKind, name: str, subject: Any, expanded: bool) -> list[str] | None:
        """Styled lines for a ToolCall, ToolResultMessage, CustomMessage or CustomEntry; None for the usual look."""

    def resource_root(self, path: str) -> Path:
        """The folder that a path from its `resources_discover` result may not lead out of."""

    def health(self) -> Health: ...

    async def restart(self) -> None: ...

    def disable(self) -> None:
        """Stop it until the next reload. Raises UserError when it may not be disabled."""


class Extensions:
    """The loaded extensions, in load order. This base class has none."""

    active: Sequence[Extension] = ()
    project_trusted = False
    # The Pi packages whose skills, templates and themes may load.
    packages: Sequence["Package"] = ()

    def handling(self, event_type: str) -> list[Extension]:
        return [extension for extension in self.active if event_type in extension.handlers]

    def running(self) -> list[Extension]:
        return [extension for extension in self.active if extension.state == "running"]

    def commands(self) -> dict[str, tuple[Extension, CommandSpec]]:
        """By what is typed. A shared name runs the last owner's, and each owner's is also `name:1`, `name:2`."""
        owners: dict[str, list[tuple[Extension, CommandSpec]]] = {}
        for extension in self.active:
            for name, spec in extension.commands.items():
                owners.setdefault(name, []).append((extension, spec))
        numbered = {f"{name}:{n}": one for name, every in owners.items() if every[1:] for n, one in enumerate(every, 1)}
        return numbered | {name: every[-1] for name, every in owners.items()}

    async def renew(self) -> None:
        """Between two sessions: cancel background tasks and set each extension up afresh."""

    async def review_trust(self) -> bool:
        """`/trust`: ask about the project again. True when the answer calls for a reload."""
        return False

    def resized(self) -> None:
        """`Ui.size` has changed."""
