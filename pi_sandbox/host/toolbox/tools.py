"""The agent's seven tools. Their arguments are prepared here; they run in the tool server, never in the host."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.messages import TextContent
from pi_core.text import one_line
from pi_core.tool import Progress, Tool, ToolError, ToolResult, ToolSpec, text_result
from pi_core.tools import specs
from pi_core.tools.arguments import prepare, validate
from pi_core.ui import Ui
from pi_sandbox.kernel.support import unavailable
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.places import Places
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.policy import ToolAccess

if TYPE_CHECKING:
    from pi_sandbox.access.workspace import Workspace
    from pi_sandbox.host.toolbox.environment import Scratch
    from pi_sandbox.host.toolbox.exceptions import Exceptions
    from pi_sandbox.host.toolbox.jail import Jail, Planner

_CONFINED = {
    "workspace": "Tools run in a sandbox: they write only in the project and in $TMPDIR, and have no network.",
    "read-only": "Tools run in a sandbox: they cannot change the project, and have no network.",
}
_OUTSIDE = specs.field("boolean", "Ask the user to let this command run outside the sandbox. Only when it must")
_MAX_REPORTS = 10


class BuiltIn:
    def __init__(self, toolbox: "Toolbox", spec: ToolSpec, home: str) -> None:
        self.spec = spec
        self._toolbox, self._home = toolbox, home

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return prepare(self.spec.name, arguments, self._home)

    async def run(self, call_id: str, arguments: dict[str, Any], progress: Progress) -> ToolResult:
        # An extension may have rewritten them since they were prepared.
        return await self._toolbox.run(self.spec.name, validate(self.spec.name, arguments), progress)


class Toolbox:
    def __init__(
        self,
        zygote: Zygote,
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
        exceptions_allowed: bool,
    ) -> None:
        self._zygote, self._places, self._access, self._ui, self._audit = zygote, places, access, ui, audit
        self._environ, self._credential_variables = environ, credential_variables
        self._shell, self._exceptions_allowed = (shell_path, command_prefix), exceptions_allowed
        self._confined = access != "full" and not (unconfined and unavailable())
        # What each command is told about the session.
        self.variables: Callable[[], dict[str, str]] = dict
        # Resolved paths that later runs obey, which tools may not write.
        self.obeyed: Callable[[], list[str]] = list
        self._jails: list[Jail] = []
        self._writable: list[str] = []
        self._said: set[str] = set()
        # What was undone that the model has not heard of yet.
        self._undone: list[str] = []
        self.description = access if self._confined or access == "full" else "unconfined"
        bash = specs.BASH
        if self._confined:
            extra = {"outsideSandbox": _OUTSIDE} if exceptions_allowed else {}
            parameters = bash.parameters | {"properties": bash.parameters["properties"] | extra}
            bash = replace(bash, parameters=parameters, prompt_guidelines=(_CONFINED[access],))
        every = (specs.READ, bash, specs.EDIT, specs.WRITE, specs.GREP, specs.FIND, specs.LS)
        self.tools: list[Tool] = [BuiltIn(self, spec, str(places.home)) for spec in every]

    async def aclose(self) -> None:
        for jail in self._jails:
            await jail.stop()
        if self._writable:
            self._scratch.remove()

    async def run(self, tool: str, arguments: dict[str, Any], progress: Progress) -> ToolResult:
        """Runs a call whose arguments have been validated."""
        if not self._confined and self._access == "read-only" and tool in ("bash", "write", "edit"):
            raise ToolError(f"Tool access is read-only and this machine cannot confine, so {tool} is off.")
        outside = arguments.pop("outsideSandbox", False) and self._confined
        if outside:
            try:
                await self._exceptions.permit(arguments["command"])
            except UserError as error:
                raise ToolError(str(error)) from None
        if tool == "bash":
            progress(ToolResult([]))
        variables = self.variables() if tool == "bash" else None
        try:
            result = await (self._outside if outside else self._jail).run(tool, arguments, progress, variables)
        except ToolError as error:
            raise ToolError(str(error) + self._notes(tool, text_result(str(error), is_error=True), outside)) from None
        if (notes := self._notes(tool, result, outside)) and isinstance(first := result.content[0], TextContent):
            result.content[0] = TextContent(first.text + notes)
        return result

    @cached_property
    def _jail(self) -> "Jail":
        return self._new_jail(self._plan if self._confined else lambda: (None, self._environ))

    @cached_property
    def _outside(self) -> "Jail":
        """Confines nothing, but ends what a permitted command leaves running."""
        environ = {name: value for name, value in self._environ.items() if name not in self._credential_variables}
        return self._new_jail(lambda: (None, environ))

    def _new_jail(self, plan: "Planner") -> "Jail":
        from pi_sandbox.host.toolbox.jail import Jail, wants_namespaces

        namespaces = wants_namespaces(self._environ)
        self._jails.append(Jail(self._zygote, self._places, plan, self._shell, self._report, namespaces=namespaces))
        return self._jails[-1]

    def _plan(self) -> tuple["Workspace", Mapping[str, str]]:
        from pi_sandbox.access.workspace import plan_workspace
        from pi_sandbox.host.toolbox.environment import hide_api_key_argument, jail_environment

        if reason := unavailable():
            raise ToolError(f"{reason}. To run them with no sandbox, start with --unconfined")
        hide_api_key_argument()
        places = self._places
        extra = {f"extra_{kind}": self._exceptions.saved(kind) for kind in ("read", "write")}
        read_only = self._access == "read-only"
        workspace = plan_workspace(places, self._environ, read_only=read_only, extra_obeyed=self.obeyed(), **extra)
        for notice in workspace.notices:
            self._say_once(notice)
        temp, cache = self._scratch.provide(workspace, self._environ)
        self._writable = [path for path in workspace.writable if path != cache] or [temp]
        environ = jail_environment(self._environ, self._credential_variables, places.home, cache, temp)
        if workspace.installation:
            # Python would otherwise write its caches into our installation.
            environ["PYTHONPYCACHEPREFIX"] = f"{cache}/pycache"
        return workspace, environ

    @cached_property
    def _scratch(self) -> "Scratch":
        from pi_sandbox.host.toolbox.environment import Scratch

        return Scratch(self._places)

    @cached_property
    def _exceptions(self) -> "Exceptions":
        from pi_sandbox.host.toolbox.exceptions import Exceptions

        kinds = ("read", "write", "command") if self._access == "workspace" else ("read",)
        allowed = kinds if self._exceptions_allowed else ()
        return Exceptions(self._places, self._ui, self._audit, allowed, self._say_once)

    def _notes(self, tool: str, result: ToolResult, outside: bool) -> str:
        notes = ""
        if self._undone:
            notes, self._undone = f"\n\n[Sandbox: tools may not change these. {' '.join(self._undone)}]", []
        if self._writable and not outside and result.content and (result.is_error or tool == "bash"):
            from pi_sandbox.host.toolbox.messages import explanation, looks_refused

            if notes or looks_refused(getattr(result.content[0], "text", ""), result.is_error):
                can_ask, saved = self._exceptions.can_ask, self._exceptions.saved("command")
                notes += f"\n\n{explanation(self._writable, self._jail.namespaces, can_ask, saved)}"
        return _valid(notes)

    def _report(self, reports: list[str]) -> None:
        lines = [one_line(_valid(report), 1000) for report in reports[:_MAX_REPORTS]]
        if len(reports) > _MAX_REPORTS:
            lines.append(f"So were {len(reports) - _MAX_REPORTS} more paths.")
        for line in lines:
            self._audit.record("tamper", None, line)
        self._undone = [*self._undone, *lines][-2 * _MAX_REPORTS :]
        advice = "If that was you, do it again when no command of the model's is running, in the background either."
        self._ui.notify(None, "\n".join(["A protected path changed while a tool ran.", *lines, advice]), "warning")

    def _say_once(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            self._ui.notify(None, one_line(_valid(notice), 1000), "warning")


def _valid(text: str) -> str:
    """A path in it may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()
