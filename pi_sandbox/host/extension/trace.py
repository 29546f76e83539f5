"""`--trace`: a line for each handler, with its time and what it changed."""

import msgspec

from pi_core.events import ContextEvent, ContextResult, Event, Result
from pi_core.text import one_line


def trace_line(name: str, event: Event, result: Result | None, seconds: float) -> str:
    if isinstance(event, ContextEvent) and isinstance(result, ContextResult) and result.messages is not None:
        fresh = len(set(map(id, result.messages)) - set(map(id, event.messages)))
        change = f"{len(event.messages)} -> {len(result.messages)} messages, {fresh} new or changed"
    else:
        change = one_line(msgspec.json.encode(result).decode(), 160) if result else ""
    return f"trace {event.type:24} {name:20} {seconds * 1000:8.2f} ms  {change}".rstrip()
