"""What the agent needs of a tool, built in or from an extension."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from pi_core.messages import Content, Record, TextContent, Usage

if TYPE_CHECKING:
    # Workers import this module, and have no use for anyio.
    from pi_core.abort import Signal

# What every provider accepts.
TOOL_NAME = r"[A-Za-z0-9_-]{1,64}"


class ToolSpec(Record):
    name: str
    description: str
    parameters: dict[str, Any]
    label: str | None = None
    prompt_snippet: str | None = None
    prompt_guidelines: tuple[str, ...] = ()
    sequential: bool = False
    default_active: bool = True


class ToolResult(Record, forbid_unknown_fields=True):
    content: list[Content]
    details: Any = None
    is_error: bool = False
    terminate: bool = False
    usage: Usage | None = None


def text_result(text: str, *, details: Any = None, is_error: bool = False) -> ToolResult:
    return ToolResult([TextContent(text)], details, is_error)


class BashResult(Record, forbid_unknown_fields=True):
    """How a command typed with `!` ended."""

    output: str
    exit_code: int | None = None
    cancelled: bool = False
    truncated: bool = False
    full_output_path: str | None = None


class ToolError(Exception):
    """The call failed. The model reads the message."""


Progress = Callable[[ToolResult], None]


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments in the one form that guards see and `run` obeys. Raises ToolError."""

    async def run(self, call_id: str, arguments: dict[str, Any], progress: Progress) -> ToolResult:
        """Raises ToolError. When cancelled it returns at once, and its work stops."""


class RunObserver:
    """For the owner of the built-in tools. A run includes its retries, its queued messages and its subagents."""

    def run_started(self, prompt: str) -> None:
        """Before the run's first request."""

    async def run_ended(self, signal: "Signal") -> None:
        """Also after an abort or an error. The agent is not idle, and takes no prompt, until this returns.

        It is never cancelled: wait for a person in `signal.scope()`, which a further Escape or quitting ends.
        """
