"""Builds a reply, and the updates that describe it, from the pieces of a stream."""

import os
from typing import Any, Generic, TypeVar

from msgspec import UNSET
from msgspec.structs import replace

from pi_core import jsontext
from pi_core.messages import (
    AssistantContent,
    AssistantMessage,
    TextContent,
    ThinkingContent,
    ToolCall,
    Usage,
    text_of,
)
from pi_core.providers.failures import cut_short
from pi_core.providers.route import Route
from pi_core.updates import (
    TextDelta,
    TextEnd,
    TextStart,
    ThinkingDelta,
    ThinkingEnd,
    ThinkingStart,
    ToolCallDelta,
    ToolCallEnd,
    ToolCallStart,
    Update,
)

Block = TypeVar("Block", bound=AssistantContent, covariant=True)
# How much of bad arguments the model is shown again, in characters.
_QUOTED = 2000


class Part(Generic[Block]):
    """A block that is still arriving. Its pieces are joined once, when it ends."""

    def __init__(self, block: Block, index: int, updates: list[Update]) -> None:
        self.block = block
        self.index = index
        self.pieces: list[str] = []
        self._updates = updates
        self._delta = {"text": TextDelta, "thinking": ThinkingDelta, "toolCall": ToolCallDelta}[block.type]

    def add(self, piece: str) -> None:
        if piece:
            self.pieces.append(piece)
            self._updates.append(self._delta(self.index, piece))  # type: ignore[arg-type]


class Assembly:
    def __init__(self, reply: AssistantMessage, route: Route) -> None:
        self.reply = reply
        self.route = route
        self._updates: list[Update] = []
        self._open: dict[int, Part[AssistantContent]] = {}
        self._call_ids: set[str] = set()
        self._finished = False

    def take_updates(self) -> list[Update]:
        taken = self._updates.copy()
        self._updates.clear()
        return taken

    def text(self) -> Part[TextContent]:
        return self._start(TextContent(""), TextStart(len(self.reply.content)))

    def thinking(self) -> Part[ThinkingContent]:
        return self._start(ThinkingContent(""), ThinkingStart(len(self.reply.content)))

    def call(self, call_id: str | None, name: str) -> Part[ToolCall]:
        if not call_id or call_id in self._call_ids:
            call_id = f"call_{os.urandom(8).hex()}"
        self._call_ids.add(call_id)
        return self._start(ToolCall(call_id, name, {}), ToolCallStart(len(self.reply.content), call_id, name))

    def end(self, part: Part[AssistantContent]) -> None:
        if part.index not in self._open:
            return
        block, text = part.block, "".join(part.pieces)
        if block.type == "text":
            block.text = text
            self._updates.append(TextEnd(part.index, text))
        elif block.type == "thinking":
            block.thinking = text
            self._updates.append(ThinkingEnd(part.index, text))
        else:
            block.arguments, block.arguments_error = _arguments(text)
            if not block.name:
                block.name, block.arguments_error = "unnamed", "It names no tool."
            self._updates.append(ToolCallEnd(part.index, block))
        del self._open[part.index]

    def count(self, fresh: int, output: int, cache_read: int = 0, cache_write: int = 0, reasoning: int = 0) -> None:
        counts = [min(max(0, tokens), 2**40) for tokens in (fresh, output, cache_read, cache_write)]
        usage = self.reply.usage = Usage(counts[0], counts[1], counts[2], counts[3], total_tokens=sum(counts))
        if reasoning > 0:
            usage.reasoning = min(reasoning, usage.output)
        usage.cost = self.route.cost(usage)

    def bill(self, dollars: float | None) -> None:
        """What the provider says it charged counts for more than our table of prices."""
        if dollars is not None:
            self.reply.usage.cost = replace(self.reply.usage.cost, total=dollars, unknown=UNSET)

    def identify(self, response_id: object, model: object) -> None:
        self.reply.response_id = str(response_id) if response_id else None
        self.reply.response_model = str(model) if model and model != self.reply.model else None

    def finish(self, reason: str = "stop") -> None:
        """The model has stopped, for the provider's `reason`. Raises ProviderError unless that is a good one."""
        cut = cut_short(reason, empty=self.is_empty())
        for part in list(self._open.values()):
            self.end(part)
        self._finished = True
        self.reply.stop_reason = "length" if cut else "toolUse" if self.reply.tool_calls else "stop"

    def is_empty(self) -> bool:
        """Whether nothing but thinking has come."""
        arriving = (piece for part in self._open.values() if part.block.type == "text" for piece in part.pieces)
        return not (self.reply.tool_calls or text_of(self.reply.content).strip() or any(map(str.strip, arriving)))

    def salvage(self) -> None:
        """Unless the reply was finished, keep the words that have arrived and drop the calls, so that none can run."""
        if not self._finished:
            for part in list(self._open.values()):
                if part.block.type != "toolCall":
                    self.end(part)
            self.reply.content[:] = [block for block in self.reply.content if block.type != "toolCall"]

    def _start(self, block: AssistantContent, update: Update) -> Part[Any]:
        part = Part(block, update.content_index, self._updates)
        self._open[part.index] = part
        self.reply.content.append(block)
        self._updates.append(update)
        return part


def _arguments(text: str) -> tuple[dict[str, Any], str | None]:
    """A call's arguments, or none and what to tell the model. Nothing is guessed from a part of them."""
    if text.strip() in ("", "null"):
        return {}, None
    try:
        arguments = jsontext.loads(text)
    except ValueError as error:
        problem, position = str(error), getattr(error, "pos", 0)
    else:
        if isinstance(arguments, dict):
            return arguments, None
        problem, position = "they are JSON of another kind", 0
    start = max(0, position - _QUOTED // 2)
    quote = ("…" if start else "") + text[start : start + _QUOTED] + ("…" if len(text) > start + _QUOTED else "")
    return {}, f"The arguments are not a JSON object: {problem}. You sent:\n{quote}"
