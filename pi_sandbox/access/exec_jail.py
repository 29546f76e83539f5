"""Decides which file `pi.exec` runs, and what that program may reach."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.access import repository
from pi_sandbox.access.system_paths import PROGRAM_FOLDERS, program_rules
from pi_sandbox.access.worker_jail import CODE_RANGE_MB, ExtensionJail, caps_of
from pi_sandbox.kernel.paths import EXECUTE, Rule, grant_resolved, within, within_any
from pi_sandbox.links import folder_left_by_link
from pi_sandbox.packages import node
from pi_sandbox.places import Places
from pi_sandbox.trust.permissions import Refused
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire.jobs import Job, encoded
from pi_sandbox.wire.requests import Command

# The user's and the system's git settings can hold tokens. With no lock taken, `git status` only reads.
_GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
}


def program_job(jail: ExtensionJail, request: Command) -> Job:
    plan, places = jail.plan, jail.places
    if any("\0" in word for word in (*request.args, request.cwd or "", *request.env, *request.env.values())):
        raise UserError("Arguments, variables and folders cannot hold a NUL character. Pass such data as stdin.")
    if any("=" in name for name in request.env):
        raise UserError("The name of a variable cannot hold an equals sign.")
    cwd = os.path.join(places.project, request.cwd or "")
    if not os.path.isdir(cwd):
        raise UserError(f"Cannot run {request.program} in {one_line(cwd)}: there is no such folder.")
    search = _search_path(jail.environ, places)
    if plan.server:
        from pi_sandbox.access.server_jail import server_program

        program, system, path = server_program(request.program, search, jail)
    else:
        name = request.program
        program = _by_path(name, places) if "/" in name else _by_name(name, search, places)
        system, path = _rules_and_path(name, program, jail, search)
    path = search if jail.is_lifted else path
    variables = {"PATH": os.pathsep.join(path), "HOME": str(plan.home)} | jail.variables()
    job = Job(
        argv=[os.fsencode(word) for word in (program, *request.args)],
        cwd=os.fsencode(cwd),
        environ={},
        caps=caps_of(jail.limits, CODE_RANGE_MB),
    )
    job = jail.job("program", system, job)
    identity = repository.identity(places, jail.environ) if job.gate and (job.gate.journaled or job.gate.served) else {}
    return replace(job, environ=encoded(variables | _GIT | identity | request.env))


def _search_path(environ: Mapping[str, str], places: Places) -> list[str]:
    folders = environ.get("PATH", os.defpath).split(os.pathsep)
    return [folder for folder in folders if os.path.isabs(folder) and not places.in_project(folder)]


def _by_name(name: str, search: list[str], places: Places) -> str:
    for folder in search:
        if (found := shutil.which(name, path=folder)) and not places.in_project(found):
            return found
    raise UserError(f"Cannot run {name}: it is not on PATH. Folders inside the project are not searched.")


def _by_path(name: str, places: Places) -> str:
    program = os.path.normpath(os.path.join(places.project, name))
    if not (os.path.isfile(program) and os.access(program, os.X_OK)):
        raise UserError(f"Cannot run {name}: {program} is not an executable file.")
    return program


def _rules_and_path(name: str, program: str, jail: ExtensionJail, search: list[str]) -> tuple[list[Rule], list[str]]:
    """An installed program may read its loader and the libraries beside it, and start what is beside it.

    One that the project's author or the extension wrote gets no such say, as it could name any file.
    """
    plan, places = jail.plan, jail.places
    real, installed, own = os.path.realpath(program), program, _own_folders(jail)
    if places.in_project(program):
        if not within(real, places.project):
            raise UserError(
                f"Cannot run {name}: it leads out of the project, through a symlink. Grant run:{real} instead."
            )
        if not _may_read(plan, places, relative := os.path.relpath(real, places.project)):
            raise Refused(f"read:{relative}", f"running {name}")
        installed = "/bin/sh"
    elif any(within_any(path, own) for path in (program, real, os.path.realpath(os.path.dirname(program)))):
        if not within_any(real, own):
            raise UserError(f"Cannot run {name}: it leads out of the extension's folders. Grant run:{real} instead.")
        # What a package brings or installs is mostly a script for Node.
        installed = (plan.language == "typescript" and node.find_node(places)) or "/bin/sh"
    elif folder_left_by_link(program, places) or (os.path.dirname(program) not in PROGRAM_FOLDERS and _is_script(real)):
        from pi_sandbox.access.server_jail import server_program

        # Such as npm under nvm. It needs its package and its interpreter, as a server does.
        # A link that a jail could have made is likewise followed only to toolchains and grants.
        return server_program(program, search, jail)[1:]
    rules = program_rules(installed, places) + (grant_resolved(real, EXECUTE) if installed != program else [])
    return rules, list(dict.fromkeys([*PROGRAM_FOLDERS, os.path.dirname(installed), os.path.dirname(program)]))


def _is_script(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(2) == b"#!"
    return False


def _own_folders(jail: ExtensionJail) -> list[str]:
    """Those that the extension has brought or can write."""
    plan, places = jail.plan, jail.places
    granted = [places.named(text) for text in plan.permissions.values("write")]
    folders = [*map(str, filter(None, (plan.code, plan.path, plan.libraries, plan.data_dir, jail.temp_dir))), *granted]
    return [*folders, *map(os.path.realpath, folders)]


def _may_read(plan: Plan, places: Places, relative: str) -> bool:
    return any(f"read:{path}" in plan.permissions for path in (relative, places.project / relative))
