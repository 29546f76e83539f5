"""Requests that read, add to or replace the session."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from pi_core.agent.records import EntryAppended
from pi_core.errors import UserError
from pi_core.messages import text_of
from pi_core.sessions.entries import CustomEntry, Entry, LabelEntry
from pi_core.text import one_line
from pi_sandbox.wire import requests as r

if TYPE_CHECKING:
    from pi_sandbox.host.extension.sandboxed import SandboxedExtension as Extension


def _writer(extension: "Extension") -> str | None:
    return None if extension.plan.own else f"{extension.plan.origin}:{extension.name}"


def _spend_action(extension: "Extension") -> None:
    agent, limit = extension.services.agent, extension.services.limits.unattended_actions
    if agent.prompts.unattended_actions >= limit:
        raise UserError(f"extensions have started {limit} runs or session changes in a row; the user must speak next")
    agent.prompts.count_unattended_action()


def append_entry(extension: "Extension", request: r.AppendEntry) -> None:
    extension.spend_space(request)
    agent = extension.services.agent
    agent.publish(
        EntryAppended(agent.session.append(CustomEntry(request.custom_type, request.data, _writer(extension))))
    )


def get_entries(extension: "Extension", request: r.GetEntries) -> list[Entry]:
    session = extension.services.agent.session
    last = session.require(request.from_id).id if request.from_id else session.leaf_id
    return _readable(extension, session.path_to(last) if request.branch else session.entries)


def get_entry(extension: "Extension", request: r.GetEntry) -> Entry | None:
    session = extension.services.agent.session
    entry = session.get((session.leaf_id or "") if request.id is None else request.id)
    return entry if entry and _readable(extension, [entry]) else None


def _readable(extension: "Extension", entries: list[Entry]) -> list[Entry]:
    """Without what less trusted extensions wrote, which could pass for the reader's own state."""
    readable = (None, _writer(extension))
    return [entry for entry in entries if entry.type != "custom" or entry.writer in readable]


def get_session(extension: "Extension", request: r.GetSession) -> r.SessionFacts:
    session = extension.services.agent.session
    file = str(session.path) if session.path else None
    return r.SessionFacts(session.id, file, session.name, session.leaf_id, session.labels)


def set_name(extension: "Extension", request: r.SetSessionName) -> None:
    extension.spend_space(request)
    extension.services.agent.set_session_name(one_line(request.name))


def set_label(extension: "Extension", request: r.SetLabel) -> None:
    extension.spend_space(request)
    session = extension.services.agent.session
    session.append(LabelEntry(session.require(request.entry_id).id, request.label and one_line(request.label)))


async def send_message(extension: "Extension", request: r.SendMessage) -> None:
    agent, message = extension.services.agent, request.message.as_message()
    extension.spend_space(request)
    if request.deliver_as == "nextTurn":
        agent.queues.add_to_next_prompt(message)
        return
    answered = starts = bool(request.trigger_turn)
    if request.trigger_turn is None and agent.running and "control" in extension.permissions:
        # A queued message can keep the run going, so past the limit it is only stored.
        answered = agent.prompts.unattended_actions < extension.services.limits.unattended_actions
    if answered:
        extension.permissions.require("control", "starting a run")
        _spend_action(extension)
    await _detached(extension, agent.add_message, message, request.deliver_as if answered else None, starts)


async def send_user_message(extension: "Extension", request: r.SendUserMessage) -> None:
    extension.spend_space(request)
    _spend_action(extension)
    content, submit = request.content, extension.services.agent.submit
    images = [] if isinstance(content, str) else [block for block in content if block.type == "image"]
    await _detached(extension, submit, text_of(content), images, "extension", request.deliver_as or "followUp")


async def compact(extension: "Extension", request: r.Compact) -> Any:
    if request.custom_instructions:
        extension.permissions.require("steer", "giving instructions for the summary")
    _spend_action(extension)
    return await _detached(extension, extension.services.agent.compact, request.custom_instructions)


async def new_session(extension: "Extension", request: r.NewSession) -> bool:
    path = extension.services.agent.session.path
    lifecycle = extension.services.agent.lifecycle
    return bool(await _change(extension, lifecycle.new_session, str(path) if path and request.linked else None))


async def fork(extension: "Extension", request: r.Fork) -> bool:
    lifecycle = extension.services.agent.lifecycle
    return await _change(extension, lifecycle.fork, request.entry_id, request.position) is not None


async def navigate_tree(extension: "Extension", request: r.NavigateTree) -> bool:
    lifecycle = extension.services.agent.lifecycle
    return await _change(extension, lifecycle.navigate_tree, request.target_id, request.summarize) is not None


async def reload(extension: "Extension", request: r.Reload) -> None:
    lifecycle = extension.services.agent.lifecycle
    await _change(extension, lifecycle.reload)


def _change(extension: "Extension", function: Callable[..., Awaitable[Any]], *arguments: Any) -> Awaitable[Any]:
    _spend_action(extension)
    return _detached(extension, function, *arguments)


async def _detached(extension: "Extension", function: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
    """Run to the end as the agent's own work, since a worker that dies or cancels must not leave it half done."""
    agent = extension.services.agent
    done: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    async def work() -> None:
        try:
            result = await function(*arguments)
        except Exception as error:
            if not done.cancelled():
                done.set_exception(error)
            else:
                extension.report("request", str(error))
        else:
            if not done.cancelled():
                done.set_result(result)

    agent.work.spawn_busy(work)
    return await done
