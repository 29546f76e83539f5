"""What the host's end of a gate needs of those for whom the gate works."""

from typing import Protocol, runtime_checkable

from pi_sandbox.wire.gate import Question, Refusal


class GateOwner(Protocol):
    """Whom a gate works for: the agent's tools, or an extension."""

    # Whether changes between two runs count as the earlier run's. A background command's do.
    records_between_runs: bool

    async def question(self, question: Question) -> bool: ...

    def refusal(self, refusal: Refusal) -> None: ...


@runtime_checkable
class NetworkOwner(GateOwner, Protocol):
    def holds(self, permission: str) -> bool:
        """Whether `net:HOST[:PORT]` or `socket:PATH` is allowed already."""


class OwnServersOnly:
    """Stands for an owner that has no allowances for the network."""

    def __init__(self, owner: GateOwner) -> None:
        self.records_between_runs, self._owner = owner.records_between_runs, owner

    def holds(self, permission: str) -> bool:
        return False

    async def question(self, question: Question) -> bool:
        self.refusal(Refusal("network", f"a connection to {question.value}", "tools reach only their own servers"))
        return False

    def refusal(self, refusal: Refusal) -> None:
        self._owner.refusal(refusal)
