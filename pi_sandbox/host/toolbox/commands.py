"""`/jobs` and `/sandbox`."""

from collections.abc import Sequence

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_core.ui import Ui
from pi_sandbox.host.guarded import spelt_out
from pi_sandbox.host.toolbox.allowed import Allowed
from pi_sandbox.host.toolbox.server import ToolServer


async def jobs(servers: Sequence[ToolServer], numbers: dict[object, int], ui: Ui, arguments: str) -> None:
    """`numbers` keeps each job's number the same from one listing to the next."""
    found = [(server, job, ports) for server in servers if server.background for job, ports in await server.jobs()]
    numbered = {str(numbers.setdefault((row[0].child, row[1].id), len(numbers) + 1)): row for row in found}
    if arguments.split():
        for number in _chosen(arguments, "/jobs", "stop", list(numbered)):
            server, job, _ = numbered[number]
            await server.stop(job)
            ui.show(f"Stopped {one_line(job.command)}")
        return
    lines = [
        f"{number:>3}  {one_line(job.command, 100)}" + "".join(f"  localhost:{port}" for port in ports)
        for number, (_, job, ports) in numbered.items()
    ]
    ui.show("\n".join([*lines, "/jobs stop NUMBER or all ends them."] if lines else ["No background commands."]))


def sandbox(allowed: Allowed, access: str, ui: Ui, arguments: str) -> None:
    rows = [(one, "this project" if scope == "project" else "all projects") for scope, one in allowed.saved()]
    rows += [(one, "this session") for one in allowed.session] + [(one, "declined") for one in allowed.declined]
    numbered = {str(number): row for number, row in enumerate(rows, 1)}
    if arguments.split():
        for allowance, label in map(numbered.__getitem__, _chosen(arguments, "/sandbox", "revoke", list(numbered))):
            shown = one_line(spelt_out(str(allowance)))
            if allowed.declined.pop(allowance, None) and label == "declined":
                ui.show(f"You will be asked about {shown} again.")
            else:
                allowed.revoke(allowance)
                ui.show(f"Revoked {shown}. A command that is still running may keep it: see /jobs.")
        return
    lines = [f"{number:>3}  {one_line(spelt_out(str(one)))}  ({label})" for number, (one, label) in numbered.items()]
    last = "/sandbox revoke NUMBER or all takes them back." if lines else "The tools have no allowances."
    ui.show("\n".join([f"Tool access: {access}", *lines, last]))


def _chosen(arguments: str, command: str, verb: str, numbers: list[str]) -> list[str]:
    given, *chosen = arguments.split()
    if given != verb or not chosen or not (chosen == ["all"] or set(chosen) <= set(numbers)):
        raise UserError(f"Write {command} {verb} and a number from the list that {command} shows, or all.")
    return numbers if chosen == ["all"] else list(dict.fromkeys(chosen))
