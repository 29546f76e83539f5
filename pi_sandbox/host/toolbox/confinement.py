"""Puts together the job of the confined tool server, anew whenever what it rests on may have changed."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from pi_core.tool import ToolError
from pi_sandbox.access.allowances import Allowance, why_never
from pi_sandbox.access.home_settings import HomeSettings
from pi_sandbox.access.protected import Protected
from pi_sandbox.access.tool_jail import Mode, ToolJail
from pi_sandbox.host.toolbox import environment
from pi_sandbox.host.toolbox.allowed import stamp
from pi_sandbox.host.toolbox.reach import Reach
from pi_sandbox.kernel import support
from pi_sandbox.kernel.paths import within
from pi_sandbox.places import Places
from pi_sandbox.wire.jobs import Job, encoded
from pi_sandbox.wire.tools import Home

# By whether there are namespaces.
WITHOUT_GATE = {
    True: "Tools can change the work tree but not git's data, have no network, and nothing can be undone.",
    False: "There are no user namespaces either, so tools can only read.",
}


class Plan(NamedTuple):
    job: Job
    home: Home
    reach: Reach


class Confinement:
    def __init__(
        self,
        places: Places,
        environ: Mapping[str, str],
        credential_variables: Collection[str],
        *,
        read_only: bool,
        loaded: Callable[[], list[str]],
        skills: Callable[[], list[str]],
        warn: Callable[[str], None],
    ) -> None:
        self._places, self._environ, self._credential_variables = places, environ, credential_variables
        self._read_only, self._loaded, self._skills, self._warn = read_only, loaded, skills, warn
        # What a session that may only read leaves there must not run in one that may write.
        self._scratch = environment.Scratch(places, "home-read-only" if read_only else "home")
        # Beside a credential store, only the entries that were there at the start can be read.
        holds_stores = within(places.home, places.project) or within(places.agent_dir, places.project)
        self._watched = [str(path) for path in (places.home, *[places.project] * holds_stores)]
        self._basis: object = None
        self._plan: Plan | None = None

    def plan(self, run: object, allowed: Sequence[Allowance], namespaces: bool) -> Plan:
        """Raises ToolError. A plan holds for one run, unless the allowances or the home folder's entries change."""
        built_in = [allowance for allowance in allowed if allowance.kind in ("read", "write", "env")]
        basis = [run, built_in, namespaces, *map(stamp, self._watched)]
        if basis != self._basis or not self._plan:
            self._basis, self._plan = (
                basis,
                self._make(built_in, namespaces and support.wants_namespaces(self._environ)),
            )
        return self._plan

    def close(self) -> None:
        self._scratch.remove()

    def _make(self, allowed: list[Allowance], namespaces: bool) -> Plan:
        if reason := support.unavailable():
            raise ToolError(f"{reason}. To run them with no sandbox, start with --unconfined")
        environment.hide_api_key_argument()
        places, environ = self._places, self._environ
        if no_gate := support.no_gate(environ):
            self._warn(f"There is no gate here ({no_gate}). {WITHOUT_GATE[namespaces]}")
        protected = Protected(places, environ, self._loaded())
        given = self._usable(allowed)
        jail = ToolJail(
            places,
            protected,
            Mode(gate=not no_gate, namespaces=namespaces),
            read_only=self._read_only,
            temp=environ.get("TMPDIR") or "/tmp",
            extra_read=given["read"],
            extra_write=given["write"],
        )
        for notice in jail.notices:
            self._warn(notice)
        temp, own_home = self._scratch.provide(jail.free_temp, environ)
        settings = HomeSettings(str(places.home), environ, protected.git, jail.untrusted())
        caches = settings.caches(str(places.project), *jail.roots)
        shared = [*(os.fsdecode(cache.source) for cache in caches), settings.place_of(environment.GRADLE_CACHE)]
        jail.open_in_closed_folders(environ, [*settings.named, *self._skills()], shared)
        spec, gate = jail.specs([temp, own_home])
        links = {os.fsencode(name): os.fsencode(places.home / name) for name in jail.open_in_home()}
        # A program that found a file both above the project and in its home would apply it twice.
        files = {
            os.fsencode(name): content
            for name, content in settings.files.items()
            if not any(within(name, os.fsdecode(link)) for link in links) and str(places.home / name) not in jail.above
        }
        kept, withheld = environment.without_credentials(environ, self._credential_variables, given["env"], places)
        variables = environment.for_own_home(kept, settings, own_home, temp) | environment.for_yarn(kept, places)
        cwd = os.fsencode(places.project)
        writable = [*jail.roots, *jail.free_temp, *jail.guarded_temp, temp, own_home]
        return Plan(
            Job(entry="toolserver", cwd=cwd, environ=encoded(variables), spec=spec, kept=True, gate=gate),
            Home(os.fsencode(own_home), links, files, caches),
            Reach(places, spec.rules, writable, list(protected.unreadable), own_home, withheld),
        )

    def _usable(self, allowed: list[Allowance]) -> dict[str, list[str]]:
        values: dict[str, list[str]] = {"read": [], "write": [], "env": []}
        for allowance in allowed:
            if reason := why_never(allowance, self._places):
                self._warn(f"{allowance} does not apply, because {reason}. Remove it with `pi-sandbox allow --remove`.")
            else:
                values[allowance.kind].append(allowance.value)
        return values
