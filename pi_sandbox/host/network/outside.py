"""What routing needs to know of the user's own network. It is given at start-up, so it imports nothing."""

from collections.abc import Awaitable, Callable, Iterable, Mapping

from msgspec import Struct


class Outside(Struct, frozen=True):
    # The user's variables, for the proxy.
    environ: Mapping[str, str] = {}
    # The base URLs of the configured providers.
    provider_urls: Callable[[], Iterable[str]] = tuple
    # In place of the system's resolver.
    resolve: Callable[[str, int], Awaitable[list[str]]] | None = None
    # Where MCP servers' calls and tokens go.
    server_urls: Callable[[], Iterable[str]] = tuple
