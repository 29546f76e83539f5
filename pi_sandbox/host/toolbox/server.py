"""The host's end of one tool server. Everything that comes from it is checked like a worker's frames."""

import os
from collections.abc import Callable
from contextlib import suppress

import anyio
import msgspec

from pi_core.text import one_line
from pi_core.tool import Progress, ToolError, ToolResult
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.wire import frames
from pi_sandbox.wire.frames import WireError
from pi_sandbox.wire.jobs import ToolJob
from pi_sandbox.wire.peer import Peer, PeerClosed, RemoteError
from pi_sandbox.wire.tools import NO_NAMESPACES, WRITING_TOOLS, Idle, Report, Run, Setup, ToolSettings

START_SECONDS = 60
_END_SECONDS = 2


class NoNamespaces(Exception):
    """This system refuses user namespaces."""


class ToolServer(Peer):
    def __init__(self, zygote: Zygote, settings: ToolSettings, setup: Setup, on_idle: Callable[[], None]) -> None:
        # Whether nothing that could change a file runs in the server. `on_idle` is called just before it turns true.
        self.idle = True
        self._on_idle = on_idle
        self._number = self._last_writer = 0
        self._progress: dict[int, Progress] = {}
        (their_in, our_out), (our_in, their_out), (self._log, their_log) = os.pipe(), os.pipe(), os.pipe()
        null = os.open(os.devnull, os.O_RDWR)
        super().__init__(our_in, our_out, distrust=True)
        self._said = ""
        try:
            job = ToolJob(msgspec.Raw(msgspec.msgpack.encode(settings)))
            self.child = zygote.spawn(job, (null, null, their_log, their_in, their_out))
        except OSError:
            self.close()
            raise
        finally:
            for fd in (null, their_log, their_in, their_out):
                os.close(fd)
        self._setup = setup

    async def ready(self) -> None:
        """Raises NoNamespaces or ToolError."""
        with anyio.move_on_after(START_SECONDS):
            with suppress(PeerClosed, RemoteError):
                await self.call(self._setup)
                return
            self.close()
            if await self.child.wait() == NO_NAMESPACES:
                raise NoNamespaces
        raise ToolError(self._said or self.child.failure or "the tool server did not answer")

    @property
    def unused(self) -> bool:
        return self.idle and not self._progress

    async def run(
        self, tool: str, arguments: dict[str, object], progress: Progress, variables: dict[str, str]
    ) -> ToolResult:
        number = self._number = self._number + 1
        self._progress[number] = progress
        try:
            answer = self.call(Run(number, tool, arguments, variables))
            if tool in WRITING_TOOLS:
                self.idle, self._last_writer = False, number
            result: ToolResult = frames.decode(await answer, ToolResult)
        except RemoteError as error:
            raise ToolError(str(error)) from None
        except WireError as error:
            raise ToolError(f"The call could not be passed on: {error}") from None
        except PeerClosed:
            raise ToolError(
                "The tool server was killed or stopped during this call, and background commands with it. "
                f"The next call starts a new one. {self._said}".strip()
            ) from None
        finally:
            del self._progress[number]
        return ToolResult(result.content, result.details, result.is_error)

    async def end(self) -> None:
        """Returns once no command is left."""
        self.close()
        if not self.idle:
            with anyio.move_on_after(_END_SECONDS, shield=True):
                await self.child.wait()
            self._become_idle()

    def serve(self, call_id: int, name: str, body: msgspec.Raw) -> None:
        if name == "Idle":
            if frames.decode(body, Idle).number == self._last_writer:
                self._become_idle()
        else:
            report: Report = frames.decode(body, Report)
            if progress := self._progress.get(report.number):
                progress(report.partial)

    def on_close(self, violation: str | None) -> None:
        os.set_blocking(self._log, False)
        with suppress(BlockingIOError):
            self._said = one_line(os.read(self._log, 65536)[-400:].decode(errors="replace"), 400)
        self._said = violation or self._said
        os.close(self._log)

    def _become_idle(self) -> None:
        if not self.idle:
            self._on_idle()
            self.idle = True
