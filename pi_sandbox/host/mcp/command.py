"""`/mcp`, and what it shares with `pi-sandbox mcp`."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_core.ui import Dialog, Ui
from pi_sandbox.host.mcp.extension import ServerExtension
from pi_sandbox.packages import programs
from pi_sandbox.places import Places

SIGN_IN_SECONDS = 300
NONE_CONFIGURED = "No MCP server is running. Add one with `pi-sandbox mcp add`."


async def run_command(arguments: str, loaded: Sequence[object], places: Places, ui: Ui) -> None:
    servers = [one for one in loaded if isinstance(one, ServerExtension)]
    match arguments.split():
        case []:
            ui.show("\n".join(line for server in servers for line in describe(server, False)) or NONE_CONFIGURED)
        case ["login", name]:
            await login(pick(servers, name), places, ui, SIGN_IN_SECONDS)
        case ["logout", name]:
            await logout(pick(servers, name), ui)
        case ["reconnect", name]:
            server = pick(servers, name)
            await server.connect("reconnect")
            ui.show("\n".join(describe(server, False)))
        case [name] if name not in ("login", "logout", "reconnect"):
            ui.show("\n".join(describe(pick(servers, name), True)))
        case _:
            raise UserError("Use /mcp, /mcp NAME, or /mcp login, logout or reconnect with a server's name.")


def pick(servers: Sequence[ServerExtension], name: str) -> ServerExtension:
    for server in servers:
        if name in (server.mcp.server.name, server.name):
            return server
    known = ", ".join(server.mcp.server.name for server in servers) or "none"
    raise UserError(f"No MCP server named {one_line(name)!r} is running. Those that are: {known}.")


def describe(server: ServerExtension, with_tools: bool) -> list[str]:
    state, entry = server.mcp, server.mcp.server
    link = state.link if server.state == "running" else server.state
    # A URL's query often holds a token.
    where = entry.url.partition("?")[0] or shlex.join([entry.command, *entry.args])
    lines = [f"{entry.name}: {link}, {len(state.tools)} tools ({server.plan.origin}: {one_line(where, 120)})"]
    lines += [f"  {line}" for line in state.problem.splitlines()]
    if state.kept_off:
        lines.append(f"  Changed, and kept off until /reload: {one_line(', '.join(state.kept_off), 500)}")
    if lacking := server.lacking:
        lines.append(f"  Refused: {', '.join(lacking)}")
    if with_tools:
        lines += [f"  {one_line(tool.name)}: {one_line(tool.description, 80)}" for tool in state.tools]
    return lines


async def login(server: ServerExtension, places: Places, ui: Ui, seconds: float) -> None:
    name = server.mcp.server.name

    async def visit(url: str) -> str | None:
        ui.show(f"Sign in to {name} at:\n{url}")
        _open_browser(url, places)
        words = "If your browser is on another machine, paste the address at which it ends."
        pasted = await ui.ask(None, Dialog("input", f"Waiting for you to sign in to {name}", words))
        if pasted is None and ui.mode == "tui":
            raise UserError("Signing in was cancelled.")
        return str(pasted) if pasted else None

    await server.settled.wait()
    await server.mcp.credentials.sign_in(visit, seconds)
    if not await server.connect("reconnect"):
        raise UserError(f"Signed in, but {name} did not connect: {server.mcp.problem}")
    ui.show(f"Signed in to {name}, which has {len(server.mcp.tools)} tools.")


async def logout(server: ServerExtension, ui: Ui) -> None:
    state = server.mcp
    await server.disconnect()
    await state.credentials.tokens.stored.delete()
    server.caller.reporter.record("grant", "signed out")
    ui.show(f"Signed out of {state.server.name}.")


def _open_browser(url: str, places: Places) -> None:
    """Not by `webbrowser`, which would search the project too, and might start a text browser in this terminal."""
    environ = programs.environment(places)
    has_screen = any(name in environ for name in ("DISPLAY", "WAYLAND_DISPLAY", "WSL_DISTRO_NAME"))
    for name in filter(None, [*environ.get("BROWSER", "").split(os.pathsep), *["xdg-open", "wslview"] * has_screen]):
        if program := programs.find(name, environ):
            with suppress(OSError):
                quiet = subprocess.DEVNULL
                subprocess.Popen(
                    [program, url],
                    stdin=quiet,
                    stdout=quiet,
                    stderr=quiet,
                    cwd=programs.NEUTRAL_FOLDER,
                    env=environ,
                    start_new_session=True,
                )
                return
