"""What the host and the tool server say to each other."""

from typing import Any

from msgspec import Struct

from pi_core.tool import ToolResult

# The tools that can change files.
WRITING_TOOLS = ("bash", "write", "edit")


class Setup(Struct):
    """The first call. Its answer shows that the jail could be built."""

    shell_path: str | None
    command_prefix: str | None


class Run(Struct):
    """Answered with a ToolResult."""

    number: int
    tool: str
    arguments: dict[str, Any]
    # Set for this and later commands. An empty one is unset.
    variables: dict[str, str] = {}


class Report(Struct):
    """From the server: a running command's output so far."""

    number: int
    partial: ToolResult


class Pause(Struct):
    """The commands' timeouts stand still while a person is being asked. Each True is followed by a False."""

    paused: bool


class Retire(Struct):
    """No more calls will come: exit once the last background command has ended."""
