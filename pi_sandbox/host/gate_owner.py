"""What the host's end of a gate needs of those for whom the gate works."""

from typing import Protocol

from pi_sandbox.wire.gate import Question, Refusal


class GateOwner(Protocol):
    """Whom a gate works for: the agent's tools, or an extension."""

    # Whether changes between two runs count as the earlier run's. A background command's do.
    records_between_runs: bool

    async def question(self, question: Question) -> bool: ...

    def refusal(self, refusal: Refusal) -> None: ...

    def holds(self, permission: str) -> bool:
        """Whether `net:HOST[:PORT]` or `socket:PATH` is allowed already."""
