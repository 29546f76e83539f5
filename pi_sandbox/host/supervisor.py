"""The set of running extensions: which load, in what order, and what happens when one does not."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, cast

import anyio

from pi_core.agent.agent import Agent, ExtensionHost
from pi_core.agent.work import Work
from pi_core.dispatch import dispatch
from pi_core.errors import UserError
from pi_core.events import ProjectTrustEvent, ProjectTrustResult
from pi_core.extension import FlagSpec
from pi_core.settings import Settings
from pi_core.ui import Ui
from pi_sandbox.host.caller.roster import Roster
from pi_sandbox.host.extension.errors import NoAnswer
from pi_sandbox.host.providers import ExtensionProviders
from pi_sandbox.host.services import Services
from pi_sandbox.kernel.support import unavailable
from pi_sandbox.trust.admission import Admission
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire.peer import RemoteError

if TYPE_CHECKING:
    from pi_sandbox.host.extension.sandboxed import Maker, SandboxedExtension

# Given the flags that the first extensions have registered, in load order, it gives their values. May raise UserError.
FlagReader = Callable[[Sequence[FlagSpec]], Mapping[str, bool | str]]


class Supervisor(ExtensionHost):
    def __init__(
        self,
        services: Services,
        admission: Callable[[Settings], Admission],
        builtin_tools: Collection[str],
        providers: ExtensionProviders,
        read_flags: FlagReader | None,
    ) -> None:
        self._services, self._make_admission, self._read_flags = services, admission, read_flags
        self._roster = Roster(builtin_tools)
        self._providers = providers
        # A Node worker's first start is slow, and too many side by side would all miss their deadlines.
        self._node_starts = asyncio.Semaphore(4 * (os.cpu_count() or 1))
        # Those that are loading, too.
        self._started: list[SandboxedExtension] = []
        # What the person has answered in this run, for each extension's code.
        self._answers: dict[tuple[str, str], dict[str, bool]] = {}
        self._review: Callable[[], Awaitable[object]] | None = None
        self.loaded: list[SandboxedExtension] = []

    async def load(self, agent: Agent) -> None:
        """The old extensions run on unless the new ones load, so that a failed reload leaves the guards in place."""
        admission, earlier = self._make_admission(agent.settings), list(self._started)
        self._review = partial(admission.others, agent.ui, None, ask_again=True)
        try:
            own = await self._start(agent, await admission.own(agent.ui), 0)
            plans, trusted = await admission.others(agent.ui, await _verdict(agent, admission, own))
            others = await self._start(agent, plans, len(own))
            servers = await self._start_servers(agent, admission, trusted, [*others, *own])
        except BaseException:
            self._retire([extension for extension in self._started if extension not in earlier], agent.work)
            raise
        self.active = self.loaded = [*others, *servers, *own]
        self._roster.active = [extension.caller for extension in self.loaded]
        self._retire(earlier, agent.work)
        self._providers.update(self.loaded)
        self._providers.finish_choosing()
        self.project_trusted = trusted
        self.packages = admission.packages([extension.plan for extension in self.loaded], agent.ui)
        await self._settle_tool_names()
        if read_flags := self._read_flags:
            self._read_flags = None
            flags = [flag for caller in self._roster.active for flag in caller.registrations.flags.values()]
            self._roster.flags = read_flags(flags)

    async def _start_servers(
        self, agent: Agent, admission: Admission, trusted: bool, loaded: list[SandboxedExtension]
    ) -> list[SandboxedExtension]:
        """Their workers load now, and connect in the background. An extension with a /mcp of its own replaces them."""
        agent.commands.pop("mcp", None)
        if any("mcp" in extension.commands for extension in loaded):
            return []
        agent.commands.add(
            "mcp",
            "MCP servers: status, login, logout, reconnect",
            partial(self._run_mcp, agent.ui),
            destructive="logout",
        )
        if not (plans := await admission.servers(agent.ui, trusted)):
            return []
        from pi_sandbox.host.mcp.extension import ServerExtension
        from pi_sandbox.host.mcp.shared import Servers

        servers = await self._start(agent, plans, len(loaded), partial(ServerExtension, Servers()))
        for server in servers:
            agent.work.spawn(cast(ServerExtension, server).start)
        return servers

    async def _run_mcp(self, ui: Ui, arguments: str) -> None:
        from pi_sandbox.host.mcp.command import run_command

        await run_command(arguments, self.loaded, self._services.places, ui)

    def prepare(self, agent: Agent, plan: Plan, make: Maker | None = None) -> SandboxedExtension:
        """An extension whose worker is yet to start. It ends with this supervisor at the latest."""
        # Imported here, so that a run with no extension does not pay for it.
        from pi_sandbox.host.extension.sandboxed import connect

        services, roster = self._services, self._roster
        services.code_paths.add(plan.path)
        services.watchdog.start(agent.work.spawn)
        answers = self._answers.setdefault((f"{plan.path}\0{plan.name}", plan.pin), {})
        extension = connect(plan, answers, agent, services, roster, make)
        extension.caller.registrations.subscribe(lambda: self._providers.update(self.loaded))
        self._started.append(extension)
        return extension

    async def _start(
        self, agent: Agent, plans: Sequence[Plan], already: int, make: Maker | None = None
    ) -> list[SandboxedExtension]:
        """Load side by side. Gives those that loaded, or raises for one that the user relies on."""
        if already + len(plans) > (most := self._services.limits.extensions):
            raise UserError(
                f"There are more than {most} extensions, which is the limit. "
                "Turn some off with `pi-sandbox extensions disable NAME`, or start with --no-extensions."
            )
        batch = [self.prepare(agent, plan, make) for plan in plans]
        if not batch:
            return []
        failures: dict[SandboxedExtension, Exception] = {}
        obstacle = unavailable()
        with agent.operation() as signal, signal.scope():
            async with anyio.create_task_group() as group:
                for extension in batch:
                    group.start_soon(self._load_one, extension, obstacle, failures)
                # The host's own slow imports overlap with the workers' start.
                await asyncio.sleep(0)
                agent.models.warm_up()
        if signal.aborted:
            raise UserError("Loading the extensions was aborted.")
        for extension in batch:
            if extension in failures:
                self._retire([extension], agent.work)
                _leave_out(extension, failures[extension])
        return [extension for extension in batch if extension not in failures]

    async def _load_one(
        self, extension: SandboxedExtension, obstacle: str | None, failures: dict[SandboxedExtension, Exception]
    ) -> None:
        plan, caller = extension.plan, extension.caller
        try:
            if obstacle and not (self._services.unconfined and plan.own):
                advice = " Your own extensions can run without the jail with --unconfined." if plan.own else ""
                raise UserError(f"it cannot be confined here: {obstacle}.{advice}")
            async with self._node_starts if plan.language == "typescript" else nullcontext():
                await extension.runner.load()
            await extension.runner.activate()
        except (UserError, NoAnswer, RemoteError) as error:
            failures[extension] = error
            return
        permissions = list(caller.grants.held)
        caller.reporter.record("load", extension.path, digest=plan.digest, origin=plan.origin, permissions=permissions)

    async def _settle_tool_names(self) -> None:
        """They loaded side by side, so only now can it be seen whether one takes another's tool."""
        callers = [caller for caller in reversed(self._roster.active) if caller.registrations.tools]
        for caller in callers:
            caller.registrations.release_tool_names()
        for caller in callers:
            await caller.registrations.ask_for_needs()
            caller.registrations.adopt()

    def _retire(self, extensions: Sequence[SandboxedExtension], work: Work | None) -> None:
        """Without `work`, their temp folders are left for the end of the run."""
        for extension in extensions:
            extension.runner.stop()
            extension.caller.log.close()
            if work:
                extension.setup.discard_temp_dir(work)
        self._started = [extension for extension in self._started if extension not in extensions]

    async def renew(self) -> None:
        async with anyio.create_task_group() as group:
            for extension in self.loaded:
                group.start_soon(extension.renew)

    async def review_trust(self) -> bool:
        if self._review:
            await self._review()
        return True

    def resized(self) -> None:
        for extension in self.loaded:
            extension.runner.send_facts()

    def close(self) -> None:
        self._providers.freeze()
        self._retire(self._started, None)


async def _verdict(agent: Agent, admission: Admission, own: Sequence[SandboxedExtension]) -> ProjectTrustResult | None:
    heard = any("project_trust" in extension.handlers for extension in own)
    if not (heard and admission.project_needs_trust()):
        return None
    with agent.operation() as signal:
        outcome = await dispatch(own, ProjectTrustEvent(str(agent.cwd)), signal)
    verdict: ProjectTrustResult | None = outcome.decision
    return verdict


def _leave_out(extension: SandboxedExtension, error: Exception) -> None:
    reporter = extension.caller.reporter
    traceback = error.problem.traceback if isinstance(error, RemoteError) else ""
    if not extension.must_answer:
        reporter.report("load", f"not loaded: {error}", traceback)
        return
    remedy = (
        "Your team's policy requires it; tell its administrator."
        if extension.plan.origin == "policy"
        else f"Fix it, or turn it off with `pi-sandbox extensions disable {extension.name}` or --no-extensions."
    )
    words = f"{traceback}Extension {extension.name} ({extension.path}) failed to load: {error}"
    raise UserError(f"{reporter.as_authored(words[-19_000:])}\nIt may be a guard, so nothing runs without it. {remedy}")
