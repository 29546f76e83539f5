"""Prompt caching: how long a prefix is kept, and the ids that lead a session back to the machine that has it."""

from urllib.parse import quote

from pi_core.model import ModelRequest
from pi_core.providers.route import Route


def keeps_long(request: ModelRequest, route: Route) -> bool:
    return request.cache_retention == "long" and route.compat.get("supportsLongCacheRetention", True)


def cache_mark(request: ModelRequest, route: Route) -> dict[str, dict[str, str]]:
    """The field that ends a prefix for Anthropic's models to keep."""
    if request.cache_retention == "none":
        return {}
    return {"cache_control": {"type": "ephemeral", **({"ttl": "1h"} if keeps_long(request, route) else {})}}


def cache_key(request: ModelRequest, route: Route) -> dict[str, str]:
    """OpenAI's field for the same end."""
    if (
        not request.session_id
        or request.cache_retention == "none"
        or route.compat.get("promptCacheKeyMode") == "disabled"
    ):
        return {}
    return {"prompt_cache_key": request.session_id[:64]}


def session_headers(request: ModelRequest, route: Route, *names: str) -> dict[str, str]:
    """The session's id under each of `names`, or under the name that this server has for it."""
    if not request.session_id:
        return {}
    if request.cache_retention == "none":
        names = ()
    elif names and route.compat.get("sessionAffinityFormat") == "openrouter":
        names = ("x-session-id",)
    if route.model.provider in ("opencode", "opencode-go"):
        names += ("x-opencode-session",)
    return dict.fromkeys(names, quote(request.session_id, errors="replace"))
