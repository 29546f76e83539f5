"""Puts together the job of the confined tool server, anew whenever what it rests on may have changed."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from pi_core.tool import ToolError
from pi_sandbox.access.protected import Protected
from pi_sandbox.access.tool_jail import Mode, ToolJail
from pi_sandbox.host.toolbox.environment import Scratch, hide_api_key_argument, jail_environment
from pi_sandbox.host.toolbox.exceptions import Exceptions, allowances_file
from pi_sandbox.kernel import support
from pi_sandbox.kernel.paths import within
from pi_sandbox.places import Places
from pi_sandbox.wire.jobs import Job, encoded

# By whether there are namespaces.
WITHOUT_GATE = {
    True: "Tools can change the work tree but not git's data, have no network, and nothing can be undone.",
    False: "There are no user namespaces either, so tools can only read.",
}


class Confinement:
    def __init__(
        self,
        places: Places,
        environ: Mapping[str, str],
        credential_variables: Collection[str],
        exceptions: Exceptions,
        *,
        read_only: bool,
        loaded: Callable[[], list[str]],
        warn: Callable[[str], None],
    ) -> None:
        self._places, self._environ, self._credential_variables = places, environ, credential_variables
        self._exceptions, self._read_only, self._loaded, self._warn = exceptions, read_only, loaded, warn
        self._scratch = Scratch(places)
        # Beside a credential store, only the entries that were there at the start can be read.
        holds_stores = within(places.home, places.project) or within(places.agent_dir, places.project)
        self._watched = [str(path) for path in (allowances_file(places), places.home, *[places.project] * holds_stores)]
        self._basis: object = None
        self._job: Job | None = None
        self.writable: list[str] = []

    def job(self, run: object, namespaces: bool) -> Job:
        """Raises ToolError. A plan holds for one run, unless the user saves an allowance or adds to the home folder."""
        basis = [run, namespaces, *map(_changed_at, self._watched)]
        if basis != self._basis or not self._job:
            job = self._plan(namespaces and support.wants_namespaces(self._environ))
            self._basis, self._job = basis, self._job if job == self._job else job
        assert self._job
        return self._job

    def close(self) -> None:
        self._scratch.remove()

    def _plan(self, namespaces: bool) -> Job:
        if reason := support.unavailable():
            raise ToolError(f"{reason}. To run them with no sandbox, start with --unconfined")
        hide_api_key_argument()
        places, environ = self._places, self._environ
        if no_gate := support.no_gate(environ):
            self._warn(f"There is no gate here ({no_gate}). {WITHOUT_GATE[namespaces]}")
        protected = Protected(places, environ, self._loaded())
        jail = ToolJail(
            places,
            protected,
            Mode(gate=not no_gate, namespaces=namespaces),
            read_only=self._read_only,
            temp=environ.get("TMPDIR") or "/tmp",
            extra_read=self._exceptions.saved("read"),
            extra_write=self._exceptions.saved("write"),
        )
        for notice in jail.notices:
            self._warn(notice)
        temp, cache = self._scratch.provide(jail.free_temp, environ)
        spec, gate = jail.specs([temp, cache])
        self.writable = list(dict.fromkeys([*jail.roots, temp]))
        variables = jail_environment(environ, self._credential_variables, places.home, cache, temp)
        cwd = os.fsencode(places.project)
        return Job(entry="toolserver", cwd=cwd, environ=encoded(variables), spec=spec, kept=True, gate=gate)


def _changed_at(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_mtime_ns
    return 0
