"""Every RPC command. A function's parameters are the command's fields, and what it returns is the response's data."""

import inspect
from collections.abc import Awaitable, Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from pi_core import jsontext
from pi_core.abort import Signal
from pi_core.agent.command_list import list_commands
from pi_core.errors import UserError
from pi_core.events import Delivery
from pi_core.frontends.jsonl import present, write_record
from pi_core.frontends.stdio import Output
from pi_core.messages import ImageContent, last_answer, text_of
from pi_core.model import Model, ThinkingLevel
from pi_core.sessions.entries import Entry
from pi_core.settings import QueueMode

if TYPE_CHECKING:
    from pi_core.agent.agent import Agent

Handler = Callable[..., Awaitable[Any]]
Images = list[ImageContent] | None

# Data that is present and null. None leaves the data out.
NULL = msgspec.Raw(b"null")
# The commands that `abort` stops.
WORK = ("prompt", "bash", "compact")
COMMANDS: dict[str, Handler] = {}


class Call(NamedTuple):
    agent: "Agent"
    id: object
    output: Output
    # The signals of the `bash` commands that are running.
    shells: set[Signal]


async def perform(call: Call, name: str, line: bytes) -> Any:
    """Raises UserError."""
    if name not in COMMANDS:
        raise UserError(f"Unknown command: {name}")
    try:
        fields = jsontext.decode(_decoder(name), line)
    except ValueError as error:
        raise UserError(f"Invalid {name} command: {error}") from None
    return await COMMANDS[name](call, *msgspec.structs.astuple(fields))


@cache
def _decoder(name: str) -> msgspec.json.Decoder[Any]:
    _, *parameters = inspect.signature(COMMANDS[name]).parameters.values()
    fields = [(p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default) for p in parameters]
    return msgspec.json.Decoder(msgspec.defstruct(name, fields, rename="camel"))


def command(handler: Handler) -> Handler:
    COMMANDS[handler.__name__] = handler
    return handler


# Prompts and queues.


@command
async def prompt(call: Call, message: str, images: Images = None, streaming_behavior: Delivery | None = None) -> Any:
    return {"disposition": await call.agent.submit(message, images, "rpc", streaming_behavior)}


@command
async def steer(call: Call, message: str, images: Images = None) -> Any:
    return {"disposition": await call.agent.submit(message, images, "rpc", "steer", only_queue=True)}


@command
async def follow_up(call: Call, message: str, images: Images = None) -> Any:
    return {"disposition": await call.agent.submit(message, images, "rpc", "followUp", only_queue=True)}


@command
async def abort(call: Call) -> None:
    await call.agent.abort_and_wait()


@command
async def clear_queue(call: Call) -> Any:
    removed = call.agent.queues.clear()
    return {"steering": removed.steering, "followUp": removed.follow_up}


@command
async def set_steering_mode(call: Call, mode: QueueMode) -> None:
    call.agent.queues.set_mode("steer", mode)


@command
async def set_follow_up_mode(call: Call, mode: QueueMode) -> None:
    call.agent.queues.set_mode("followUp", mode)


# State.


@command
async def get_state(call: Call) -> Any:
    agent, session = call.agent, call.agent.session
    return present(
        model=agent.model,
        thinkingLevel=agent.thinking_level,
        isStreaming=agent.running,
        isCompacting=agent.compacting,
        steeringMode=agent.queues.steering_mode,
        followUpMode=agent.queues.follow_up_mode,
        sessionFile=session.path and str(session.path),
        sessionId=session.id,
        sessionName=session.name,
        autoCompactionEnabled=agent.settings.compaction.enabled,
        messageCount=len(session.messages),
        pendingMessageCount=len(agent.queues),
    )


@command
async def get_messages(call: Call) -> Any:
    return {"messages": call.agent.session.messages}


@command
async def get_last_assistant_text(call: Call) -> Any:
    return present(text=last_answer(call.agent.session.messages) or None)


@command
async def get_commands(call: Call) -> Any:
    return {"commands": list_commands(call.agent)}


# Models and thinking.


@command
async def set_model(call: Call, provider: str, model_id: str) -> Any:
    for model in _models(call.agent):
        if (model.provider, model.id) == (provider, model_id):
            await call.agent.set_model(model)
            return model
    raise UserError(f"Model not found: {provider}/{model_id}. get_available_models lists those that have a key.")


@command
async def cycle_model(call: Call) -> Any:
    agent = call.agent
    if not await agent.cycle_model():
        return NULL
    return {"model": agent.model, "thinkingLevel": agent.thinking_level, "isScoped": bool(agent.models.favourites)}


@command
async def get_available_models(call: Call) -> Any:
    return {"models": _models(call.agent)}


@command
async def set_thinking_level(call: Call, level: ThinkingLevel) -> None:
    call.agent.set_thinking_level(level)


@command
async def cycle_thinking_level(call: Call) -> Any:
    return {"level": call.agent.thinking_level} if call.agent.cycle_thinking_level() else NULL


@command
async def get_available_thinking_levels(call: Call) -> Any:
    return {"levels": call.agent.conversation.thinking_levels}


def _models(agent: "Agent") -> list[Model]:
    """Also the one in use, which the command line may have named outside the catalogue."""
    models = agent.models.available()
    return [*models, agent.model] if agent.model and agent.model not in models else models


# Compaction, retries and the shell.


@command
async def compact(call: Call, custom_instructions: str | None = None) -> Any:
    return await call.agent.compact(custom_instructions)


@command
async def set_auto_compaction(call: Call, enabled: bool) -> None:
    call.agent.settings.compaction.enabled = enabled


@command
async def set_auto_retry(call: Call, enabled: bool) -> None:
    call.agent.settings.retry.enabled = enabled


@command
async def abort_retry(call: Call) -> None:
    call.agent.abort_retry()


@command
async def bash(call: Call, command: str, exclude_from_context: bool | None = None) -> Any:
    from pi_core.agent.user_bash import run_user_bash

    def show(delta: str) -> None:
        if not call.output.lagging:
            write_record(call.output, present(type="bash_execution_update", id=call.id, delta=delta))

    with call.agent.operation() as signal:
        call.shells.add(signal)
        try:
            result = await run_user_bash(call.agent, command, bool(exclude_from_context), show, signal)
        finally:
            call.shells.discard(signal)
    return {"cancelled": False, "truncated": False} | msgspec.to_builtins(result)


@command
async def abort_bash(call: Call) -> None:
    for signal in call.shells:
        signal.abort()


# Sessions.


@command
async def new_session(call: Call, parent_session: str | None = None) -> Any:
    return {"cancelled": not await call.agent.lifecycle.new_session(parent_session)}


@command
async def switch_session(call: Call, session_path: str) -> Any:
    return {"cancelled": not await call.agent.lifecycle.switch_session(session_path)}


@command
async def fork(call: Call, entry_id: str) -> Any:
    text = await call.agent.lifecycle.fork(entry_id, "before")
    return present(text=text, cancelled=text is None)


@command
async def clone(call: Call) -> Any:
    return {"cancelled": not await call.agent.lifecycle.clone()}


@command
async def set_session_name(call: Call, name: str) -> None:
    if not name.strip():
        raise UserError("A session's name cannot be empty.")
    call.agent.set_session_name(name)


@command
async def get_session_stats(call: Call) -> Any:
    from pi_core.agent.stats import session_stats

    return session_stats(call.agent.conversation)


@command
async def export_html(call: Call, output_path: str | None = None) -> Any:
    from pi_core.sessions import export

    return {"path": export.export_html(call.agent.session, output_path, call.agent.cwd)}


@command
async def get_fork_messages(call: Call) -> Any:
    prompts = [
        {"entryId": entry.id, "text": text}
        for entry in call.agent.session.entries
        if entry.type == "message" and entry.message.role == "user" and (text := text_of(entry.message.content))
    ]
    return {"messages": prompts}


@command
async def get_entries(call: Call, since: str | None = None) -> Any:
    session = call.agent.session
    first = 0 if since is None else session.entries.index(session.require(since)) + 1
    return {"entries": [session.raw(entry) for entry in session.entries[first:]], "leafId": session.leaf_id}


@command
async def get_tree(call: Call) -> Any:
    """Each entry is nested in its parent, far deeper than an encoder may recurse, so this one joins the pieces."""
    session = call.agent.session
    children: dict[str | None, list[Entry]] = {}
    for entry in session.entries:
        children.setdefault(entry.parent_id, []).append(entry)
    labelled = {entry.target_id: entry.timestamp for entry in session.entries if entry.type == "label"}
    pieces, levels = [b"["], [iter(children.get(None, ()))]
    while levels:
        if node := next(levels[-1], None):
            label = session.labels.get(node.id)
            fields = present(entry=session.raw(node), label=label, labelTimestamp=label and labelled[node.id])
            comma = b"" if pieces[-1].endswith(b"[") else b","
            pieces.append(comma + msgspec.json.encode(fields)[:-1] + b',"children":[')
            levels.append(iter(children.get(node.id, ())))
        else:
            levels.pop()
            pieces.append(b"]}" if levels else b"]")
    return {"tree": msgspec.Raw(b"".join(pieces)), "leafId": session.leaf_id}
