"""Requests of a worker that has met the edge of its jail: a file, variable or setting that it lacks.

A worker that lies here gains a question to the person, and no more.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pi_core.text import one_line
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.caller.need import Need, as_granted, write_grant
from pi_sandbox.kernel.paths import within, within_any
from pi_sandbox.places import Places
from pi_sandbox.wire import requests as r

# Libraries look in these by themselves, and carry on without.
_SYSTEM = """
    /proc /sys /dev /run /usr /lib /lib64 /bin /etc/ssl /etc/pki /etc/mime.types /etc/passwd /etc/group /etc/hosts
    /etc/resolv.conf /etc/timezone /etc/localtime /etc/os-release /etc/lsb-release /etc/debian_version
""".split()  # noqa: SIM905
_MAX_PATHS = 1000


class AccessRequests:
    def __init__(self, caller: Caller, places: Places, apply_file_grants: Callable[[], object]) -> None:
        self._caller, self._places, self._apply_file_grants = caller, places, apply_file_grants
        self._reported: set[str] = set()

    def get_env(self, request: r.GetEnv) -> str | None:
        return self._caller.variables.value(request.name)

    async def need_setting(self, request: r.NeedSetting) -> None:
        caller = self._caller
        need = Need(f"setting:{request.name}", f"reading all of the setting {one_line(request.name)}", lasting=True)
        caller.grants.note_unread(need)
        if not await caller.grants.allows(need) and self._is_news(need.permission):
            caller.refuse("settings", need.refusal())
        self._apply_file_grants()

    async def need_path(self, request: r.NeedPath) -> None:
        """After a yes the worker is replaced, since a jail cannot be widened, and so it gets no answer."""
        caller = self._caller
        if not (need := self._need(request)):
            return
        # A path that the model gave to one of its tools is no setting of its own.
        name = os.path.basename(request.path)
        is_own_read = not (request.write or any(name in str(one.call.arguments) for one in caller.tool_calls.values()))
        if is_own_read:
            caller.grants.note_unread(need)
        if await caller.grants.allows(need):
            if not (self._apply_file_grants() or request.write):
                self._grant_again(need, self._places.project / request.path)
        elif (is_own_read or caller.plan.asks) and self._is_news(need.permission):
            caller.grants.note_refusal(need.permission)
            caller.reporter.hold(name, partial(caller.refuse, "files", need.refusal()))
            if not caller.clock.is_busy:
                caller.reporter.release()

    def _grant_again(self, need: Need, path: Path) -> None:
        """A jail holds the file itself, not its name. An editor that saves by renaming leaves it with the old one."""
        file = path.stat()
        if self._caller.grants.note_new_file((file.st_dev, file.st_ino, file.st_ctime_ns)):
            self._apply_file_grants()
        elif self._is_news(str(path)):
            self._caller.reporter.report("files", f"{need.what} was refused, though it has {need.permission}")

    def _need(self, request: r.NeedPath) -> Need | None:
        from pi_sandbox.access.file_grants import why_unreadable

        if "\0" in request.path:
            return None
        path = os.path.realpath(self._places.project / request.path)
        is_system = within_any(path, _SYSTEM) and not within(path, self._places.project)
        if is_system or not (request.write or os.access(path, os.R_OK)):
            return None
        what = f"{'changing' if request.write else 'reading'} {one_line(path, 300)}"
        if why_unreadable(path, self._places):
            if self._is_news(path):
                self._caller.reporter.record("refusal", f"{what}, which is protected")
                self._caller.reporter.report("files", f"{what} is not allowed: it is protected, and no grant opens it")
            return None
        if request.write:
            return Need(write_grant(path, self._places, is_folder=request.folder), what, lasting=True)
        return Need(f"read:{as_granted(path, self._places)}", what, lasting=True)

    def _is_news(self, subject: str) -> bool:
        is_news = subject not in self._reported and len(self._reported) < _MAX_PATHS
        if is_news:
            self._reported.add(subject)
        return is_news
