"""Suggestions for `/commands`, their arguments, `@files` and, on Tab, paths."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

import anyio.to_thread

from pi_core.frontends.tui.file_index import MAX_SUGGESTIONS, FileIndex, best, list_folder
from pi_core.frontends.tui.menu import Choice


class Suggestions(NamedTuple):
    """A choice's value replaces the `typed` characters before the cursor."""

    typed: int
    choices: list[Choice]
    is_command: bool = False


class Completer:
    def __init__(
        self, cwd: Path, commands: Callable[[], list[Choice]], arguments: Callable[[str, str], Awaitable[list[Choice]]]
    ) -> None:
        """`arguments` is given a command's name and argument, or no name and a draft that is no command."""
        self._cwd, self._commands, self._arguments = cwd, commands, arguments
        # Made once for each mention, from its "@" on. It outlives the searches, which every key cancels.
        self._index: asyncio.Future[FileIndex] | None = None

    def instant(self, before: str) -> Suggestions | None:
        """Command names, which need no waiting."""
        if not re.fullmatch(r"/[^\s/]{0,200}", before):
            return None
        commands = {choice.label: choice for choice in self._commands()}
        return Suggestions(len(before), [commands[name] for name in best(before[1:], list(commands))], True)

    async def suggest(self, before: str, *, forced: bool) -> Suggestions | None:
        word = re.split(r"\s", before[-300:])[-1]
        if word.startswith("@"):
            return Suggestions(len(word), [_file("@", path) for path in await self._mentions(word[1:].lstrip('"'))])
        self._index = None
        command = re.fullmatch(r"/([^\s/]+) (.{0,300})", before)
        if command and (choices := await self._arguments(command[1], command[2])):
            return Suggestions(len(command[2]), choices[:MAX_SUGGESTIONS])
        if not before.startswith(("/", "!")) and word and (choices := await self._arguments("", before)):
            return Suggestions(len(word), choices[:MAX_SUGGESTIONS])
        if forced:
            word = word.lstrip("!")
            return Suggestions(len(word), [_file("", path) for path in await _in_thread(self._siblings, word)])
        return None

    async def _mentions(self, query: str) -> list[str]:
        if query.startswith(("/", "~", "./", "../")):
            return await _in_thread(self._siblings, query)
        if self._index is None or (not query and self._index.done()):
            self._index = asyncio.get_running_loop().run_in_executor(None, FileIndex, self._cwd)
        index = self._index
        nearby = await _in_thread(self._siblings, query)
        if not query or (nearby and query.endswith("/")):
            return nearby
        found = await _in_thread((await asyncio.shield(index)).search, query)
        return list(dict.fromkeys([*nearby, *found]))[:MAX_SUGGESTIONS]

    def _siblings(self, typed: str) -> list[str]:
        folder, start = typed[: typed.rfind("/") + 1], typed[typed.rfind("/") + 1 :]
        names = list_folder(os.path.join(self._cwd, os.path.expanduser(folder)))
        shown = [name for name in names if name.startswith(start) and (start or not name.startswith("."))]
        return [folder + name for name in shown[:MAX_SUGGESTIONS]]


async def _in_thread(function: Callable[[str], list[str]], argument: str) -> list[str]:
    return await anyio.to_thread.run_sync(function, argument, abandon_on_cancel=True)


def _file(mark: str, path: str) -> Choice:
    text = f'"{path}"' if " " in path else path
    return Choice(mark + text + ("" if path.endswith("/") else " "), path)
