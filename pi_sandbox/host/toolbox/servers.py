"""The tool server for the next call: started when needed, and replaced when it has died or its jail is out of date."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from pi_core.tool import ToolError
from pi_sandbox.host.gate_owner import GateOwner
from pi_sandbox.host.gates import Gates
from pi_sandbox.host.toolbox.server import NoNamespaces, ToolServer
from pi_sandbox.wire.jobs import Job
from pi_sandbox.wire.tools import Pause, Setup

Planner = Callable[[], tuple[Job, Setup]]


class Servers:
    def __init__(self, gates: Gates, owner: GateOwner, on_count: Callable[[], None]) -> None:
        self._gates, self._owner, self._on_count = gates, owner, on_count
        self._planned: tuple[Job, Setup] | None = None
        self._starting = anyio.Lock(fast_acquire=True)
        # Whether they may work here.
        self.namespaces = True
        # The last one takes the calls. The others still have background commands.
        self.all: list[ToolServer] = []

    async def current(self, plan: Planner) -> ToolServer:
        async with self._starting:
            try:
                try:
                    return await self._current(plan)
                except NoNamespaces:
                    self.namespaces = False
                    return await self._current(plan)
            except (ToolError, OSError, UnicodeError) as error:
                raise ToolError(f"The tools could not start: {error}. Run `pi-sandbox doctor`.") from None

    async def _current(self, plan: Planner) -> ToolServer:
        job, setup = planned = plan()
        if self.all and planned == self._planned and not self.all[-1].is_closed:
            self._planned = planned  # The same objects compare at once next time.
            return self.all[-1]
        server = ToolServer(self._gates, self._owner, job, self._on_count)
        try:
            await server.set_up(setup)
        except BaseException:
            await server.end()
            raise
        for old in self.all:
            old.retire()
        self.all = [*(old for old in self.all if not old.is_closed), server]
        self._planned = planned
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
