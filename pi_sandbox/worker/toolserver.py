"""The process in which the agent's own tools run. It serves calls on descriptors 3 and 4."""

import asyncio
import os
import resource
import signal
from contextlib import AbstractContextManager
from typing import Any, NoReturn

import msgspec

from pi_core.tool import ToolError, ToolResult
from pi_core.tools import shell
from pi_core.tools.runner import FileTools
from pi_core.tools.timeouts import timeouts
from pi_sandbox.kernel.process import adopt_orphans, lower_limit
from pi_sandbox.wire import frames
from pi_sandbox.wire.frames import Problem
from pi_sandbox.wire.peer import Peer
from pi_sandbox.wire.tools import WRITING_TOOLS, Counted, Pause, Report, Run, Setup, Stop
from pi_sandbox.worker import home, jobs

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
        self._background = 0
        self.loop.add_signal_handler(signal.SIGCHLD, self._reap)

    def serve(self, call_id: int, name: str, body: msgspec.Raw) -> Any:
        if name == "Run":
            run: Run = frames.decode(body, Run)
            return self._write(run) if run.tool in WRITING_TOOLS else self._files.run(run.tool, run.arguments)
        if name == "Setup":
            self._set_up(frames.decode(body, Setup))
        elif name == "ListBackground":
            return jobs.listed()
        elif name == "Stop":
            return jobs.stop(frames.decode(body, Stop).id)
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

    def _set_up(self, setup: Setup) -> None:
        self._setup = setup
        if setup.home:
            home.lay_out(setup.home)
        limits = setup.limits
        for kind, megabytes in ((resource.RLIMIT_DATA, limits.memory_mb), (resource.RLIMIT_FSIZE, limits.file_mb)):
            if megabytes:
                lower_limit(kind, megabytes << 20)

    async def _write(self, run: Run) -> ToolResult:
        arguments: Any = run.arguments
        if run.tool != "bash":
            return await self._files.change(run.tool, arguments)
        os.environ.update(run.variables)
        for name in (name for name, value in run.variables.items() if not value):
            del os.environ[name]
        program, prefix = shell.find_shell(self._setup.shell_path), self._setup.command_prefix
        if most := self._setup.limits.seconds:
            arguments["timeout"] = min(most, arguments.get("timeout", most))
        try:
            return await shell.bash(arguments, program, prefix, lambda part: self.tell(Report(run.number, part)))
        finally:
            if not self._is_retired:
                self._reap()

    def _count(self, count: int) -> None:
        if count != self._background:
            self._background = count
            self.tell(Counted(count))

    def _reap(self) -> None:
        """Every command descends from us."""
        try:
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if process := shell.running.get(ended.si_pid):
                    process.poll()
                else:
                    os.waitpid(ended.si_pid, 0)
            self._count(len(jobs.sessions()))
        except ChildProcessError:
            self._count(0)
            if self._is_retired:
                self.close()
        except AttributeError:
            pass  # This system has no waitid, and gives us no orphans either.
