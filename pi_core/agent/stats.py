"""How full the context is, and what a session has cost."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from pi_core.agent.conversation import Conversation
from pi_core.messages import Usage
from pi_core.model import Model
from pi_core.sessions.context import total_tokens
from pi_core.sessions.entries import Entry
from pi_core.sessions.session import Session
from pi_core.settings import CompactionSettings


def context_tokens(session: Session) -> int | None:
    """None between a compaction and the next reply, which is the first to count the new context."""
    context = session.context
    tokens = context.tokens()
    return None if context.compaction and not context.measured else tokens


def context_usage(conversation: Conversation) -> dict[str, Any] | None:
    """Pi's ContextUsage."""
    if not conversation.model or conversation.model.context_window <= 0:
        return None
    tokens, window = context_tokens(conversation.session), conversation.model.context_window
    return {"tokens": tokens, "contextWindow": window, "percent": None if tokens is None else tokens / window * 100}


def token_limit(model: Model, settings: CompactionSettings) -> int:
    """The context may hold this much before it is compacted."""
    window, reserve = model.context_window, settings.reserve_tokens
    return window - (reserve if reserve < window else window // 4)


def session_stats(conversation: Conversation) -> dict[str, Any]:
    """Over every branch, compacted or not: all of it was paid for."""
    session = conversation.session
    messages = [entry.message for entry in session.entries if entry.type == "message"]
    roles = Counter(message.role for message in messages)
    usage = sum_usage(entry_usages(session.entries))
    tokens = {
        "input": usage.input,
        "output": usage.output,
        "cacheRead": usage.cache_read,
        "cacheWrite": usage.cache_write,
    }
    stats = {
        "sessionFile": session.path and str(session.path),
        "sessionId": session.id,
        "userMessages": roles["user"],
        "assistantMessages": roles["assistant"],
        "toolCalls": sum(len(message.tool_calls) for message in messages if message.role == "assistant"),
        "toolResults": roles["toolResult"],
        "totalMessages": len(messages),
        "tokens": tokens | {"total": sum(tokens.values())},
        "cost": usage.cost.total,
        "costUnknown": usage.cost.unknown or None,
        "contextUsage": context_usage(conversation),
    }
    return {name: value for name, value in stats.items() if value is not None}


def sum_usage(usages: Iterable[Usage]) -> Usage:
    total = Usage()
    for usage in usages:
        total.input += usage.input
        total.output += usage.output
        total.cache_read += usage.cache_read
        total.cache_write += usage.cache_write
        total.total_tokens += total_tokens(usage)
        total.cost.input += usage.cost.input
        total.cost.output += usage.cost.output
        total.cost.cache_read += usage.cost.cache_read
        total.cost.cache_write += usage.cost.cache_write
        total.cost.total += usage.cost.total
        total.cost.unknown = usage.cost.unknown or total.cost.unknown
    return total


def dollars(total: float, unknown: bool, digits: int) -> str:
    """A cost to show. What was used at an unknown price is a question mark, never a zero."""
    known = f"${total:.{digits}f}"
    return known if not unknown else f"{known}+?" if total else "$?"


def entry_usages(entries: Iterable[Entry]) -> Iterator[Usage]:
    for entry in entries:
        if usage := getattr(entry.message if entry.type == "message" else entry, "usage", None):
            yield usage
