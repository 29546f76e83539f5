"""The process in which the agent's own tools run: it confines itself once, then serves calls on descriptors 3 and 4."""

import asyncio
import os
import signal
from typing import Any, NoReturn

import msgspec

from pi_core.tool import ToolError, ToolResult
from pi_core.tools import shell
from pi_core.tools.runner import FileTools
from pi_sandbox.kernel.libc import JailError
from pi_sandbox.kernel.paths import within
from pi_sandbox.kernel.process import adopt_orphans, die_with_parent
from pi_sandbox.launcher import keeper
from pi_sandbox.wire import frames
from pi_sandbox.wire.frames import Problem
from pi_sandbox.wire.jobs import NOT_STARTED, ToolJob
from pi_sandbox.wire.peer import Peer
from pi_sandbox.wire.tools import NO_NAMESPACES, WRITING_TOOLS, Idle, Report, Run, Setup, ToolJail, ToolSettings

_FROM_HOST, _TO_HOST = 3, 4


def serve(job: ToolJob) -> NoReturn:
    settings = msgspec.msgpack.decode(job.settings, type=ToolSettings)
    try:
        _move_in(settings)
    except (OSError, JailError) as error:
        os.write(2, f"{error}\n".encode(errors="replace"))
        os._exit(NOT_STARTED)
    loop = asyncio.new_event_loop()
    loop.call_soon(Server, settings.jail)
    loop.run_forever()
    os._exit(1)


def _move_in(settings: ToolSettings) -> None:
    jail, guarded = settings.jail, [os.getppid()]
    if jail:
        from pi_sandbox.kernel import namespaces, rules

        if jail.namespaces:
            try:
                namespaces.enter()
            except OSError:
                os._exit(NO_NAMESPACES)
    os.chdir(settings.cwd)
    guarded.append(os.getpid())
    keeper.fork_keeper()
    if jail and jail.namespaces:
        namespaces.mount_all(jail)
        # The folder we were in is now beneath a mount.
        os.chdir(settings.cwd)
    parent = os.getpid()
    keeper.fork_server(_FROM_HOST)
    die_with_parent(parent)
    adopt_orphans()
    if jail:
        rules.confine(jail, [*guarded, parent, jail.host])


class Server(Peer):
    def __init__(self, jail: ToolJail | None) -> None:
        super().__init__(_FROM_HOST, _TO_HOST, distrust=False)
        self._protected = [os.fsdecode(path) for path in jail.protected] if jail else []
        self._files = FileTools()
        self._setup = Setup({}, None, None)
        self._last_writer = self._reported = 0
        self.loop.add_signal_handler(signal.SIGCHLD, self._settle)

    def serve(self, call_id: int, name: str, body: msgspec.Raw) -> Any:
        if name == "Setup":
            self._setup = frames.decode(body, Setup)
            os.environ.clear()
            os.environb.update({name: value for name, value in self._setup.environ.items() if name})
            return None
        run: Run = frames.decode(body, Run)
        if run.tool in WRITING_TOOLS:
            self._last_writer = run.number
            return self._write(call_id, run)
        return self._files.run(run.tool, run.arguments)

    def describe(self, name: str, error: BaseException, answered: bool) -> Problem:
        message = str(error) if isinstance(error, ToolError) else f"The tool failed: {error!r}"
        return Problem(message.encode(errors="replace").decode())

    def on_cancel(self, call_id: int, task: asyncio.Task[None]) -> None:
        task.cancel()
        task.add_done_callback(lambda _: self._settle())

    def on_close(self, violation: str | None) -> None:
        # The keeper does this too, but only Linux lets it find them.
        for pid in shell.running:
            shell.kill_group(pid)
        os._exit(0)

    async def _write(self, call_id: int, run: Run) -> ToolResult:
        arguments: Any = run.arguments
        try:
            if run.tool == "bash":
                os.environ.update(run.variables)
                for name in (name for name, value in run.variables.items() if not value):
                    del os.environ[name]
                program = shell.find_shell(self._setup.shell_path)
                prefix = self._setup.command_prefix
                return await shell.bash(arguments, program, prefix, lambda part: self.tell(Report(run.number, part)))
            self._refuse_protected(arguments["path"])
            return await self._files.change(run.tool, arguments)
        finally:
            self._settle(ending=call_id)

    def _refuse_protected(self, path: str) -> None:
        """Spares the host from undoing it, where no mount would stop it."""
        real = os.path.realpath(path)
        if any(within(real, protected) for protected in self._protected):
            raise ToolError(f"{path}: Permission denied")

    def _settle(self, ending: int = 0) -> None:
        """Reaps what has ended, and tells the host once nothing is left. Every command descends from us."""
        try:
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if process := shell.running.get(ended.si_pid):
                    process.poll()
                else:
                    os.waitpid(ended.si_pid, 0)
        except ChildProcessError:
            if self._reported != self._last_writer and not self.serving.keys() - {ending}:
                self._reported = self._last_writer
                self.tell(Idle(self._reported))
        except AttributeError:
            pass  # No waitid, so no jail either: the host watches nothing.
