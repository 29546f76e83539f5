"""What the host's parts share for the length of one run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct

from pi_core.agent.agent import Agent
from pi_sandbox.host.watchdog import Watchdog
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.limits import Limits
from pi_sandbox.places import Places
from pi_sandbox.trust.audit import Audit


class Services(Struct, kw_only=True):
    agent: Agent
    places: Places
    limits: Limits
    zygote: Zygote
    audit: Audit
    watchdog: Watchdog
    environ: Mapping[str, str]
    # Holds each worker's temp folder, and is removed at exit.
    scratch: Path
    unconfined: bool
    trace: bool
    # The values of extensions' flags on the command line.
    flags: dict[str, bool | str]
    # Where every extension's code lies, which no other may write.
    code_paths: set[Path] = set()
    phase: Literal["open", "closing"] = "open"
