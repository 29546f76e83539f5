"""What the sandbox's parts share for the length of one run. None of it leads to the agent."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from pi_sandbox.host.gates import Gates
from pi_sandbox.host.watchdog import Watchdog
from pi_sandbox.limits import Limits
from pi_sandbox.places import Places
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.policy import Policy

if TYPE_CHECKING:
    from pi_sandbox.packages.servers import Server


class Services(Struct, frozen=True, kw_only=True):
    places: Places
    policy: Policy
    limits: Limits
    gates: Gates
    audit: Audit
    watchdog: Watchdog
    environ: Mapping[str, str]
    # The same with the `httpProxy` setting, for finding the user's proxy.
    proxy_environ: Mapping[str, str]
    # The variables that hold the providers' keys.
    credential_variables: Collection[str]
    # Holds each worker's temp folder, and is removed at exit.
    scratch: Path
    unconfined: bool
    trace: bool
    # Where every extension's code lies, which no other may write. It grows as they load.
    code_paths: set[Path] = set()
    # The MCP servers that this run has started, whatever their files say by now.
    servers: "list[Server]" = []
    # The policy's files, and all that the user's settings load without asking.
    loaded: Callable[[], list[str]] = list

    def protected_code(self) -> list[str]:
        return [*map(str, self.code_paths), *self.loaded()]
