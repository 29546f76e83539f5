"""An extension that has been admitted: all that the host needs to run it."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from pi_sandbox.packages.discovery import OWN_ORIGINS, Origin
from pi_sandbox.trust.permissions import Permissions

if TYPE_CHECKING:
    from pi_sandbox.packages.servers import Server


class Plan(Struct, frozen=True, kw_only=True):
    # Unique among the loaded extensions, printable, and safe as a file name.
    name: str
    origin: Origin
    language: Literal["python", "typescript"]
    # The file or folder as its author knows it.
    path: Path
    # The file or folder that runs: `path`, or a private copy of the bytes that were hashed.
    code: Path
    # The file to load: `code`, or a file inside it.
    entry: Path
    digest: str
    permissions: Permissions
    timeout: float
    on_failure: Literal["stop", "skip"] | None
    data_dir: Path
    # The installed PEP 723 dependencies.
    libraries: Path | None = None
    # A package's further files to load, into the same worker.
    other_entries: tuple[Path, ...] = ()
    # It lists no permissions, so the user is asked for each one when it is first needed.
    asks: bool = False
    # What the user has refused for good. It is not asked for again.
    refused: Permissions = Permissions()
    # What the user's answers are saved under. None when they hold for this run only.
    key: str | None = None
    # For an MCP server, its entry in mcp.json. The code is then our own client.
    server: "Server | None" = None

    @property
    def entries(self) -> tuple[Path, ...]:
        return (self.entry, *self.other_entries)

    @property
    def home(self) -> Path:
        """Its private home. The host never opens anything in it."""
        return self.data_dir / ".home"

    @property
    def pin(self) -> str:
        """The hash that answers about it hold for. Those about the user's own code outlast its edits."""
        return "" if self.own and not self.server else self.digest

    @property
    def own(self) -> bool:
        return self.origin in OWN_ORIGINS
