"""The agent's seven tools. Their arguments are prepared here; they run in the tool server, never in the host."""

import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.messages import TextContent
from pi_core.text import one_line
from pi_core.tool import Progress, Tool, ToolError, ToolResult, ToolSpec
from pi_core.tools import specs
from pi_core.tools.arguments import prepare, validate
from pi_core.ui import Ui
from pi_sandbox.host import guarded
from pi_sandbox.host.gates import Gates
from pi_sandbox.kernel.paths import within
from pi_sandbox.kernel.support import unavailable
from pi_sandbox.places import Places
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.policy import Policy, ToolAccess
from pi_sandbox.wire.gate import Question, Refusal
from pi_sandbox.wire.jobs import Job, encoded
from pi_sandbox.wire.tools import Setup

if TYPE_CHECKING:
    from pi_sandbox.access.allowances import Allowance
    from pi_sandbox.host.toolbox.allowed import Allowed
    from pi_sandbox.host.toolbox.confinement import Confinement, Plan
    from pi_sandbox.host.toolbox.reports import Reports
    from pi_sandbox.host.toolbox.server import ToolServer
    from pi_sandbox.host.toolbox.servers import Planner, Servers

_CONFINED = {
    "workspace": "Tools run in a sandbox. They write in the project, $TMPDIR and ~, which is a home of their own. "
    "The user's other files, and each host on the network, need the user's yes. Results say what was refused.",
    "read-only": "Tools run in a sandbox: they cannot change the project, and have no network. ~ is their own home.",
}
_PAST_THE_JAIL = {
    "allow": {
        "type": "array",
        "items": {"type": "string"},
        "description": "Ask the user for what it needs in the sandbox: read:PATH, write:PATH, net:HOST[:PORT], "
        "socket:PATH or env:NAME",
    },
    "outsideSandbox": specs.field("boolean", "Ask the user to let it run unconfined. Only if `allow` cannot do"),
}


class BuiltIn:
    def __init__(self, toolbox: "Toolbox", spec: ToolSpec) -> None:
        self.spec, self._toolbox = spec, toolbox

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._toolbox.prepare(self.spec.name, arguments)

    async def run(self, call_id: str, arguments: dict[str, Any], progress: Progress) -> ToolResult:
        # An extension may have rewritten them since they were prepared.
        return await self._toolbox.run(self.spec.name, validate(self.spec.name, arguments), progress)


class Toolbox:
    records_between_runs = True

    def __init__(
        self,
        gates: Gates,
        places: Places,
        access: ToolAccess,
        *,
        ui: Ui,
        audit: Audit,
        environ: Mapping[str, str],
        credential_variables: Collection[str],
        shell_path: str | None,
        command_prefix: str | None,
        unconfined: bool,
        policy: Policy,
        allow: Sequence[str] = (),
        variables: Callable[[], dict[str, str]] = dict,
        loaded: Callable[[], list[str]] = list,
        skills: Callable[[], list[str]] = list,
    ) -> None:
        """`variables` tells each command about the session. `loaded` is what later runs load without asking."""
        self._gates, self._places, self._access, self._ui, self._audit = gates, places, access, ui, audit
        self._environ, self._credential_variables = environ, credential_variables
        self._shell, self._policy = (shell_path, command_prefix), policy
        self._variables, self._loaded, self._skills = variables, loaded, skills
        self._confined = access != "full" and not (unconfined and unavailable())
        self._started: list[Servers] = []
        self._said: set[str] = set()
        # The calls under way, as a person would know them.
        self._doing: list[str] = []
        # Hosts and sockets that were allowed once, which is until those calls have ended.
        self._once: set[str] = set()
        self._job_numbers: dict[object, int] = {}
        self._guarded = guarded.Questions(ui, audit, None, may_ask=policy.tool_exceptions)
        self.description = access if self._confined or access == "full" else "unconfined"
        bash = specs.BASH
        if self._confined:
            extra = _PAST_THE_JAIL if policy.tool_exceptions else {}
            parameters = bash.parameters | {"properties": bash.parameters["properties"] | extra}
            bash = replace(bash, parameters=parameters, prompt_guidelines=(_CONFINED[access],))
        every = (specs.READ, bash, specs.EDIT, specs.WRITE, specs.GREP, specs.FIND, specs.LS)
        self.tools: list[Tool] = [BuiltIn(self, spec) for spec in every]
        if allow:
            self._allowed.give(allow)

    async def aclose(self) -> None:
        for servers in self._started:
            await servers.aclose()
        if self._started and self._confined:
            self._confinement.close()
        if output := sys.modules.get("pi_core.tools.output"):  # A run with no command need not import it.
            output.remove_saved()

    def prepare(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """`~` is the tools' own home, as in commands. Guards see a file of the user's by its real path."""
        home = str(self._places.home)
        if not (self._confined and str(arguments.get("path")).removeprefix("@").partition("/")[0] == "~"):
            return prepare(tool, arguments, home)
        from pi_sandbox.host.toolbox.reach import users_path

        plan, users = self._plan([]), prepare(tool, arguments, home)
        if "path" not in users or not within(users["path"], home):
            return users
        name = users["path"].removeprefix(home.rstrip("/"))
        own = plan.reach.own_home + name
        is_copy = os.fsencode(name[1:]) in plan.home.files
        return users | {"path": own if is_copy else users_path(own, plan.reach.own_home, home)}

    async def run(self, tool: str, arguments: dict[str, Any], progress: Progress) -> ToolResult:
        """Runs a call whose arguments have been validated."""
        outside, named = arguments.pop("outsideSandbox", False), arguments.pop("allow", ())
        if not self._confined:
            if self._access == "read-only" and tool in ("bash", "write", "edit"):
                raise ToolError(f"Tool access is read-only and this machine cannot confine, so {tool} is off.")
            return await self._call(self._outside, self._unconfined, tool, arguments, progress)
        if not self._started:
            self._gates.prepare()
        self._doing.append(doing := arguments["command"] if tool == "bash" else f"{tool} {arguments.get('path', '.')}")
        try:
            if outside:
                await self._ask_to_leave(doing)
                return await self._call(self._outside, self._unconfined, tool, arguments, progress)
            once = await self._ask_for(self._needs(tool, arguments, named), doing, arguments.get("path"))
            result = await self._run_confined(tool, arguments, progress, once)
        except (ToolError, UserError) as error:
            raise ToolError(str(error) + self._reports.take()) from None
        finally:
            self._doing.remove(doing)
            if not self._doing:
                self._once.clear()
        if result.content and isinstance(first := result.content[0], TextContent) and (notes := self._reports.take()):
            result.content[0] = TextContent(first.text + notes)
        return result

    async def jobs_command(self, arguments: str) -> None:
        from pi_sandbox.host.toolbox import commands

        await commands.jobs(self._servers_alive(), self._job_numbers, self._ui, arguments)

    async def sandbox_command(self, arguments: str) -> None:
        from pi_sandbox.host.toolbox import commands

        commands.sandbox(self._allowed, self.description, self._ui, arguments)

    # Allowances.

    def _needs(self, tool: str, arguments: dict[str, Any], named: Sequence[str]) -> "list[Allowance]":
        if tool in ("read", "write", "edit", "grep"):
            needed = self._plan([]).reach.needed(tool, arguments.get("path", "."))
            return [needed] if needed else []
        if not named:
            return []
        from pi_sandbox.access.allowances import parse
        from pi_sandbox.host.toolbox.reach import users_path

        own, home = self._plan([]).reach.own_home, str(self._places.home)
        texts = [text.partition(":") for text in named]
        needs = [
            parse(kind + colon + (users_path(value, own, home) if within(value, own) else value), self._places)
            for kind, colon, value in texts
        ]
        if any(need.kind == "command" for need in needs):
            raise ToolError("`allow` cannot name a command. Use outsideSandbox.")
        return needs

    async def _ask_for(self, needs: "list[Allowance]", doing: str, file: str | None) -> "list[Allowance]":
        """Gives those that hold for this call alone. Raises ToolError for a no."""
        for need in needs:
            is_store = need.kind == "read" and self._plan([]).reach.is_store(need.value)
            if denied := await self._allowed.ask(need, guarded.numbered(doing), "It holds credentials" * is_store):
                self._reports.denied(need, denied)
                raise ToolError("The call was not run.")
        for need in needs:
            if need.kind == "write" and not os.path.lexists(need.value):
                _make(
                    need.value, is_file=file is not None and os.path.realpath(self._places.project / file) == need.value
                )
        return [need for need in needs if not self._allowed.holds(need)]

    async def _ask_to_leave(self, command: str) -> None:
        if denied := await self._allowed.ask_to_leave(command):
            from pi_sandbox.access.allowances import Allowance

            self._reports.denied(
                Allowance("command", command), denied, f"`{one_line(command, 80)}` may not leave the sandbox"
            )
            raise ToolError("The command was not run.")

    async def _run_confined(
        self, tool: str, arguments: dict[str, Any], progress: Progress, once: "list[Allowance]"
    ) -> ToolResult:
        plans: list[Plan] = []

        def planned() -> tuple[Job, Setup]:
            plans.append(plan := self._plan(once))
            return plan.job, Setup(*self._shell, self._policy.command_limits, plan.home)

        with self._allowed.during_call(once):
            result = await self._call(self._inside, planned, tool, arguments, progress)
        if tool == "bash":
            text = first.text if result.content and isinstance(first := result.content[0], TextContent) else ""
            self._reports.after_command(plans[-1].reach, arguments["command"], text)
        elif tool in ("write", "edit"):
            self._reports.forget_writes()
        return result

    # What the gate says.

    def holds(self, permission: str) -> bool:
        from pi_sandbox.access.allowances import Allowance

        return permission in self._once or self._allowed.holds(Allowance(*permission.split(":", 1)))

    async def question(self, question: Question) -> bool:
        from pi_sandbox.access.allowances import Allowance

        with self._inside.timeouts_paused():
            doing = await self._running()
            if question.kind in ("net", "socket"):
                wanted = Allowance(question.kind, question.value)
                if denied := await self._allowed.ask(wanted, doing, question.reason):
                    self._reports.denied(wanted, denied)
                elif not self._allowed.holds(wanted):
                    self._once.add(f"{question.kind}:{question.value}")
                return not denied
            if refusal := await self._guarded.ask(question, self._gates.run, doing):
                self.refusal(refusal)
            return not refusal

    async def _running(self) -> str:
        """The gate cannot tell which command wants something, so the person is shown all."""
        from pi_sandbox.host.toolbox import messages

        calls, busy = list(self._doing), [one for one in self._inside.all if one.background and self._ui.has_ui]
        return messages.running(calls, [job.command for server in busy for job, _ in await server.jobs()])

    def refusal(self, refusal: Refusal) -> None:
        self._reports.from_gate(refusal)

    # The servers.

    async def _call(
        self, servers: "Servers", plan: "Planner", tool: str, arguments: dict[str, Any], progress: Progress
    ) -> ToolResult:
        if tool == "bash":
            progress(ToolResult([]))
        server = await servers.current(plan)
        return await server.run(tool, arguments, progress, self._variables() if tool == "bash" else {})

    def _plan(self, once: "list[Allowance]") -> "Plan":
        try:
            return self._confinement.plan(self._gates.run, self._allowed.lasting() + once, self._inside.namespaces)
        except (OSError, UnicodeError) as error:
            raise ToolError(f"The tools' jail could not be planned: {error}") from None

    def _unconfined(self) -> tuple[Job, Setup]:
        """Confines nothing, but ends what a command leaves running."""
        withheld = self._credential_variables if self._confined else ()
        variables = encoded({name: value for name, value in self._environ.items() if name and name not in withheld})
        job = Job(entry="toolserver", cwd=os.fsencode(self._places.project), environ=variables, kept=True)
        return job, Setup(*self._shell, self._policy.command_limits)

    @cached_property
    def _inside(self) -> "Servers":
        return self._new_servers()

    @cached_property
    def _outside(self) -> "Servers":
        return self._new_servers()

    def _new_servers(self) -> "Servers":
        from pi_sandbox.host.toolbox.servers import Servers

        self._started.append(Servers(self._gates, self, self._show_count))
        return self._started[-1]

    def _servers_alive(self) -> "list[ToolServer]":
        return [server for servers in self._started for server in servers.all]

    def _show_count(self) -> None:
        count = sum(server.background for server in self._servers_alive())
        self._ui.set_footer("jobs", f"{count} job{'s' * (count != 1)}" if count else None)

    @cached_property
    def _confinement(self) -> "Confinement":
        from pi_sandbox.host.toolbox.confinement import Confinement

        return Confinement(
            self._places,
            self._environ,
            self._credential_variables,
            read_only=self._access == "read-only",
            loaded=self._loaded,
            skills=self._skills,
            warn=self._say_once,
        )

    @cached_property
    def _allowed(self) -> "Allowed":
        from pi_sandbox.host.toolbox.allowed import Allowed

        read_only = self._access == "read-only"
        return Allowed(self._places, self._policy, self._ui, self._audit, self._say_once, read_only=read_only)

    @cached_property
    def _reports(self) -> "Reports":
        from pi_sandbox.host.toolbox.reports import Reports

        return Reports(self._allowed, self._ui, self._audit, self._say_once)

    def _say_once(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            self._ui.notify(None, one_line(_valid(notice), 1000), "warning")


def _make(path: str, *, is_file: bool) -> None:
    """The kernel can open to a jail only what exists."""
    from pi_sandbox.undo.records import open_folder

    folder, name = os.path.split(path)
    if not os.path.lexists(folder):
        _make(folder, is_file=False)
    try:
        parent = open_folder(folder)
        try:
            if is_file:
                os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent))
            else:
                os.mkdir(name, dir_fd=parent)
        finally:
            os.close(parent)
    except OSError as error:
        raise ToolError(f"{_valid(path)}: {error.strerror}") from None


def _valid(text: str) -> str:
    """A path in it may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()
