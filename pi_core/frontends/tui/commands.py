"""The built-in slash commands. Their names win over an extension's."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from pi_core.agent.agent import Agent
from pi_core.agent.command_list import list_commands
from pi_core.errors import UserError
from pi_core.extension import ExtensionError
from pi_core.frontends.tui import blocks, extension_manager, greeting, session_commands, settings_menu
from pi_core.frontends.tui.bindings import ACTIONS, shortcuts
from pi_core.frontends.tui.dialogs import Picker
from pi_core.frontends.tui.file_index import best
from pi_core.frontends.tui.footer import short_count
from pi_core.frontends.tui.keymap import EDITING
from pi_core.frontends.tui.menu import Choice
from pi_core.frontends.tui.view import View
from pi_core.model import ThinkingLevel
from pi_core.text import one_line


class Builtin(NamedTuple):
    help: str
    run: Callable[[View, str], Awaitable[None]]
    works_while_starting: bool = False
    destructive: str | None = None


def register(view: View) -> None:
    """So that the agent knows their names, and runs those that are given on the command line."""
    for name, builtin in BUILTINS.items():
        view.agent.commands.add(name, builtin.help, partial(builtin.run, view), builtin.destructive)


def is_destructive(agent: Agent, name: str, arguments: str) -> bool:
    """Whether the command may, without a question, do something that cannot be taken back."""
    if command := agent.commands.get(name):
        return bool(command.destructive and re.search(command.destructive, arguments))
    found = agent.prompts.extension_commands().get(name)
    return bool(found and any(held.startswith(("write:", "run:", "net:")) for held in found[0].permissions))


def choices(agent: Agent) -> list[Choice]:
    owners = {name: extension.name for name, (extension, _) in agent.prompts.extension_commands().items()}
    details = {name: builtin.help for name, builtin in BUILTINS.items()}
    details |= {name: command.description for name, command in agent.commands.items()}
    for command in list_commands(agent):
        hint = command.source == "prompt" and agent.resources.templates[command.name].argument_hint
        words = (f"[{owners.get(command.name, command.source)}]", hint, command.description)
        details.setdefault(command.name, " ".join(word for word in words if word))
    return [Choice(f"/{name} ", name, one_line(detail)) for name, detail in details.items()]


async def complete(agent: Agent, name: str, prefix: str) -> list[Choice]:
    """Suggestions for a command's argument, or with no name for the last word of a draft."""
    if name in BUILTINS:
        return [Choice(word, word) for word in best(prefix, _arguments(agent, name))]
    owners = [] if name else [(one, "") for one in agent.extensions.running() if "suggestions" in one.editing]
    if (found := agent.prompts.extension_commands().get(name)) and found[1].completes and found[0].state == "running":
        owners = [(found[0], found[1].name)]
    for owner, own_name in reversed(owners):
        with suppress(ExtensionError):
            if offered := await owner.complete(own_name, prefix):
                return [Choice(c.value, c.label or c.value, f"[{owner.name}] {c.description or ''}") for c in offered]
    return []


def _arguments(agent: Agent, name: str) -> list[str]:
    if name == "model":
        return [f"{model.provider}/{model.id}" for model in agent.models.available()]
    if name == "extensions":
        return [extension.name for extension in agent.extensions.active]
    return list(_levels(agent)) if name == "thinking" else []


def _levels(agent: Agent) -> list[ThinkingLevel]:
    return agent.conversation.thinking_levels if agent.model else []


async def _model(view: View, pattern: str) -> None:
    agent, level = view.agent, None
    if pattern:
        model, level = agent.models.resolve(pattern)
    else:
        models = agent.models.available()
        if not models:
            raise UserError(agent.models.why_none)
        listed = [Choice(m, m.id, f"{m.provider} · {short_count(m.context_window)} context") for m in models]
        current = models.index(agent.model) if agent.model in models else 0
        model = await view.panels.show(Picker("Model", listed, current))
    if model:
        await agent.set_model(model)
        if level:
            agent.set_thinking_level(level)
        view.notify(None, f"Model: {model.provider}/{model.id}")
        if caveat := agent.models.caveat(model):
            view.notify(None, caveat, "warning")


async def _thinking(view: View, typed: str) -> None:
    agent, levels = view.agent, _levels(view.agent)
    if len(levels) < 2:
        raise UserError("This model has no thinking levels. Choose another with /model.")
    if typed and typed not in levels:
        raise UserError(f"This model has no level {one_line(typed, 40)!r}. Choose one of: {', '.join(levels)}.")
    current = levels.index(agent.thinking_level) if agent.thinking_level in levels else 0
    chosen = typed or await view.panels.show(Picker("Thinking level", [Choice(x, x) for x in levels], current))
    if chosen:
        agent.set_thinking_level(levels[levels.index(chosen)])
        view.notify(None, f"Thinking: {chosen}")


async def _compact(view: View, instructions: str) -> None:
    view.take_back_queued()
    await view.agent.compact(instructions or None)


async def _reload(view: View, _: str = "") -> None:
    view.interrupt()  # A stuck handler must not stand between the user and its replacement.
    with view.busy("Reloading"):
        await view.agent.lifecycle.reload()
    view.read_keymap()
    view.transcript.add(blocks.notice(None, "Reloaded."), *greeting.loaded(view.agent))


async def _trust(view: View, _: str) -> None:
    if await view.agent.extensions.review_trust():
        await _reload(view)
    trusted = view.agent.extensions.project_trusted
    view.notify(None, f"This project is {'trusted' if trusted else 'not trusted'}.")


async def _help(view: View, _: str) -> None:
    listed = [(f"/{choice.label}", choice.detail) for choice in choices(view.agent)]
    listed.append(("!command", "Run it outside the sandbox and show the model its output; !! keeps it from the model"))
    view.transcript.add(blocks.table("Commands", listed), blocks.table("Keys", _keys(view)))


async def _hotkeys(view: View, _: str) -> None:
    def words(action: str) -> str:
        return re.sub(r"[A-Z]", r" \g<0>", action.rpartition(".")[2]).capitalize()

    editing = [(", ".join(keys), words(action)) for action in EDITING if (keys := view.keymap.keys(action))]
    view.transcript.add(blocks.table("Editing", editing), blocks.table("Keys", _keys(view)))
    view.notify(None, f"Change them in {view.agent.agent_dir / 'keybindings.json'}, then /reload.")


def _keys(view: View) -> list[tuple[str, str]]:
    helps = {action: binding.help for action, binding in ACTIONS.items()}
    helps |= {"tui.input.newLine": "New line", "tui.input.tab": "Complete a command, an @file or a path"}
    rows = [(", ".join(keys), text) for action, text in helps.items() if (keys := view.keymap.keys(action))]
    for name, (extension, key) in shortcuts(view.agent).items():
        unused = "" if view.keymap.is_free(name) else " (not active: the key is reserved)"
        rows.append((name, f"[{extension.name}] {one_line(extension.shortcuts[key].description)}{unused}"))
    return rows


async def _quit(view: View, _: str) -> None:
    view.end()


BUILTINS = {
    "help": Builtin("List commands and keys", _help, True),
    "hotkeys": Builtin("List all keys", _hotkeys, True),
    "model": Builtin("Choose the model", _model),
    "thinking": Builtin("Choose the thinking level", _thinking),
    "settings": Builtin("Change your settings", settings_menu.choose),
    "new": Builtin("Start a new session", session_commands.new),
    "resume": Builtin("Go on with an earlier session", session_commands.resume),
    "fork": Builtin("Start a new session from one of your earlier messages", session_commands.fork),
    "clone": Builtin("Go on in a copy of this session", session_commands.clone),
    "tree": Builtin("Move to another point of this session", session_commands.tree),
    "name": Builtin("Name this session", session_commands.name),
    "session": Builtin("Show this session's file, size and cost", session_commands.describe),
    "copy": Builtin("Copy the last answer", session_commands.copy),
    "export": Builtin("Save this conversation as a web page", session_commands.export, destructive=r"\S"),
    "compact": Builtin("Summarise the older conversation, with instructions if you give any", _compact),
    "extensions": Builtin("Inspect, restart or disable extensions", extension_manager.manage, True),
    "reload": Builtin("Read settings, extensions, skills, prompts and themes again", _reload),
    "trust": Builtin("Decide again whether to trust this project", _trust),
    "quit": Builtin("Quit", _quit, True),
}
