"""What the host and the tool server say to each other."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from pi_core.tool import ToolResult

# The tools that can change files.
WRITING_TOOLS = ("bash", "write", "edit")


class SharedCache(Struct, frozen=True):
    """A folder of the user's whose files with these endings are linked into the tools' own folder `name`."""

    name: str
    source: bytes
    endings: tuple[str, ...]


class Home(Struct, frozen=True):
    """The tools' own home, and what belongs in it, by relative name."""

    folder: bytes
    links: dict[bytes, bytes]
    files: dict[bytes, bytes]
    caches: list[SharedCache]


class CommandLimits(Struct, frozen=True, forbid_unknown_fields=True):
    """What a policy allows a command. The last two hold for each of its processes."""

    seconds: Annotated[int, Meta(ge=1, le=2_000_000)] | None = None
    # The tool server needs the least of it itself.
    memory_mb: Annotated[int, Meta(ge=128, le=1 << 30)] | None = None
    file_mb: Annotated[int, Meta(ge=1, le=1 << 30)] | None = None


class Setup(Struct, frozen=True):
    """The first call. Its answer shows that the jail could be built."""

    shell_path: str | None
    command_prefix: str | None
    limits: CommandLimits = CommandLimits()
    home: Home | None = None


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


class Counted(Struct):
    """From the server: the number of background commands has changed."""

    count: int


class Background(Struct):
    id: int
    command: str
    pids: list[int]


class ListBackground(Struct):
    """Answered with a list of `Background`."""


class Stop(Struct):
    """End this background command."""

    id: int


class Pause(Struct):
    """The commands' timeouts stand still while a person is being asked. Each True is followed by a False."""

    paused: bool


class Retire(Struct):
    """No more calls will come: exit once the last background command has ended."""
