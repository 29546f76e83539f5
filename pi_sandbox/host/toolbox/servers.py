"""The tool server for the next call: started when needed, and replaced when it has died or its jail is out of date."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from pi_core.tool import ToolError
from pi_sandbox.host.gates import GateOwner, Gates
from pi_sandbox.host.toolbox.server import NoNamespaces, ToolServer
from pi_sandbox.wire.jobs import Job
from pi_sandbox.wire.tools import Pause, Setup


class Servers:
    def __init__(self, gates: Gates, owner: GateOwner, setup: Setup, job: Callable[[bool], Job]) -> None:
        """`job` is told whether namespaces may work, and gives the same object for as long as nothing has changed."""
        self._gates, self._owner, self._setup, self._job = gates, owner, setup, job
        self._starting = anyio.Lock(fast_acquire=True)
        self._namespaces = True
        # The last one takes the calls. The others still have background commands.
        self.all: list[ToolServer] = []

    async def current(self) -> ToolServer:
        async with self._starting:
            try:
                try:
                    return await self._current()
                except NoNamespaces:
                    self._namespaces = False
                    return await self._current()
            except (ToolError, OSError, UnicodeError) as error:
                raise ToolError(f"The tools could not start: {error}. Run `pi-sandbox doctor`.") from None

    async def _current(self) -> ToolServer:
        job = self._job(self._namespaces)
        if self.all and self.all[-1].job is job and not self.all[-1].is_closed:
            return self.all[-1]
        server = ToolServer(self._gates, self._owner, job)
        try:
            await server.set_up(self._setup)
        except BaseException:
            await server.end()
            raise
        for old in self.all:
            old.retire()
        self.all = [*(old for old in self.all if not old.is_closed), server]
        return server

    @contextmanager
    def timeouts_paused(self) -> Iterator[None]:
        servers = list(self.all)
        for server in servers:
            server.tell(Pause(True))
        try:
            yield
        finally:
            for server in servers:
                server.tell(Pause(False))

    async def aclose(self) -> None:
        while self.all:
            await self.all.pop().end()
