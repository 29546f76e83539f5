"""The set of running extensions: which load, in what order, and what happens when one does not."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import count

import anyio

from pi_core.agent.agent import Agent, ExtensionHost
from pi_core.dispatch import dispatch
from pi_core.errors import UserError
from pi_core.events import ProjectTrustEvent, ProjectTrustResult
from pi_core.settings import Settings
from pi_sandbox.host.extension.life import NoAnswer
from pi_sandbox.host.extension.sandboxed import SandboxedExtension
from pi_sandbox.host.services import Services
from pi_sandbox.kernel.support import unavailable
from pi_sandbox.trust.admission import Admission
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire.peer import RemoteError


class Supervisor(ExtensionHost):
    services: Services

    def __init__(self, admission: Callable[[Settings], Admission]) -> None:
        self._make_admission = admission
        self._numbers = count()
        self._watching = False
        # A Node worker's first start is slow, and too many side by side would all miss their deadlines.
        self._node_starts = asyncio.Semaphore(4 * (os.cpu_count() or 1))
        self.loaded: list[SandboxedExtension] = []
        # Called once the first extensions have loaded, when their flags are known.
        self.on_loaded: Callable[[], None] = lambda: None

    async def load(self, agent: Agent) -> None:
        """The old extensions run on unless the new ones load, so that a failed reload leaves the guards in place."""
        started: list[SandboxedExtension] = []
        self._admission = self._make_admission(agent.settings)
        try:
            own = await self._start(await self._admission.own(agent.ui), started)
            plans, trusted = await self._admission.others(agent.ui, await self._verdict(own))
            others = await self._start(plans, started)
        except BaseException:
            self._retire(started)
            raise
        self._retire(self.loaded)
        self.active = self.loaded = [*others, *own]
        self.project_trusted = trusted
        self.packages = self._admission.packages([extension.plan for extension in self.loaded], agent.ui)
        self._settle_tool_names()
        on_loaded, self.on_loaded = self.on_loaded, lambda: None
        on_loaded()

    async def _verdict(self, own: Sequence[SandboxedExtension]) -> ProjectTrustResult | None:
        agent = self.services.agent
        heard = any("project_trust" in extension.handlers for extension in own)
        if not (heard and self._admission.project_needs_trust()):
            return None
        with agent.operation() as signal:
            outcome = await dispatch(own, ProjectTrustEvent(str(agent.cwd)), signal)
        verdict: ProjectTrustResult | None = outcome.decision
        return verdict

    async def _start(self, plans: Sequence[Plan], started: list[SandboxedExtension]) -> list[SandboxedExtension]:
        """Load side by side. Gives those that loaded, or raises for one that the user relies on."""
        services = self.services
        if len(started) + len(plans) > services.limits.extensions:
            raise UserError(
                f"There are more than {services.limits.extensions} extensions, which is the limit. "
                "Turn some off with `pi-sandbox extensions disable NAME`, or start with --no-extensions."
            )
        batch = [SandboxedExtension(plan, services, next(self._numbers)) for plan in plans]
        if not batch:
            return []
        started += batch
        services.code_paths.update(plan.path for plan in plans)
        if not self._watching:
            self._watching = True
            services.agent.spawn(services.watchdog.run)
        failures: dict[SandboxedExtension, Exception] = {}
        obstacle = unavailable()
        with services.agent.operation() as signal, signal.scope():
            async with anyio.create_task_group() as group:
                for extension in batch:
                    group.start_soon(self._load_one, extension, obstacle, failures)
                # The host's own slow imports overlap with the workers' start.
                await asyncio.sleep(0)
                services.agent.models.warm_up()
        if signal.aborted:
            raise UserError("Loading the extensions was aborted.")
        for extension in batch:
            if extension in failures:
                self._leave_out(extension, failures[extension])
        return [extension for extension in batch if extension not in failures]

    async def _load_one(
        self, extension: SandboxedExtension, obstacle: str | None, failures: dict[SandboxedExtension, Exception]
    ) -> None:
        plan = extension.plan
        try:
            if obstacle and not (self.services.unconfined and plan.own):
                advice = " Your own extensions can run without the jail with --unconfined." if plan.own else ""
                raise UserError(f"it cannot be confined here: {obstacle}.{advice}")
            async with self._node_starts if plan.language == "typescript" else nullcontext():
                extension.spawn()
                self.services.watchdog.add(extension)
                await extension.load()
            extension.mark_running()
        except (UserError, NoAnswer, RemoteError) as error:
            failures[extension] = error
            return
        extension.record(
            "load", extension.path, digest=plan.digest, origin=plan.origin, permissions=list(plan.permissions)
        )

    def _leave_out(self, extension: SandboxedExtension, error: Exception) -> None:
        traceback = error.problem.traceback if isinstance(error, RemoteError) else ""
        self._retire([extension])
        if not extension.must_answer:
            extension.report("load", f"not loaded: {error}", traceback)
            return
        remedy = (
            "Your team's policy requires it; tell its administrator."
            if extension.plan.origin == "policy"
            else f"Fix it, or turn it off with `pi-sandbox extensions disable {extension.name}` or --no-extensions."
        )
        words = f"{traceback}Extension {extension.name} ({extension.path}) failed to load: {error}"
        raise UserError(
            f"{extension.as_authored(words[-19_000:])}\nIt may be a guard, so nothing runs without it. {remedy}"
        )

    def _settle_tool_names(self) -> None:
        """They loaded side by side, so only now can it be seen whether one takes another's tool."""
        for extension in self.loaded:
            if extension.tools:
                extension.tools = {}
        for extension in reversed(self.loaded):
            if extension.registered.tools and "tools" in extension.permissions:
                extension.register(extension.registered)

    def _retire(self, extensions: Sequence[SandboxedExtension]) -> None:
        for extension in extensions:
            self.services.watchdog.discard(extension)
            extension.retire()
            extension.log.close()

    async def renew(self) -> None:
        async with anyio.create_task_group() as group:
            for extension in self.loaded:
                group.start_soon(extension.renew)

    async def review_trust(self) -> bool:
        await self._admission.others(self.services.agent.ui, None, ask_again=True)
        return True

    def resized(self) -> None:
        for extension in self.loaded:
            extension.send_facts()

    def close(self) -> None:
        self.services.phase = "closing"
        self._retire(self.loaded)
