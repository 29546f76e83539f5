"""`/extensions`: each worker's health, and restarting or disabling it."""

from contextlib import suppress

from pi_core.errors import UserError
from pi_core.extension import Extension, ExtensionError, Health
from pi_core.frontends.tui import blocks
from pi_core.frontends.tui.dialogs import Picker
from pi_core.frontends.tui.menu import Choice
from pi_core.frontends.tui.view import View
from pi_core.text import one_line

_LOG_LINES = 30
_ACTIONS = [Choice("", "Leave it"), Choice("restart", "Restart"), Choice("disable", "Disable until /reload")]


async def manage(view: View, name: str) -> None:
    active = view.agent.extensions.active
    if not active:
        view.notify(None, "No extension is loaded. `pi-sandbox new NAME` starts one.")
        return
    extension = next((one for one in active if one.name == name), None)
    if name and not extension:
        raise UserError(f"No extension is called {one_line(name, 60)!r}. /extensions lists them.")
    if not extension:
        choices = [Choice(one, one.name, _summary(one.health())) for one in active]
        extension = await view.panels.show(Picker("Extensions", choices))
    if extension:
        _describe(view, extension)
        await _act(view, extension, await view.panels.show(Picker(f"Extension {extension.name}", _ACTIONS)))


def _summary(health: Health) -> str:
    return f"{health.state:<11} {_memory(health):>8} · {health.cpu_seconds:.2f} s CPU · {_latency(health)}"


def _memory(health: Health) -> str:
    return f"{health.memory_bytes / 2**20:.1f} MB"


def _latency(health: Health) -> str:
    return f"{health.median_latency_ms:.2f} ms median over {health.calls} calls"


def _describe(view: View, extension: Extension) -> None:
    health = extension.health()
    log = "\n".join(line[:200] for line in health.log.rstrip().split("\n")[-_LOG_LINES:])
    rows = [
        ("State", health.state + (f", process {health.pid}" if health.pid else "")),
        ("Origin", f"{health.origin}: {extension.path}"),
        ("Permissions", ", ".join(health.permissions) or "only the free powers"),
        ("Memory", _memory(health)),
        ("CPU", f"{health.cpu_seconds:.2f} s"),
        ("Latency", _latency(health)),
        ("Log", "its last lines follow" if log else "empty"),
    ]
    view.transcript.add(blocks.table(f"Extension {extension.name}", rows))
    if log:
        view.notify(extension.name, log)


async def _act(view: View, extension: Extension, action: str | None) -> None:
    if action == "restart":
        with view.busy(f"Restarting {extension.name}"), suppress(ExtensionError):
            await extension.restart()
    elif action == "disable":
        extension.disable()
    if action:
        view.notify(None, f"Extension {extension.name} is {extension.state}.")
