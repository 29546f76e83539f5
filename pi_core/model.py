"""A model as users and extensions see it, and what passes between the agent and a provider."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from msgspec import UNSET, Struct, UnsetType, field

from pi_core.messages import Message
from pi_core.tool import ToolSpec
from pi_core.updates import Update

ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]


class Prices(Struct, rename="camel", frozen=True):
    """US dollars per million tokens."""

    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0
    # True when nobody has told us the prices, so that the zeros above do not mean free.
    unknown: bool | UnsetType = UNSET


class Model(Struct, rename="camel", kw_only=True, frozen=True):
    """Holds no credential: extensions and RPC clients see all of it."""

    id: str
    name: str
    api: str
    provider: str
    base_url: str = ""
    reasoning: bool = False
    input: tuple[str, ...] = ("text",)
    context_window: int = 128_000
    max_tokens: int = 16_384
    cost: Prices = field(default_factory=Prices)


class ModelRequest(Struct, kw_only=True):
    model: Model
    system_prompt: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    thinking_level: ThinkingLevel = "off"
    session_id: str | None = None
    max_tokens: int | None = None
    # "none" for a request that no other will begin like, as writing to a cache costs more.
    cache_retention: Literal["none", "short", "long"] = "short"
    # Tokens by thinking level, in place of the usual ones, for models that take a budget.
    thinking_budgets: dict[str, int] = {}


class ProviderError(Exception):
    """A request that failed. The message holds no credential."""

    def __init__(
        self, message: str, *, retryable: bool = False, retry_after: float | None = None, overflow: bool = False
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.overflow = overflow


class Exchange(Protocol):
    """The agent's part in one request. A provider calls these in order, and lets their errors pass."""

    @property
    def wants_payload(self) -> bool:
        """False lets the provider skip `payload` and send messages it has already encoded."""

    async def headers(self, headers: dict[str, str]) -> dict[str, str]:
        """Given and returns the headers without credentials, which the provider adds afterwards."""

    async def payload(self, payload: dict[str, Any]) -> dict[str, Any]: ...

    async def response(self, status: int, headers: dict[str, str]) -> None: ...

    async def started(self) -> None:
        """The stream has opened."""

    @property
    def wants_raw_events(self) -> bool:
        """False lets the provider skip `raw_events`."""

    def raw_events(self, events: list[Any]) -> None:
        """The stream's events as the server sent them, without credentials."""

    def updates(self, updates: list[Update]) -> None:
        """All that one read from the network brought."""
