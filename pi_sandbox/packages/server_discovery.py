"""Finds the MCP servers in the user's and the project's `mcp.json`. Each is an extension named `mcp.NAME`."""

import os
from pathlib import Path

from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.packages import servers
from pi_sandbox.packages.discovery import Found, Origin
from pi_sandbox.packages.servers import Override, Server


def find_servers(own_file: Path, project_file: Path, project: Path) -> tuple[list[Found], list[Found]]:
    """The user's and the project's. A wrong entry costs no other."""
    overrides: dict[str, Override] = {}
    own, projects = _in_file(own_file, "user", None, {}), _in_file(project_file, "project", project, overrides)
    for found in own:
        if found.server and found.server.name in overrides:
            found.server = replace(found.server, override=overrides[found.server.name])
    return own, projects


def own_servers(file: Path) -> list[Server]:
    return [found.server for found in _in_file(file, "user", None, {}) if found.server]


def _in_file(file: Path, origin: Origin, project: Path | None, overrides: dict[str, Override]) -> list[Found]:
    def found(server: Server, problem: str = "") -> Found:
        name = f"mcp.{server.name}".removesuffix(".")
        return Found(name, origin, str(file), str(file), problem=problem, server=server)

    try:
        entries = servers.read_entries(file, project) if os.path.lexists(file) else {}
    except UserError as error:
        return [found(Server(), str(error))]
    every, taken = [], set()
    for name, entry in entries.items():
        try:
            if project and servers.is_override(entry):
                overrides[name] = servers.parse_override(entry)
                continue
            if (plain := name.replace("-", "_")) in taken:
                raise UserError("another server's name differs from it only in - and _. Rename one.")
            taken.add(plain)
            every.append(found(server := servers.parse(name, entry)))
            if project and not server.enabled:
                overrides[name] = Override(enabled=False)
        except UserError as error:
            every.append(found(Server(one_line(name, 48)), str(error)))
    return every
