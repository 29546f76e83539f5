"""Turns any stored conversation into one that a provider accepts, whichever models wrote it."""

import re
from collections.abc import Sequence
from typing import Any
from zlib import crc32

from msgspec.structs import replace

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
# Gemini refuses a call without its signature, and documents this value for calls that other models made.
GEMINI_UNSIGNED = "skip_thought_signature_validator"
IMAGE_FOLLOWS = "(The image follows.)"
IMAGES_OF_RESULTS = "The images from those results:"
RESULTS_READ = "I have read the results."
_BRIDGE: Step = (AssistantMessage([TextContent(RESULTS_READ)]), ())


def steps(messages: Sequence[Message], *, bridged: bool = False) -> list[Step]:
    """Results stay with their reply, even when another message has come between them.

    `bridged` is for servers that refuse a user's message straight after tool results.
    """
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
            if bridged and found and getattr(found[-1][0], "tool_calls", None):
                found.append(_BRIDGE)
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


def is_own(reply: AssistantMessage, model: Model) -> bool:
    return reply.model == model.id and reply.provider == model.provider and reply.api == model.api


def repaired(
    reply: AssistantMessage, results: Sequence[ToolResultMessage], model: Model
) -> tuple[list[AssistantContent], list[ToolResultMessage]]:
    """A reply's blocks as `model` may be sent them, and exactly one result for each of its calls, in their order."""
    same_server = reply.provider == model.provider and reply.api == model.api
    own = is_own(reply, model)
    blocks: list[AssistantContent] = []
    answers: list[ToolResultMessage] = []
    unclaimed: dict[str, list[ToolResultMessage]] = {}
    for result in results:
        unclaimed.setdefault(result.tool_call_id, []).append(result)
    for block in reply.content:
        if block.type == "toolCall":
            call_id = block.id if same_server and block.id else _portable_id(reply, block, len(answers), model)
            # A name that the model made up can be one that the server refuses to read back.
            name = re.sub(r"[^A-Za-z0-9_-]", "_", block.name)[:64] or "unnamed"
            blocks.append(ToolCall(call_id, name, block.arguments, block.thought_signature if own else None))
            answers.append(_answer(call_id, name, unclaimed.get(block.id), model))
        elif block.type == "thinking":
            # Another model cannot read the signature, and would take the words for a part of the answer.
            if own and (block.thinking.strip() or block.thinking_signature):
                blocks.append(block)
        elif block.text and not block.text.isspace():
            blocks.append(block if own else TextContent(block.text))
        elif own and block.text_signature and model.api.startswith("google-"):
            # Gemini may sign an empty part, and loses its train of thought without it.
            blocks.append(block)
    # Thinking that led to nothing is refused. Chat Completions keeps no order, so there it may come last.
    unordered = model.api == "openai-completions" and any(block.type != "thinking" for block in blocks)
    while blocks and blocks[-1].type == "thinking" and not unordered:
        blocks.pop()
    return blocks, answers


def without_error_images(results: list[ToolResultMessage]) -> tuple[list[ToolResultMessage], list[Content]]:
    """Claude takes only text in an error. The results, and the images that are to follow them all."""
    kept: list[ToolResultMessage] = []
    moved: list[Content] = []
    for result in results:
        if result.is_error and (images := [block for block in result.content if block.type == "image"]):
            moved += [TextContent(f"From the error of call {result.tool_call_id}:"), *images]
            result = replace(result, content=[TextContent(text_of(result.content) or IMAGE_FOLLOWS)])
        kept.append(result)
    return kept, moved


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


def _portable_id(reply: AssistantMessage, call: ToolCall, number: int, model: Model) -> str:
    """An id that meets the rules of the model's server, and is unique where "call_0" was not."""
    usual = f"call_{abs(reply.timestamp):x}_{number}_{crc32(call.id.encode(errors='replace')):08x}"
    # Mistral takes exactly nine letters and digits.
    return (
        f"c{crc32(usual.encode()):08x}"
        if model.api == "mistral-conversations" or model.provider == "mistral"
        else usual
    )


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
