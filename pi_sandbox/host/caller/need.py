"""One permission that an act needs."""

from typing import NamedTuple

from pi_sandbox.trust.permissions import Refused


class Need(NamedTuple):
    permission: str
    # The act, to stand before "needs the permission".
    what: str
    # Its effect outlasts the act, so it cannot be allowed just once.
    lasting: bool = False
    # In a registration, the kind and name of the part that is left out without it.
    part: tuple[str, str] | None = None

    def refusal(self) -> Refused:
        return Refused(self.permission, self.what)
