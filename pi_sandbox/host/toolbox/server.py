"""The host's end of one tool server. Everything that comes from it is checked like a worker's frames."""

import os
from collections.abc import Callable
from contextlib import suppress

import anyio
import msgspec

from pi_core.text import one_line
from pi_core.tool import Progress, ToolError, ToolResult
from pi_core.tools import output
from pi_sandbox.host.gate_owner import GateOwner
from pi_sandbox.host.gates import GateLink, Gates
from pi_sandbox.launcher.client import Stream
from pi_sandbox.wire import frames
from pi_sandbox.wire.frames import WireError
from pi_sandbox.wire.gate import FLUSH_SECONDS
from pi_sandbox.wire.jobs import NO_NAMESPACES, Job
from pi_sandbox.wire.peer import Peer, PeerClosed, RemoteError
from pi_sandbox.wire.tools import WRITING_TOOLS, Background, Counted, ListBackground, Report, Retire, Run, Setup, Stop

START_SECONDS = 60
_END_SECONDS = FLUSH_SECONDS + 2
_ANSWER_SECONDS = 10


class NoNamespaces(Exception):
    """This system refuses user namespaces."""


class ToolServer(Peer):
    def __init__(self, gates: Gates, owner: GateOwner, job: Job, on_count: Callable[[], None]) -> None:
        streams = (Stream.NULL, Stream.NULL, Stream.OUT, Stream.PRIVATE_IN, Stream.PRIVATE_OUT)
        self.background, self._on_count = 0, on_count
        self.child, (self._log, to_server, from_server) = gates.start(job, owner, *streams)
        super().__init__(from_server, to_server, distrust=True)
        self._gate = gates.links.get(self.child)
        self._number = self._calls = 0
        self._progress: dict[int, Progress] = {}
        self._said = ""
        self._is_retired = False

    async def set_up(self, setup: Setup) -> None:
        """Raises NoNamespaces or ToolError."""
        with anyio.move_on_after(START_SECONDS):
            with suppress(PeerClosed, RemoteError):
                await self.call(setup)
                return
            self.close()
            if await self.child.wait() == NO_NAMESPACES:
                raise NoNamespaces
        self.child.kill()
        raise ToolError(self._said or self.child.failure or "the tool server did not answer")

    async def run(
        self, tool: str, arguments: dict[str, object], progress: Progress, variables: dict[str, str]
    ) -> ToolResult:
        self._calls += 1
        try:
            if self._gate and tool in WRITING_TOOLS:
                return await self._run_gated(self._gate, tool, arguments, progress, variables)
            return await self._run(tool, arguments, progress, variables)
        finally:
            self._calls -= 1
            if self._is_retired:
                self.retire()

    async def _run_gated(
        self, gate: GateLink, tool: str, arguments: dict[str, object], progress: Progress, variables: dict[str, str]
    ) -> ToolResult:
        await gate.catch_up()
        gate.commands += 1
        try:
            return await self._run(tool, arguments, progress, variables)
        except anyio.get_cancelled_exc_class():
            gate.withdraw_questions()
            raise
        finally:
            gate.commands -= 1
            await gate.settle()

    async def _run(
        self, tool: str, arguments: dict[str, object], progress: Progress, variables: dict[str, str]
    ) -> ToolResult:
        number = self._number = self._number + 1
        self._progress[number] = progress
        try:
            result: ToolResult = frames.decode(await self.call(Run(number, tool, arguments, variables)), ToolResult)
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
        output.adopt_saved(result.details)
        return ToolResult(result.content, result.details, result.is_error)

    async def jobs(self) -> list[tuple[Background, list[int]]]:
        """The background commands, each with the ports that it listens on."""
        with anyio.move_on_after(_ANSWER_SECONDS), suppress(PeerClosed, RemoteError, WireError):
            found = frames.decode(await self.call(ListBackground()), list[Background])
            listeners = await self._gate.listeners() if self._gate else []
            return [(job, sorted({one.port for one in listeners if one.port and one.pid in job.pids})) for job in found]
        return []

    async def stop(self, job: Background) -> None:
        with anyio.move_on_after(_ANSWER_SECONDS), suppress(PeerClosed, RemoteError):
            await self.call(Stop(job.id))

    def retire(self) -> None:
        """Another takes its place. It lives on for as long as its commands do."""
        self._is_retired = True
        if not self._calls:
            self.tell(Retire())

    async def end(self) -> None:
        """Returns once no command is left."""
        self.close()
        if self._number:
            with anyio.move_on_after(_END_SECONDS, shield=True):
                await self.child.wait()
        self.child.kill()

    def serve(self, call_id: int, name: str, body: msgspec.Raw) -> None:
        if name == "Counted":
            self.background = frames.decode(body, Counted).count
            return self._on_count()
        report: Report = frames.decode(body, Report)
        output.adopt_saved(report.partial.details)
        if progress := self._progress.get(report.number):
            progress(report.partial)

    def on_close(self, violation: str | None) -> None:
        with suppress(BlockingIOError):
            self._said = one_line(os.read(self._log, 65536)[-400:].decode(errors="replace"), 400)
        self._said = violation or self._said
        os.close(self._log)
        if self.background:
            self.background = 0
            self._on_count()
