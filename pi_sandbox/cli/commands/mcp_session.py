"""`pi-sandbox mcp list` and `login`, which start the servers as a session would."""

import argparse
import asyncio
import json
import os
import sys

import anyio

from pi_core.errors import UserError
from pi_core.ui import Dialog, Ui
from pi_sandbox.assembly import Config, SessionChoice, assemble
from pi_sandbox.cli.commands.console import say
from pi_sandbox.cli.commands.store import TrustStore
from pi_sandbox.host.mcp import command
from pi_sandbox.host.mcp.extension import ServerExtension
from pi_sandbox.host.mcp.state import Link
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.packages.discovery import Found
from pi_sandbox.trust.admission import AdmissionOptions


class _Console(Ui):
    def show(self, text: str, kind: str = "text") -> None:
        say(text)

    async def ask(self, source: str | None, dialog: Dialog) -> str | None:
        """Only the address that ends a sign-in is ever asked for."""
        if source or dialog.kind != "input" or not os.isatty(0):
            return None
        say(dialog.message)
        await anyio.wait_readable(0)
        return sys.stdin.readline().strip()


def run(arguments: argparse.Namespace) -> int:
    name = getattr(arguments, "name", None)
    with TrustStore() as store:
        entries = [found for found in store.extensions() if found.server and name in (None, found.server.name)]
    if name and not any(found.origin == "project" or not arguments.local for found in entries):
        raise UserError(
            f"There is no MCP server named {name}{' in this project' * arguments.local}. See `pi-sandbox mcp list`."
        )
    options = AdmissionOptions(no_extensions=True, servers=[found.server.name for found in entries if found.server])
    config = Config(places=store.places, session=SessionChoice(save=False), admission=options)
    return asyncio.run(_serve(arguments, config, entries))


async def _serve(arguments: argparse.Namespace, config: Config, entries: list[Found]) -> int:
    ui = _Console()
    async with assemble(config, lambda _: ui, Zygote()) as (agent, supervisor):
        await supervisor.load(agent)
        servers = [one for one in supervisor.loaded if isinstance(one, ServerExtension)]
        for server in servers:
            server.is_quiet = True
        if arguments.action == "login":
            seconds = arguments.timeout or command.SIGN_IN_SECONDS
            await command.login(command.pick(servers, arguments.name), config.places, ui, seconds)
        else:
            return await _list(servers, entries, as_json=arguments.json)
    return 0


async def _list(servers: list[ServerExtension], entries: list[Found], *, as_json: bool) -> int:
    """1 when an entry is wrong, or a server that is started does not connect."""
    rows, lines = [], []
    for server in servers:
        await server.settled.wait()
        state = server.mcp
        if state.link is Link.CONNECTED:
            state.accept_for_good()
        tools = [tool.name for tool in state.tools]
        rows.append(_row(state.server.name, server.plan.origin, state.link, state.problem, tools))
        lines += command.describe(server, True)
    running = {server.name for server in servers}
    for found in entries:
        if found.server and found.name not in running:
            word = "invalid" if found.problem else "not started" if found.server.enabled else "disabled"
            rows.append(_row(found.server.name, found.origin, word, found.problem, []))
            lines.append(f"{found.server.name}: {word} ({found.origin})")
    say(json.dumps(rows, indent=2) if as_json else "\n".join(lines) or command.NONE_CONFIGURED)
    return int(any(found.problem for found in entries) or any(one.mcp.link is not Link.CONNECTED for one in servers))


def _row(name: str, origin: str, state: str, problem: str, tools: list[str]) -> dict[str, object]:
    return {"name": name, "origin": origin, "state": state, "problem": problem or None, "tools": tools}
