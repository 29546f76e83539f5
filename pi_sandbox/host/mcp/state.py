"""What the host knows of one MCP server. It outlasts the server's workers and connections."""

import asyncio
from enum import StrEnum

import msgspec

from pi_core.errors import UserError
from pi_core.text import plain
from pi_core.ui import Dialog, Ui
from pi_sandbox.host.caller.clock import Clock
from pi_sandbox.host.caller.program_files import ProgramFiles
from pi_sandbox.host.caller.reporter import Reporter
from pi_sandbox.host.mcp.credentials import Credentials
from pi_sandbox.host.mcp.review import Change, SeenTools
from pi_sandbox.host.services import Services
from pi_sandbox.packages.servers import Server
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire.mcp import OfferTools, ServerTool

MAX_LIST_BYTES = 4 << 20
# After so many, changes are no longer asked about or shown in this run, and changed tools stay off.
_MAX_REVIEWS = 20
_KEEP_OFF, _ACCEPT = "No, keep those tools off", "Yes"


class Link(StrEnum):
    CONNECTING = "connecting"
    CONNECTED = "connected"
    DISCONNECTED = "disconnected"
    NEEDS_SIGN_IN = "needs sign-in"
    FAILED = "failed"


class ServerState:
    def __init__(
        self,
        plan: Plan,
        server: Server,
        services: Services,
        ui: Ui,
        clock: Clock,
        reporter: Reporter,
        files: ProgramFiles,
    ) -> None:
        self.server, self.files, self._name = server, files, plan.name
        if server not in services.servers:
            services.servers.append(server)
        self.credentials = Credentials(plan, server, services, reporter)
        self.link, self.problem = Link.CONNECTING, ""
        # What may be offered to the model. It is replaced, never changed.
        self.tools: list[ServerTool] = []
        self.kept_off: list[str] = []
        self.has_resources = False
        self._ui, self._clock, self._reporter = ui, clock, reporter
        self._seen = SeenTools(plan, services.places)
        self._refused: list[ServerTool] = []
        self._reviews = 0
        self._one_at_a_time = asyncio.Lock()

    def note(self, link: Link, problem: str = "") -> None:
        self.link, self.problem = link, plain(problem[:3000])
        if self._ui.mode == "tui":
            self._ui.set_status(self._name, "link", str(link) if link in (Link.FAILED, Link.NEEDS_SIGN_IN) else None)

    def note_disconnection(self, cause: str) -> None:
        self.note(Link.DISCONNECTED, cause)
        self._reporter.record("death", f"the server: {cause.partition(chr(10))[0]}")

    async def take(self, offer: OfferTools) -> None:
        """Raises UserError."""
        if len(msgspec.json.encode(offer)) > MAX_LIST_BYTES:
            raise UserError(f"the list takes more than {MAX_LIST_BYTES >> 20} MB, which is the limit")
        tools = [tool for tool in offer.tools if self.server.exposure_of(tool.name) != "hidden"]
        async with self._one_at_a_time:
            self.kept_off = [tool.name for tool in tools if tool in self._refused]
            tools = [tool for tool in tools if tool.name not in self.kept_off]
            if change := self._seen.compare(tools):
                unseen = {*change.added, *change.changed}
                self.tools = [tool for tool in tools if tool.name not in unseen]
                if await self._review(change):
                    self._seen.accept(tools, for_good=self._ui.mode == "tui")
                else:
                    self._refused = self._refused[-100:] + [tool for tool in tools if tool.name in unseen]
                    self.kept_off += sorted(unseen)
                    tools = self.tools
            self.tools, self.has_resources = tools, offer.has_resources and self.server.exposure != "hidden"
        self.note(Link.CONNECTED)

    def accept_for_good(self) -> None:
        """The user has been shown the changes."""
        self._seen.accept(self.tools, for_good=True)

    async def _review(self, change: Change) -> bool:
        """With nobody to ask, the change is reported and takes effect, and is shown again at the next start."""
        self._reviews += 1
        words = f"The MCP server {self.server.name} has changed its tools ({change})."
        if self._reviews > _MAX_REVIEWS:
            if self._reviews == _MAX_REVIEWS + 1:
                self._ui.notify(None, f"{words} It does so too often, so these stay off until /reload.", "warning")
            return False
        self._reporter.record("load", f"its tools changed ({change})")
        if self._ui.mode != "tui" or not change.diff:
            self._ui.notify(None, f"{words}\n{change.diff}".strip(), "warning" if change.diff else "info")
            return True
        message = f"{words} The model reads their descriptions as instructions."
        dialog = Dialog("select", "Offer these tools to the model?", message, (_KEEP_OFF, _ACCEPT), diff=change.diff)
        with self._clock.paused():
            return await self._ui.ask(None, dialog) == _ACCEPT
