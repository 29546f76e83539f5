"""One tool server at a time, started when needed, replaced when it has died or no longer matches the disk."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

from pi_core.tool import Progress, ToolError, ToolResult
from pi_sandbox.access.workspace import Workspace
from pi_sandbox.gate.watch import Watch
from pi_sandbox.gate.will import Will, take_reports
from pi_sandbox.host.toolbox.nested import NewRepositories
from pi_sandbox.host.toolbox.server import NoNamespaces, ToolServer
from pi_sandbox.kernel.paths import within
from pi_sandbox.kernel.support import landlock_abi
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.places import Places
from pi_sandbox.wire.jobs import encoded
from pi_sandbox.wire.tools import WRITING_TOOLS, Setup, ToolJail, ToolSettings

_ATTEMPTS = 5
# While anything runs, protected paths are looked at this often, unless looking would take over 2% of the time.
PATROL_SECONDS = 0.5
# A plan, if tools are to be confined, and the variables that they get.
Planner = Callable[[], tuple[Workspace | None, Mapping[str, str]]]


def wants_namespaces(environ: Mapping[str, str]) -> bool:
    return environ.get("PI_SANDBOX_NO_NAMESPACES", "") in ("", "0")


class Jail:
    def __init__(
        self,
        zygote: Zygote,
        places: Places,
        plan: Planner,
        shell: tuple[str | None, str | None],
        on_undone: Callable[[list[str]], None],
        *,
        namespaces: bool,
    ) -> None:
        self.namespaces = namespaces
        self._zygote, self._places, self._plan, self._shell, self._on_undone = zygote, places, plan, shell, on_undone
        self._starting = anyio.Lock(fast_acquire=True)
        self._server: ToolServer | None = None
        self._is_ready = False
        self._watch: Watch | None = None
        self._will: Will | None = None
        self._nested = NewRepositories(str(places.project))
        self._next_patrol: asyncio.TimerHandle | None = None
        self._listed: dict[Path, int] = {}

    def start(self) -> ToolServer:
        """Asks for the server without waiting for it."""
        if self._server is None:
            workspace, environ = self._plan()
            self._listed = _change_times(self._partly_readable(workspace) if workspace else [])
            settings = ToolSettings(os.fsencode(self._places.project), self._settings(workspace) if workspace else None)
            setup = Setup(encoded(environ), *self._shell)
            # First, so that no server exists without it.
            if workspace:
                undone = self._places.project_state / "undone"
                self._tell(take_reports(undone))
                self._watch = Watch(workspace, undone, has_mounts=self.namespaces)
            self._server = ToolServer(self._zygote, settings, setup, on_idle=lambda: self._undo(tools_run=False))
            if self._watch and self._watch.workspace.protected:
                self._will = Will(self._watch)
                self._zygote.entrust(self._will.fd)
        return self._server

    async def run(
        self, tool: str, arguments: dict[str, Any], progress: Progress, variables: dict[str, str] | None = None
    ) -> ToolResult:
        writes = tool in WRITING_TOOLS
        server = await self.ready(writes)
        if writes and server.idle:
            self._nested.tools_begin()
            if self._will:
                self._will.update(tools_run=True)
            if self._watch and not self._next_patrol:
                self._next_patrol = server.loop.call_later(PATROL_SECONDS, self._patrol)
        try:
            return await server.run(tool, arguments, progress, variables or {})
        finally:
            if server.is_closed:
                await server.end()
            elif writes and not server.idle:
                self._undo()

    async def ready(self, to_write: bool = False) -> ToolServer:
        server = self._server
        if server and self._is_ready and not self._starting.locked() and self._fits(server, to_write):
            return server
        async with self._starting:
            for attempt in range(_ATTEMPTS):
                try:
                    server = await self._connect()
                except NoNamespaces:
                    self.namespaces = False
                else:
                    # A home folder that never stops changing must not keep the tools from starting.
                    if self._fits(server, to_write, relist=attempt == 0):
                        return server
                    # Searches that are under way may finish.
                    while not server.is_closed and not server.unused:
                        await anyio.sleep(0.005)
                await self.stop()
        raise ToolError("The tools could not start: protected files such as .git/config keep changing. Try again.")

    async def stop(self) -> None:
        if self._server:
            await self._server.end()
        if watch := self._watch:
            self._tell(self._nested.check(watch.workspace, watch.take_away, last=True))
            watch.close()
        if self._will:
            self._will.update(tools_run=False)
            os.close(self._will.fd)
        self._server = self._watch = self._will = None
        self._is_ready = False

    async def _connect(self) -> ToolServer:
        try:
            server = self.start()
            if not self._is_ready:
                await server.ready()
                if self._watch and self.namespaces:
                    self._watch.attach(server.child.pid or 0)
                self._is_ready = True
        except (ToolError, OSError, UnicodeError) as error:
            await self.stop()
            raise ToolError(f"The tools could not start: {error}. Run `pi-sandbox doctor`.") from None
        return server

    def _fits(self, server: ToolServer, to_write: bool, *, relist: bool = True) -> bool:
        if server.is_closed:
            return False
        if self._watch is None or not server.idle:
            return True
        # Nothing has run in the jail since the last look, so any change is the user's own.
        if to_write and (self._watch.outdated or not self._watch.unchanged()):
            return False
        return not (relist and server.unused and _change_times(self._listed) != self._listed)

    def _partly_readable(self, workspace: Workspace) -> list[Path]:
        """Beside a credential store, only the entries that were there at the start can be read."""
        places = self._places
        return [places.home, *[places.project] * any(within(store, places.project) for store in workspace.hidden)]

    def _settings(self, workspace: Workspace) -> ToolJail:
        lists = {name: getattr(workspace, name) for name in ("writable", "hidden", "readable", "protected")}
        lists["pinned"] = workspace.pinned()
        as_bytes = {name: [os.fsencode(path) for path in paths] for name, paths in lists.items()}
        return ToolJail(
            namespaces=self.namespaces,
            read_only=workspace.read_only,
            landlock_abi=landlock_abi(),
            host=os.getpid(),
            **as_bytes,
        )

    def _patrol(self) -> None:
        """A command could otherwise leave its change in place for as long as it cares to run."""
        self._next_patrol, server, began = None, self._server, time.monotonic()
        if server and not server.idle:
            self._undo()
            if server.is_closed:
                return
            rest = max(PATROL_SECONDS, (time.monotonic() - began) * 50)
            self._next_patrol = server.loop.call_later(rest, self._patrol)

    def _undo(self, *, tools_run: bool = True) -> None:
        if watch := self._watch:
            self._nested.tools_ran()
            self._tell(watch.undo() + self._nested.check(watch.workspace, watch.take_away))
        if self._will:
            self._will.update(tools_run=tools_run)

    def _tell(self, reports: list[str]) -> None:
        if reports:
            self._on_undone(reports)


def _change_times(folders: Iterable[Path]) -> dict[Path, int]:
    times = {}
    for folder in folders:
        with suppress(OSError):
            times[folder] = os.stat(folder).st_mtime_ns
    return times
