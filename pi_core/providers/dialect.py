"""What differs between provider APIs. Each module that `provider.APIS` names has this shape."""

from collections.abc import Callable
from typing import Any, Protocol

from msgspec.json import Decoder

from pi_core.model import ModelRequest
from pi_core.providers.assembly import Assembly
from pi_core.providers.history import Step
from pi_core.providers.route import Route

Json = dict[str, Any]


class Reader(Protocol):
    """Follows one response. Both methods raise ProviderError."""

    done: bool

    def read(self, events: list[Any]) -> None: ...

    def finish(self) -> None:
        """The stream has ended, properly or not."""


class Dialect(Protocol):
    HISTORY_FIELD: str
    DECODER: Decoder[Any]

    @property
    def Stream(self) -> Callable[[Assembly], Reader]: ...

    def path(self, route: Route) -> str:
        """What follows the base URL. It may end in a query."""

    def headers(self, request: ModelRequest, route: Route) -> dict[str, str]: ...

    def convert(self, step: Step, route: Route) -> list[Json]:
        """A step as items of the history field. They are encoded once, and sent with every later request."""

    def conclude(self, items: list[Json], request: ModelRequest, route: Route) -> None:
        """Add to the last step's items what belongs at the end, such as the prompt-cache mark."""

    def payload(self, request: ModelRequest, route: Route, max_tokens: int) -> Json:
        """The rest of the request. The converted steps go after what it has in the history field."""
