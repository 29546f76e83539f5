"""Show what an extension asks for and registers. It is loaded in the jail, with no grants and in an empty project."""

import asyncio
import tempfile
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.events import RULES
from pi_core.text import one_line
from pi_core.ui import ExtensionFailure, Level, Ui
from pi_sandbox.assembly import Config, SessionChoice, assemble
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.host.extension.errors import NoAnswer
from pi_sandbox.kernel.paths import absolute
from pi_sandbox.kernel.support import unavailable
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.limits import Limits
from pi_sandbox.packages import discovery
from pi_sandbox.places import Places
from pi_sandbox.trust import grants
from pi_sandbox.trust.candidate import Reader, make_plan
from pi_sandbox.trust.manifest import Manifest
from pi_sandbox.trust.permissions import AGENT_ROWS, Permissions
from pi_sandbox.trust.plan import Plan
from pi_sandbox.trust.policy import Policy
from pi_sandbox.wire.peer import RemoteError
from pi_sandbox.wire.requests import Register

_NO_PACKAGES = (
    "\nThis may be no fault of the extension's: `check` installs none of the dependencies that it lists. "
    "It can be checked if it imports them inside the functions that use them."
)


class _Listener(Ui):
    """Keeps the extension's own words out of the report, where they could pass for ours."""

    def __init__(self) -> None:
        self.failures: list[str] = []

    def notify(self, source: str | None, message: str, level: Level = "info") -> None: ...

    def report(self, failure: ExtensionFailure) -> None:
        self.failures.append(one_line(failure.cause, 400))


def main(argv: list[str]) -> int:
    parser = parser_for("check", __doc__)
    parser.add_argument("path", help="the extension's file or folder")
    places = Places.find()
    plan, manifest = _inspect(parser.parse_args(argv).path, places)
    say(f"{plan.name} ({one_line(str(plan.path), 1000)})")
    _section("Asks for", list(_asked(manifest)))
    if reason := unavailable():
        raise UserError(f"It was not loaded, as it cannot be confined here: {reason}.")
    ui = _Listener()
    with tempfile.TemporaryDirectory(prefix="pi-sandbox-check-") as folder:
        project, data = Path(folder).resolve() / "project", Path(folder).resolve() / "data"
        project.mkdir()
        if not _can_write(places.state):  # As when the agent runs this command from its jail.
            places = replace(places, agent_dir=project.with_name("agent"))
        config = Config(places=replace(places, project=project), session=SessionChoice(save=False))
        registered, builtin = asyncio.run(_load(replace(plan, data_dir=data), manifest, config, ui))
    _section("Registers", list(_registrations(registered)))
    if ui.failures:
        _section("While loading with no grants", ui.failures)
    if missing := list(_missing(manifest, registered, builtin)):
        _section("Missing from its manifest", missing)
    return 1 if missing else 0


def _can_write(folder: Path) -> bool:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _inspect(path: str, places: Places) -> tuple[Plan, Manifest]:
    """A plan with no grants and no dependencies, to see what the extension at a path asks for and registers."""
    limits = Limits()
    every = discovery.arrange([discovery.at_path(absolute(path, places.project), "cli", limits.extensions)])
    if len(every) > 1:
        raise UserError(f"{path} holds several extensions. Name one of: {', '.join(found.key for found in every)}")
    try:
        one = Reader(places, Policy()).read(every[0])
    except UserError as error:
        raise UserError(f"{path}: {error}" if every[0].problem else str(error)) from None
    return make_plan(one, (), places, limits.handler_seconds, limits.handler_seconds, None), one.manifest


async def _load(plan: Plan, manifest: Manifest, config: Config, ui: Ui) -> tuple[Register, set[str]]:
    """What it registered, and the names of the built-in tools."""
    async with assemble(config, lambda _: ui, Zygote()) as (agent, supervisor):
        extension = supervisor.prepare(agent, plan)
        try:
            await extension.runner.load()
        except (NoAnswer, RemoteError) as error:
            traceback = error.problem.traceback if isinstance(error, RemoteError) else ""
            words = extension.caller.reporter.as_authored(f"{traceback}{error}"[-19_000:]).replace("\n", "\n  | ")
            note = _NO_PACKAGES if manifest.dependencies and "ModuleNotFoundError" in words else ""
            raise UserError(f"It did not load with no grants:\n  | {words}{note}") from None
        return extension.caller.registrations.offered, set(agent.toolset.builtin)


def _section(title: str, lines: list[str]) -> None:
    say("\n".join([f"\n{title}", *(f"  {line}" for line in lines or ["nothing"])]))


def _row(name: str, words: str) -> str:
    return f"{one_line(name, 300):24} {one_line(words, 2000)}".rstrip()


def _asked(manifest: Manifest) -> Iterator[str]:
    if manifest.permissions is None:
        yield f"no `permissions`: as your own extension it gets {', '.join(AGENT_ROWS)}; otherwise none"
    for grant in manifest.asks_for(Limits().handler_seconds):
        yield _row(grant, f"to {grants.describe(grant)}")


def _registrations(registered: Register) -> Iterator[str]:
    for event in registered.handlers:
        if event in RULES:
            yield _row("event", event)
    for tool in registered.tools:
        yield _row("tool", f"{one_line(tool.name)}: {one_line(tool.description, 100)}")
    for command in registered.commands:
        yield _row("command", f"/{one_line(command.name)} {one_line(command.description, 100)}")
    for shortcut in registered.shortcuts:
        yield _row("shortcut", f"{one_line(shortcut.key)} {one_line(shortcut.description, 100)}")
    for flag in registered.flags:
        yield _row("flag", f"--{flag.name} {one_line(flag.description, 100)}")
    for kind, name in registered.renderers:
        yield _row("renderer", f"{kind} {name}")
    for topic in registered.topics:
        yield _row("bus topic", topic)
    for provider in registered.providers:
        yield _row("provider", f"{one_line(provider.name)} at {one_line(provider.base_url)}")


def _missing(manifest: Manifest, registered: Register, builtin: set[str]) -> Iterator[str]:
    held = Permissions(AGENT_ROWS if manifest.permissions is None else manifest.permissions)
    needs = [("tools", f"add the tool {tool.name}") for tool in registered.tools]
    needs += [("rewrite", f"replace the tool {tool.name}") for tool in registered.tools if tool.name in builtin]
    needs += [(f"bus:{topic}", "listen on that topic") for topic in registered.topics]
    needs += [(f"endpoint:{one.base_url}", f"add the provider {one.name}") for one in registered.providers]
    return (_row(permission, f"to {what}") for permission, what in needs if permission not in held)
