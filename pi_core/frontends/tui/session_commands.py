"""The commands that show, name, replace and move within sessions."""

import time
from contextlib import AbstractContextManager

import anyio.to_thread

from pi_core.agent.stats import dollars, session_stats
from pi_core.commands import as_message
from pi_core.errors import UserError
from pi_core.frontends.tui import blocks
from pi_core.frontends.tui.dialogs import Picker, TextEntry
from pi_core.frontends.tui.menu import Choice
from pi_core.frontends.tui.tree_menu import tree_choices
from pi_core.frontends.tui.view import View
from pi_core.messages import last_answer, text_of
from pi_core.sessions.entries import Entry
from pi_core.sessions.store import list_sessions, sessions_folder
from pi_core.text import one_line, plain
from pi_core.ui import Dialog

# tmux drops a control sequence of over 1 MB.
MAX_COPIED_BYTES = 750_000
_SUMMARIES = [
    Choice("none", "No summary"),
    Choice("plain", "Summarise it"),
    Choice("guided", "Summarise it with my instructions"),
]


async def new(view: View, _: str) -> None:
    with _changing(view, "Starting a session"):
        _report(view, await view.agent.lifecycle.new_session())


async def export(view: View, path: str) -> None:
    from pi_core.sessions.export import export_html

    view.notify(None, f"Saved as {export_html(view.agent.session, path, view.agent.cwd)}")


async def copy(view: View, _: str) -> None:
    # Without control characters, which could act on the terminal that it is pasted into.
    text = plain(last_answer(view.agent.session.messages))
    if not text:
        raise UserError("There is no answer to copy yet. Send a message first.")
    data = text.encode(errors="replace")
    if len(data) > MAX_COPIED_BYTES:
        raise UserError(f"The answer is over {MAX_COPIED_BYTES:,} bytes, too long for a terminal to copy. Use /export.")
    view.display.copy(data)
    view.notify(None, "Sent the last answer to the terminal's clipboard. In tmux this needs `set-clipboard on`.")


async def resume(view: View, _: str) -> None:
    agent = view.agent
    folder = agent.conversation.sessions_dir or sessions_folder(agent.agent_dir, agent.cwd)
    sessions = []
    with view.busy("Reading sessions"), agent.operation() as signal, signal.scope():
        sessions = await anyio.to_thread.run_sync(list_sessions, folder, agent.cwd, abandon_on_cancel=True)
    if signal.aborted:
        return
    choices = [
        Choice(one.path, one_line(one.name or one.first_message) or "(empty)", f"{_age(one.modified)} · {one.id[-8:]}")
        for one in sessions
        if one.path != agent.session.path
    ]
    if not choices:
        view.notify(None, "This project has no other saved session.")
    elif path := await view.panels.show(Picker("Resume a session", choices)):
        with _changing(view, "Resuming"):
            _report(view, await agent.lifecycle.switch_session(path))


async def fork(view: View, _: str) -> None:
    choices = [
        Choice(entry.id, one_line(text_of(entry.message.content)))
        for entry in view.agent.session.branch()
        if entry.type == "message" and entry.message.role == "user"
    ]
    if not choices:
        raise UserError("There is nothing to fork from yet. Send a message first.")
    if entry_id := await view.panels.show(Picker("Fork from before this message", choices, len(choices) - 1)):
        with _changing(view, "Forking"):
            _offer(view, await view.agent.lifecycle.fork(entry_id, "before"))


async def clone(view: View, _: str) -> None:
    with _changing(view, "Cloning"):
        _report(view, await view.agent.lifecycle.clone())


async def tree(view: View, _: str) -> None:
    choices, current = tree_choices(view.agent.session)
    if not choices:
        raise UserError("This session has no messages yet.")
    target = await view.panels.show(Picker("Go on from here (• is the branch in use)", choices, current))
    if not target:
        return
    if target == choices[current].value and not _is_prompt(view.agent.session.require(target)):
        view.notify(None, "The session is already there.")
        return
    summary = await view.panels.show(Picker("Summarise the branch that you are leaving?", _SUMMARIES))
    instructions = None
    if summary == "guided":
        entry = TextEntry(None, Dialog("editor", "What should the summary keep?"))
        entry.unasked = False
        instructions = await view.panels.show(entry)
    if summary and (summary != "guided" or instructions is not None):
        with _changing(view, "Moving" if summary == "none" else "Summarising"):
            _offer(view, await view.agent.lifecycle.navigate_tree(target, summary != "none", instructions))


async def name(view: View, typed: str) -> None:
    if typed:
        view.agent.set_session_name(one_line(typed))
    current = view.agent.session.name
    view.notify(None, f"Session name: {current}" if current else "This session has no name. Give one: /name NAME")


async def describe(view: View, _: str) -> None:
    session, stats = view.agent.session, session_stats(view.agent.conversation)
    messages = "{userMessages} yours, {assistantMessages} replies, {toolCalls} tool calls"
    tokens = "{input:,} in, {output:,} out, {cacheRead:,} read from cache, {cacheWrite:,} written to it"
    rows = [
        ("Name", session.name or "none"),
        ("Id", session.id),
        ("File", str(session.path or "not saved")),
        ("Messages", messages.format_map(stats)),
        ("Tokens", tokens.format_map(stats["tokens"])),
        ("Cost", dollars(stats["cost"], "costUnknown" in stats, 4)),
    ]
    view.transcript.add(blocks.table("Session", rows))


def _changing(view: View, task: str) -> AbstractContextManager[None]:
    """Queued messages do not outlive a session change, so they go back to the editor."""
    view.take_back_queued()
    return view.busy(task)


def _is_prompt(entry: Entry) -> bool:
    return entry.type == "message" and entry.message.role == "user"


def _report(view: View, done: bool) -> None:
    if not done:
        view.notify(None, "Cancelled. The session stays as it was.")


def _offer(view: View, text: str | None) -> None:
    _report(view, text is not None)
    if text:
        view.editor.put_back(as_message(text))


def _age(modified: float) -> str:
    seconds = time.time() - modified
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit} ago"
    return "just now"
