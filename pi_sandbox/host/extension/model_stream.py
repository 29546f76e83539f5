"""A reply from a model whose protocol an extension speaks, in its own worker."""

import re
from itertools import count

from msgspec import msgpack

from pi_core.extension import ExtensionError
from pi_core.messages import AssistantContent, AssistantMessage
from pi_core.model import Exchange, ModelRequest, ProviderError
from pi_core.providers.failures import failure
from pi_core.text import one_line
from pi_core.updates import Update, apply_update, merge_deltas
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.extension.channel import Channel
from pi_sandbox.wire.calls import StreamModel

MAX_SHOWN_BYTES = 16 << 20
_numbers = count(1)


class _Progress:
    """Passes on the updates that are in order. They only show the reply: the worker's answer is what counts."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._updates: list[Update] = []
        # The kind of each block, until it ends.
        self._blocks: list[str | None] = []
        self._size = 0

    def add(self, update: Update) -> None:
        kind, _, step = update.type.partition("_")
        index, blocks = update.content_index, self._blocks
        self._size += 100 + len(msgpack.encode(update))
        fits = index == len(blocks) if step == "start" else 0 <= index < len(blocks) and blocks[index] == kind
        if fits and self._size <= MAX_SHOWN_BYTES:
            blocks[index : index + 1] = [None if step == "end" else kind]
            self._updates.append(update)
            self._exchange.updates([update])

    def words_so_far(self) -> list[AssistantContent]:
        blocks: dict[int, AssistantContent] = {}
        for update in merge_deltas(self._updates):
            apply_update(blocks, update)
        return [block for block in blocks.values() if block.type != "toolCall"]


async def stream_model(
    caller: Caller, channel: Channel, seconds: float, request: ModelRequest, reply: AssistantMessage, exchange: Exchange
) -> None:
    """Fill `reply`. Raises ProviderError."""
    call = StreamModel(
        stream=next(_numbers),
        provider=request.model.provider,
        model=request.model,
        system_prompt=request.system_prompt,
        messages=list(request.messages),
        tools=list(request.tools),
        thinking_level=request.thinking_level,
        max_tokens=request.max_tokens,
        session_id=request.session_id,
    )
    await exchange.started()
    progress = _Progress(exchange)
    caller.model_streams[call.stream] = progress.add
    try:
        answer: AssistantMessage = await channel.call("provider", lambda: call, AssistantMessage, seconds)
    except ExtensionError as error:
        raise ProviderError(str(error)) from None
    finally:
        del caller.model_streams[call.stream]
        reply.content = progress.words_so_far()
    reply.usage = answer.usage
    if answer.stop_reason not in ("stop", "length", "toolUse"):
        words = one_line(answer.error_message or "The provider gave no answer.", 2000)
        # The vendors' libraries begin with the status, which says whether to try again.
        status = re.match(r"([45][0-9][0-9]) ", words)
        raise failure(words[4:], int(status[1])) if status else failure(words)
    reply.content, reply.stop_reason, reply.response_id = answer.content, answer.stop_reason, answer.response_id
