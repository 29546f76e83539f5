"""What one extension may still spend: on notices, on the bus, in the session and on the model."""

import msgspec
from msgspec import Struct

from pi_core.errors import UserError
from pi_sandbox.limits import Limits
from pi_sandbox.wire.budget import Budget


class Quota:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.notices, self.bus_messages = Budget(1000, 100), Budget(500, 100)
        self.alerts = Budget(5, 0.2)
        self._session_bytes = self._model_tokens = 0

    def start_session(self) -> None:
        self._session_bytes = self._model_tokens = 0

    def spend_session_space(self, addition: Struct) -> None:
        """Raises UserError."""
        # Roughly what it takes in the host's memory, where an empty map's two bytes become seventy.
        text, limit = msgspec.json.encode(addition), self._limits.session_mb
        size = 1000 + len(text) + 64 * (text.count(b"{") + text.count(b"[")) + 16 * text.count(b",")
        if self._session_bytes + size > limit << 20:
            raise UserError(f"it may add at most {limit} MB to a session; keep large data in ctx.data_dir")
        self._session_bytes += size

    def reserve_tokens(self, prompt: int, answer: int) -> int:
        """Charge beforehand, so that parallel or cancelled calls cannot overspend. Gives the room for the answer."""
        limit = self._limits.model_tokens
        room = min(answer, limit - self._model_tokens - prompt)
        if room < 1:
            raise UserError(f"this call would pass its budget of {limit:,} tokens a session")
        self._model_tokens += prompt + room
        return room

    def settle_tokens(self, reserved: int, used: int) -> None:
        self._model_tokens += used - reserved
