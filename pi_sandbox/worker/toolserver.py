"""The process in which the agent's own tools run. It serves calls on descriptors 3 and 4."""

import asyncio
import os
import signal
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import msgspec

from pi_core.tool import ToolError, ToolResult
from pi_core.tools import shell
from pi_core.tools.runner import FileTools
from pi_core.tools.timeouts import timeouts
from pi_sandbox.kernel.process import adopt_orphans
from pi_sandbox.wire import frames
from pi_sandbox.wire.frames import Problem
from pi_sandbox.wire.peer import Peer
from pi_sandbox.wire.tools import WRITING_TOOLS, Pause, Report, Run, Setup

_FROM_HOST, _TO_HOST = 3, 4


def serve() -> NoReturn:
    adopt_orphans()
    loop = asyncio.new_event_loop()
    loop.call_soon(Server)
    loop.run_forever()
    os._exit(1)


class Server(Peer):
    def __init__(self) -> None:
        super().__init__(_FROM_HOST, _TO_HOST, distrust=False)
        self._files = FileTools()
        self._setup = Setup(None, None)
        self._pauses: list[AbstractContextManager[None]] = []
        self._is_retired = False
        self.loop.add_signal_handler(signal.SIGCHLD, self._reap)

    def serve(self, call_id: int, name: str, body: msgspec.Raw) -> Any:
        if name == "Run":
            run: Run = frames.decode(body, Run)
            return self._write(run) if run.tool in WRITING_TOOLS else self._files.run(run.tool, run.arguments)
        if name == "Setup":
            self._setup = frames.decode(body, Setup)
        elif name == "Retire":
            self._is_retired = True
            self._reap()
        elif frames.decode(body, Pause).paused:
            self._pauses.append(timeouts.paused())
            self._pauses[-1].__enter__()
        else:
            self._pauses.pop().__exit__(None, None, None)

    def describe(self, name: str, error: BaseException, answered: bool) -> Problem:
        message = str(error) if isinstance(error, ToolError) else f"The tool failed: {error!r}"
        return Problem(message.encode(errors="replace").decode())

    def on_close(self, violation: str | None) -> None:
        # The keeper does this too, but only Linux lets it find them.
        for pid in shell.running:
            shell.kill_group(pid)
        os._exit(0)

    async def _write(self, run: Run) -> ToolResult:
        arguments: Any = run.arguments
        if run.tool != "bash":
            return await self._files.change(run.tool, arguments)
        os.environ.update(run.variables)
        for name in (name for name, value in run.variables.items() if not value):
            del os.environ[name]
        program, prefix = shell.find_shell(self._setup.shell_path), self._setup.command_prefix
        return await shell.bash(arguments, program, prefix, lambda part: self.tell(Report(run.number, part)))

    def _reap(self) -> None:
        """Every command descends from us."""
        try:
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if process := shell.running.get(ended.si_pid):
                    process.poll()
                else:
                    os.waitpid(ended.si_pid, 0)
        except ChildProcessError:
            if self._is_retired:
                self.close()
        except AttributeError:
            pass  # This system has no waitid, and gives us no orphans either.
