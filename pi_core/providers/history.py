"""Turns any stored conversation into one that a provider accepts, whichever models wrote it."""

import re
from collections.abc import Sequence
from typing import Any
from zlib import crc32

from pi_core import jsontext
from pi_core.messages import (
    AssistantContent,
    AssistantMessage,
    BashExecutionMessage,
    Content,
    ImageContent,
    Message,
    TextContent,
    ToolCall,
    ToolResultMessage,
    failed,
    text_of,
)
from pi_core.model import Model

# A message that is not a tool result, and the results that came after it and before the next reply.
Step = tuple[Message, Sequence[ToolResultMessage]]


def steps(messages: Sequence[Message]) -> list[Step]:
    """Results stay with their reply, even when another message has come between them."""
    found: list[Step] = []
    results: list[ToolResultMessage] = []
    for message in messages:
        if type(message) is ToolResultMessage:
            results.append(message)
        elif type(message) is AssistantMessage:
            results = []
            if not failed(message):
                found.append((message, results))
        else:
            found.append((message, ()))
    return found


def user_text(message: Message) -> str:
    """What the model reads for a message, without its images."""
    match message.role:
        case "bashExecution":
            return "" if message.exclude_from_context else _command_text(message)
        case "compactionSummary":
            return f"This summary stands in for the earlier conversation:\n\n<summary>\n{message.summary}\n</summary>"
        case "branchSummary":
            return f"Another approach was tried here and then left:\n\n<summary>\n{message.summary}\n</summary>"
        case _:
            return text_of(message.content)


def user_content(message: Message, model: Model) -> list[Content]:
    """The blocks to send for anything but a reply. None is empty."""
    if message.role == "user" or message.role == "custom" or message.role == "toolResult":
        blocks = [TextContent(message.content)] if isinstance(message.content, str) else message.content
    else:
        blocks = [TextContent(user_text(message))]
    return [
        block if block.type == "text" or "image" in model.input else TextContent("(An image, which you cannot view.)")
        for block in blocks
        if block.type == "image" or (block.text and not block.text.isspace())
    ]


def repaired(
    reply: AssistantMessage, results: Sequence[ToolResultMessage], model: Model
) -> tuple[list[AssistantContent], list[ToolResultMessage]]:
    """A reply's blocks as `model` may be sent them, and exactly one result for each of its calls, in their order."""
    same_server = reply.provider == model.provider and reply.api == model.api
    own = same_server and reply.model == model.id
    blocks: list[AssistantContent] = []
    answers: list[ToolResultMessage] = []
    unclaimed: dict[str, list[ToolResultMessage]] = {}
    for result in results:
        unclaimed.setdefault(result.tool_call_id, []).append(result)
    for block in reply.content:
        if block.type == "toolCall":
            # Each server has its own rules for ids. This form meets them all, and is unique where "call_0" was not.
            call_id = block.id if same_server and block.id else _portable_id(reply, block, len(answers))
            # A name that the model made up can be one that the server refuses to read back.
            name = re.sub(r"[^A-Za-z0-9_-]", "_", block.name)[:64] or "unnamed"
            blocks.append(ToolCall(call_id, name, block.arguments, block.thought_signature if own else None))
            answers.append(_answer(call_id, name, unclaimed.get(block.id), model))
        elif block.type == "thinking" and own:
            if block.thinking.strip() or block.thinking_signature:
                blocks.append(block)
        else:
            # Only the model that signed a block can read its signature. Others get the words.
            text = block.text if block.type == "text" else "" if block.redacted else block.thinking
            if text and not text.isspace():
                blocks.append(block if own else TextContent(text))
    # Thinking that led to nothing is refused. Chat Completions keeps no order, so there it may come last.
    unordered = model.api == "openai-completions" and any(block.type != "thinking" for block in blocks)
    while blocks and blocks[-1].type == "thinking" and not unordered:
        blocks.pop()
    return blocks, answers


def read_signature(signature: str | None) -> Any:
    """The JSON that a block's signature holds, if any."""
    try:
        return jsontext.loads(signature) if signature else None
    except ValueError:
        return None


def image_sizes(step: Step) -> list[int]:
    """The length of each of a step's images, in base64."""
    contents = [getattr(message, "content", "") for message in (step[0], *step[1])]
    return [len(block.data) for blocks in contents if type(blocks) is list for block in blocks if block.type == "image"]


def data_url(image: ImageContent) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def _answer(call_id: str, name: str, results: list[ToolResultMessage] | None, model: Model) -> ToolResultMessage:
    if not results:
        lost: list[Content] = [TextContent("This call has no result. It may not have run.")]
        return ToolResultMessage(call_id, name, lost, is_error=True)
    result = results.pop(0)
    content = user_content(result, model) or [TextContent("(no output)")]
    return ToolResultMessage(call_id, name, content, is_error=result.is_error)


def _portable_id(reply: AssistantMessage, call: ToolCall, number: int) -> str:
    return f"call_{abs(reply.timestamp):x}_{number}_{crc32(call.id.encode(errors='replace')):08x}"


def _command_text(message: BashExecutionMessage) -> str:
    lines = [f"I ran this command myself: `{message.command}`"]
    lines.append(f"```\n{message.output}\n```" if message.output else "It printed nothing.")
    if message.cancelled:
        lines.append("I stopped it before it finished.")
    elif message.exit_code:
        lines.append(f"Its exit status was {message.exit_code}.")
    if message.truncated and message.full_output_path:
        lines.append(f"That is only the end of the output. All of it is in {message.full_output_path}")
    return "\n".join(lines)
