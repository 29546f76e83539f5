"""What a thinking level means in the terms that several APIs share."""

from typing import Any, cast, get_args

from pi_core.messages import AssistantMessage
from pi_core.model import ModelRequest, ThinkingLevel
from pi_core.providers.history import is_own
from pi_core.providers.route import Route

BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384}
BINDING_BETA = "thinking-binding-controls-2026-08-01"
INTERLEAVED_BETA = "interleaved-thinking-2025-05-14"
_LEAST_TOKENS = 1024


def budget_level(level: str) -> str:
    """Budgets go no higher than "high"."""
    return level if level in BUDGETS else "high"


def budget(request: ModelRequest, max_tokens: int) -> int:
    """Tokens for thinking, or 0. They come out of `max_tokens`, and must leave room for an answer."""
    if request.thinking_level == "off":
        return 0
    room = max_tokens // 2 if request.max_tokens else max_tokens - _LEAST_TOKENS
    return max(0, min({**BUDGETS, **request.thinking_budgets}[budget_level(request.thinking_level)], room))


def claude_budget(request: ModelRequest, max_tokens: int) -> dict[str, Any] | None:
    """The `thinking` field for a Claude that takes a budget. None when there is no room for the least it takes."""
    tokens = budget(request, max_tokens)
    if not tokens or max_tokens < 2 * _LEAST_TOKENS:
        return None
    return {"type": "enabled", "budget_tokens": max(tokens, _LEAST_TOKENS), "display": "summarized"}


def claude_adaptive(*, binds: bool) -> dict[str, Any]:
    """A model that `binds` thinking to the messages before it refuses it once they change, unless told to drop it."""
    binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}} if binds else {}
    return {"type": "adaptive", "display": "summarized", **binding}


def effort_from_low(route: Route, level: ThinkingLevel) -> str | None:
    """For models that have no "minimal", unless their entry gives a word for it."""
    if level == "minimal" and level not in route.config.get("thinkingLevelMap", {}):
        return "low"
    return route.effort(level)


def marks_effort(route: Route) -> bool:
    """Such a model reads its effort from marks in the conversation, so that changing it keeps the prompt cache."""
    return route.model.reasoning and route.compat.get("supportsMidConvoEffort", False)


def marked_level(reply: AssistantMessage, route: Route) -> ThinkingLevel | None:
    """The level that was marked before this reply, which must be sent again for the prefix to stay the same."""
    if not (marks_effort(route) and is_own(reply, route.model) and reply.thinking_level in get_args(ThinkingLevel)):
        return None
    level = route.nearest_level(cast(ThinkingLevel, reply.thinking_level))
    return None if level == "off" else level
