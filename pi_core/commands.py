"""Slash commands of the program itself. They work in every front end, and win over an extension's."""

import os
import re
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from pi_core.errors import UserError

# Gets what was typed after the name. Asks and shows through the `Ui`, and raises UserError.
Handler = Callable[[str], Awaitable[None]]


class Command(NamedTuple):
    description: str
    run: Handler
    # A pattern for the arguments with which it removes or overwrites something without a question.
    destructive: str | None


class Commands(dict[str, Command]):
    """By name, without the slash."""

    def add(self, name: str, description: str, run: Handler, destructive: str | None = None) -> None:
        """It runs at once, also while the agent works. An abort cancels it."""
        self[name] = Command(description, run, destructive)


def split_command(text: str) -> tuple[str, str] | None:
    """The name and the arguments of `/name arguments`."""
    if not text.startswith("/") or not text[1:2].strip():
        return None
    name, *arguments = text[1:].split(None, 1)
    return name, "".join(arguments)


def as_message(text: str) -> str:
    """The same words in a form that is no command: with a space in front, where that matters."""
    return f" {text}" if text.startswith(("/", "!")) else text


def refuse_unknown(text: str, known: Collection[str]) -> None:
    """Raises UserError if the text is written like a command, and has no known name. A path is no command."""
    name, _ = split_command(text) or ("", "")
    if name in known or not re.fullmatch(r"[\w?][\w:.-]{0,80}", name) or os.path.lexists(f"/{name}"):
        return
    from difflib import get_close_matches

    close = get_close_matches(name.lower(), known, 1)
    advice = f" Did you mean /{close[0]}?" if close else ""
    raise UserError(f"There is no command /{name} here.{advice} To send this to the model, start it with a space.")
