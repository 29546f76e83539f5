"""Runs the file tools side by side in a process that has one thread.

Quick work is done in place. Work that can take long goes to a forked child, since only a process can be
stopped in the middle of a library call.
"""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

import msgspec

from pi_core.tool import ToolError, ToolResult
from pi_core.tools.shell import kill_group

TIME_LIMIT_SECONDS = 120
_QUICK_BYTES = 256 * 1024
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")
_Tool = Callable[[Any], ToolResult]


class FileTools:
    def __init__(self) -> None:
        self._loaded: dict[str, _Tool] = {}
        self._changing = asyncio.Lock()

    def run(self, name: str, arguments: dict[str, Any]) -> ToolResult | Coroutine[Any, Any, ToolResult]:
        if name not in self._loaded:
            self._loaded[name] = getattr(import_module(f"pi_core.tools.{'edit' if name == 'write' else name}"), name)
        run = _call if _is_quick(name, arguments) else _call_in_child
        return run(self._loaded[name], arguments)

    async def change(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Writes and edits take turns, in the order they came, so none works on a stale copy."""
        async with self._changing:
            result = self.run(name, arguments)
            return result if isinstance(result, ToolResult) else await result


def _is_quick(name: str, arguments: dict[str, Any]) -> bool:
    if name not in ("read", "edit"):
        return name in ("write", "ls")
    try:
        size = os.stat(arguments["path"]).st_size
    except OSError:
        return True
    # Files under /proc claim to be empty, and some have no end.
    return 0 < size <= _QUICK_BYTES and not arguments["path"].lower().endswith(_IMAGES)


def _call(tool: _Tool, arguments: dict[str, Any]) -> ToolResult:
    try:
        return tool(arguments)
    except OSError as error:
        path = arguments.get("path", ".")
        message = f"{path}: {error.strerror or error}"
        if isinstance(error, FileNotFoundError):
            from pi_core.tools.lookalikes import suggestion

            message += f". {twin}" if (twin := suggestion(path)) else ""
        raise ToolError(message) from None


async def _call_in_child(tool: _Tool, arguments: dict[str, Any]) -> ToolResult:
    """The caller reaps the child."""
    loop = asyncio.get_running_loop()
    reader, writer = os.pipe()
    if not (child := os.fork()):
        _be_child(tool, arguments, writer)
    os.close(writer)
    answer, ended = bytearray(), asyncio.Event()

    def readable() -> None:
        if chunk := os.read(reader, 1 << 16):
            answer.extend(chunk)
        else:
            loop.remove_reader(reader)
            os.close(reader)
            ended.set()

    loop.add_reader(reader, readable)
    try:
        await ended.wait()
    finally:
        if not ended.is_set():
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGALRM)
            await ended.wait()
        if not answer:
            # The child was stopped, and its ripgrep was not.
            kill_group(child)
    try:
        result = msgspec.msgpack.decode(answer, type=ToolResult | str)
    except msgspec.DecodeError:
        raise ToolError(f"This was stopped after {TIME_LIMIT_SECONDS} seconds, or killed. Ask for less.") from None
    if isinstance(result, str):
        raise ToolError(result)
    return result


def _be_child(tool: _Tool, arguments: dict[str, Any], writer: int) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        os.setpgid(0, 0)
        os.closerange(3, writer)
        # The alarm ends us, at the limit or when sent early, but not in the middle of saving a file.
        signal.alarm(TIME_LIMIT_SECONDS)
        answer: ToolResult | str
        try:
            answer = _call(tool, arguments)
        except ToolError as error:
            answer = str(error)
        except Exception as error:
            answer = f"The tool failed: {error!r}"
        with open(writer, "wb") as pipe:
            pipe.write(msgspec.msgpack.encode(answer))
    finally:
        os._exit(0)
