"""What the extensions have in common: tool names, the bus and the command line's flags."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pi_sandbox.host.caller.caller import Caller
    from pi_sandbox.wire.calls import BusMessage


class Roster:
    def __init__(self, builtin_tools: Collection[str]) -> None:
        self._builtin_tools = builtin_tools
        # Those whose handlers are in place, in load order.
        self.active: Sequence[Caller] = ()
        self.flags: Mapping[str, bool | str] = {}
        # How to reach each one that has a worker.
        self.mailboxes: dict[Caller, Callable[[BusMessage], None]] = {}

    def replaces_tool(self, caller: Caller, name: str) -> bool:
        others = (other for other in self.active if other.name != caller.name)
        return name in self._builtin_tools or (
            name not in caller.registrations.tools and any(name in other.registrations.tools for other in others)
        )

    def listeners(self, topic: str) -> list[Caller]:
        return [caller for caller in self.active if topic in caller.registrations.topics and caller in self.mailboxes]
