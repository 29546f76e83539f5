"""Where the MCP servers' calls and tokens are sent, so that no jail listens there in their place."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from pi_core.errors import UserError
from pi_sandbox.packages.server_discovery import own_servers
from pi_sandbox.packages.servers import Server
from pi_sandbox.places import Places


def server_urls(places: Places, started: Iterable[Server]) -> Iterator[str]:
    """The user's count even if this run did not start them, as another may have. TLS protects an https address."""
    for server in (*own_servers(places.agent_dir / "mcp.json"), *started):
        urls = [server.url] if server.url and server.enabled else []
        if urls and server.uses_oauth:
            from pi_sandbox.host.mcp.oauth.tokens import stored_login

            with suppress(UserError):
                urls += [login.token_endpoint] if (login := stored_login(server, places).load()) else []
        yield from (url for url in urls if url.lower().startswith("http:"))
