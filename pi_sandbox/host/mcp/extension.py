"""An MCP server as the agent sees it: an extension whose tools are the server's."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import anyio

from pi_core.errors import UserError
from pi_core.events import Event, SessionShutdownEvent
from pi_core.extension import ExtensionError
from pi_core.messages import TextContent, text_of
from pi_core.tool import Progress, Tool, ToolError, ToolResult, text_result
from pi_core.ui import Ui
from pi_sandbox.host.caller.caller import Caller, RunningCall
from pi_sandbox.host.caller.roster import Roster
from pi_sandbox.host.extension.runner import AgentLink
from pi_sandbox.host.extension.sandboxed import SandboxedExtension
from pi_sandbox.host.mcp.shared import Member, Servers
from pi_sandbox.host.mcp.state import Link
from pi_sandbox.host.mcp.tools import ServerCall, fitted
from pi_sandbox.host.services import Services
from pi_sandbox.wire.calls import RunTool
from pi_sandbox.wire.mcp import FAILED, request_tool

# How long after the start a prompt still waits for a server. Only in the terminal will there surely be another turn.
WAIT_SECONDS, WAIT_SECONDS_IN_TERMINAL = 30, 10
# A short timeout for calls need not be enough for a program to start.
_LEAST_CONNECT_SECONDS = 5
_NOW_ALLOWED = "[A file was refused during this call. The user has now allowed it, so you can try again.]"
# To a program that searches for a module, a closed folder looks empty.
_MISSING = re.compile("denied|no module|cannot find|not found", re.IGNORECASE)
_DISCONNECT_SECONDS = 1.5
_AT_END: Mapping[str, Sequence[int]] = {"session_shutdown": (0,)}
_WHILE_WAITING = {**_AT_END, "before_agent_start": (0,)}
_numbers = count()


class ServerExtension(SandboxedExtension):
    def __init__(
        self, servers: Servers, caller: Caller, services: Services, roster: Roster, ui: Ui, agent: AgentLink
    ) -> None:
        super().__init__(caller, services, roster, ui, agent)
        assert caller.server
        self.mcp, self._servers, self._ui = caller.server, servers, ui
        self._specs: object = None
        self._tools: Mapping[str, Tool] = {}
        self._waited = asyncio.Event()
        self.settled = asyncio.Event()
        self._tried_login: object = None
        self._gave_up = False
        # Set by a command that reports each server's state itself.
        self.is_quiet = False
        servers.add(self.mcp.server.name, Member(self.mcp, self.request))

    @property
    def tools(self) -> Mapping[str, Tool]:
        if self.state == "disabled":
            return {}
        if (specs := self._servers.specs_of(self.mcp.server.name)) is not self._specs:
            own = {name: ServerCall(spec, tool, self.request) for name, (spec, tool) in specs.items()}
            self._specs, self._tools = specs, {**own, **self._servers.shared}
        return self._tools

    @property
    def handlers(self) -> Mapping[str, Sequence[int]]:
        """The host answers these itself. No event reaches the worker."""
        waits = not self._waited.is_set() or self.mcp.link is Link.NEEDS_SIGN_IN
        return _WHILE_WAITING if waits else _AT_END

    async def handle(self, handler: int, event: Event) -> None:
        if isinstance(event, SessionShutdownEvent):
            return await self.disconnect() if event.reason in ("quit", "reload") else None
        await self._waited.wait()
        if self.mcp.link is Link.NEEDS_SIGN_IN and self._login() != self._tried_login:
            await self.connect()  # The user has signed in from a shell.

    async def renew(self) -> None:
        """The connection outlasts the session."""
        self._servers.forget_found()

    async def restart(self) -> None:
        await super().restart()
        await self.connect_or_report()

    async def start(self) -> None:
        async def limit_wait() -> None:
            with self.caller.clock.move_on_after(WAIT_SECONDS_IN_TERMINAL if self._ui.mode == "tui" else WAIT_SECONDS):
                await self.settled.wait()
            if not self.settled.is_set():
                self._ui.notify(None, f"The MCP server {self.mcp.server.name} is slow to start. Its tools come later.")
            self._waited.set()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(limit_wait)
            await self.connect_or_report()
            self.settled.set()

    async def connect_or_report(self) -> None:
        # Some servers end at once if they cannot read their settings or write their log.
        while not await self.connect() and await self.mcp.files.ask_about_refusals(self.mcp.problem):
            pass
        if self.mcp.link is not Link.CONNECTED and self.state != "disabled" and not self.is_quiet:
            self._ui.notify(None, self._failure(self.mcp.problem, "did not connect"), "warning")

    async def connect(self, method: str = "connect") -> bool:
        """False when it failed, with the cause in `mcp.problem`."""
        self.mcp.note(Link.CONNECTING)
        self._gave_up = False
        self.mcp.credentials.challenge, self._tried_login = None, self._login()
        seconds = max(self.mcp.server.timeout, _LEAST_CONNECT_SECONDS)
        try:
            await self._ask(f"mcp-{next(_numbers)}", method, {}, lambda _: None, seconds)
        except ToolError as error:
            if self.state == "disabled":
                return False
            problem = str(error)
            if self.mcp.files.is_confined and _MISSING.search(problem):
                problem += f"\nIt runs in a jail. If it lacks a file or folder: pi-sandbox grant {self.name} read:PATH"
            self.mcp.note(Link.FAILED if self.mcp.credentials.challenge is None else Link.NEEDS_SIGN_IN, problem)
        else:
            self.mcp.note(Link.CONNECTED)
        return self.mcp.link is Link.CONNECTED

    async def disconnect(self) -> None:
        """Gives a program time to save its work, and ends an HTTP session."""
        if self.mcp.link is Link.CONNECTED and self.runner.is_ready:
            with suppress(ToolError):
                await self._ask(f"mcp-{next(_numbers)}", "disconnect", {}, lambda _: None, _DISCONNECT_SECONDS)
        self.mcp.note(Link.DISCONNECTED)

    async def request(self, call_id: str, method: str, params: dict[str, Any], progress: Progress) -> ToolResult:
        """Raises ToolError."""
        # Apart from the call, so that replacing a dead or stuck server takes none of the call's time.
        if (self._gave_up or self.mcp.link is not Link.CONNECTED) and not await self.connect():
            raise ToolError(self._failure(self.mcp.problem, "did not connect"))
        try:
            result = fitted(await self._ask(call_id, method, params, progress, self.mcp.server.timeout))
        except ToolError as error:
            result = text_result(self._failure(str(error), "failed"), is_error=True)
        said = text_of(result.content) if result.is_error else ""
        if await self.mcp.files.ask_about_refusals(said, params.get("arguments", {}).values()):
            await self.disconnect()
            result.content.append(TextContent(_NOW_ALLOWED))
        return result

    async def _ask(
        self, call_id: str, method: str, params: dict[str, Any], progress: Progress, seconds: float
    ) -> ToolResult:
        """The time is kept here, since it stands still while the user answers a question. Progress starts it anew."""
        call, caller = RunTool(request_tool(self.name), call_id, {"method": method, "params": params}), self.caller
        with caller.clock.move_on_after(seconds) as countdown:

            def report(partial: ToolResult) -> None:
                countdown.extend()
                progress(partial)

            caller.tool_calls[call_id] = RunningCall(call, report)
            try:
                result: ToolResult = await self._channel.call(method, lambda: call, ToolResult, self._tool_seconds)
            except asyncio.CancelledError:
                self._gave_up = True
                raise
            except ExtensionError as error:
                raise ToolError(str(error)) from None
            finally:
                caller.tool_calls.pop(call_id, None)
            if result.is_error and result.details == FAILED:
                raise ToolError(text_of(result.content))
            return result
        caller.reporter.record("timeout", f"the server gave no answer to {method} in {seconds:g} s")
        raise ToolError(f'it gave no answer in {seconds:g} s. "timeout" in mcp.json allows longer')

    def _failure(self, cause: str, what: str) -> str:
        return f"The MCP server {self.mcp.server.name} {what}: {cause}"

    def _login(self) -> object:
        try:
            return self.mcp.credentials.tokens.login() if self.mcp.server.uses_oauth else None
        except UserError:
            return None  # Connecting says what is wrong.
