"""What one extension's workers start with: their folders, their jail and the call that loads the code."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import anyio
from msgspec.structs import replace

from pi_core.agent.work import Work
from pi_core.ui import Ui
from pi_sandbox.access.worker_jail import ExtensionJail, worker_job
from pi_sandbox.host.caller.grants import Grants
from pi_sandbox.host.services import Services
from pi_sandbox.removal import remove_tree
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire.calls import Load
from pi_sandbox.wire.jobs import Job

_numbers = count()


class WorkerSetup:
    def __init__(self, plan: Plan, grants: Grants, services: Services, ui: Ui) -> None:
        self._plan, self._grants, self._services, self._ui = plan, grants, services, ui
        self.temp_dir = services.scratch / str(next(_numbers))
        # All that it may write without a grant.
        self.folders: Sequence[Path] = (plan.data_dir, self.temp_dir)
        if plan.language == "typescript":
            from pi_sandbox.packages.node import cache_folder

            self.folders = (*self.folders, cache_folder(plan.digest, plan.data_dir, services.places))

    def jail(self) -> ExtensionJail:
        services = self._services
        return ExtensionJail(
            replace(self._plan, permissions=self._grants.held),
            services.places,
            services.limits,
            self.temp_dir,
            services.environ,
            services.unconfined,
            services.credential_variables,
            services.protected_code,
        )

    def job(self) -> Job:
        """Raises UserError or OSError."""
        node: Sequence[str] | None = None
        extra_read: Sequence[Path] = ()
        if self._plan.language == "typescript":
            from pi_sandbox.packages.node import node_command

            node, extra_read = node_command(self._plan.name, self.folders[2], self._services.places)
        for folder in self.folders:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        return worker_job(self.jail(), node, extra_read, extra_write=self.folders[2:])

    def load_call(self) -> Load:
        plan, places, held = self._plan, self._services.places, self._grants.held
        writable = [*map(str, self.folders), *map(self._resolve, held.values("write"))]
        readable = [str(plan.code), *map(self._resolve, held.values("read"))]
        settings = None
        if plan.asks:
            from pi_sandbox.access.secrets import provider_keys
            from pi_sandbox.host.public_settings import public_settings

            keys = provider_keys(self._services.environ, self._services.credential_variables)
            granted, declined = held.values("setting"), self._grants.declined_settings
            settings = public_settings(places.agent_dir / "settings.json", granted, keys, declined)
        return Load(
            name=plan.name,
            entry=str(plan.entry),
            entries=list(map(str, plan.entries)),
            cwd=str(places.project),
            data_dir=str(plan.data_dir),
            mode=self._ui.mode,
            has_ui=self._ui.has_ui,
            libraries=str(plan.libraries) if plan.libraries else None,
            asks=plan.asks,
            confined=not (self._services.unconfined and plan.own),
            home=str(plan.home),
            user_home=str(places.home),
            agent_dir=str(places.agent_dir),
            open=[str(places.project), *readable, *writable],
            writable=writable,
            settings=settings,
        )

    def discard_temp_dir(self, work: Work) -> None:
        """Or each reload would leave one behind until the end of the run, which removes them all."""
        with suppress(OSError):
            self.temp_dir.rmdir()
        with suppress(OSError):
            # Renamed first, since a restart makes it anew.
            old = self.temp_dir.rename(f"{self.temp_dir}-{next(_numbers)}")
            work.spawn(anyio.to_thread.run_sync, remove_tree, old)

    def _resolve(self, granted: str) -> str:
        return os.path.realpath(self._services.places.named(granted))
