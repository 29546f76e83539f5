"""The agent's seven tools. Their arguments are prepared here; they run in the tool server, never in the host."""

import os
import sys
from collections.abc import Callable, Collection, Mapping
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
from pi_sandbox.kernel.support import unavailable
from pi_sandbox.places import Places
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.policy import ToolAccess
from pi_sandbox.wire.gate import Question, Refusal
from pi_sandbox.wire.jobs import Job, encoded

if TYPE_CHECKING:
    from pi_sandbox.host.toolbox.confinement import Confinement
    from pi_sandbox.host.toolbox.exceptions import Exceptions
    from pi_sandbox.host.toolbox.servers import Servers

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
        exceptions_allowed: bool,
        variables: Callable[[], dict[str, str]] = dict,
        loaded: Callable[[], list[str]] = list,
    ) -> None:
        """`variables` tells each command about the session. `loaded` is what later runs load without asking."""
        self._gates, self._places, self._access, self._ui, self._audit = gates, places, access, ui, audit
        self._environ, self._credential_variables = environ, credential_variables
        self._shell, self._exceptions_allowed = (shell_path, command_prefix), exceptions_allowed
        self._variables, self._loaded = variables, loaded
        self._confined = access != "full" and not (unconfined and unavailable())
        self._started: list[Servers] = []
        self._said: set[str] = set()
        # The calls under way, as a person would know them.
        self._doing: list[str] = []
        # What the model has not heard of yet.
        self._refusals: dict[Refusal, None] = {}
        self._guarded = guarded.Questions(ui, audit, None, may_ask=exceptions_allowed)
        self.description = access if self._confined or access == "full" else "unconfined"
        bash = specs.BASH
        if self._confined:
            extra = {"outsideSandbox": _OUTSIDE} if exceptions_allowed else {}
            parameters = bash.parameters | {"properties": bash.parameters["properties"] | extra}
            bash = replace(bash, parameters=parameters, prompt_guidelines=(_CONFINED[access],))
        every = (specs.READ, bash, specs.EDIT, specs.WRITE, specs.GREP, specs.FIND, specs.LS)
        self.tools: list[Tool] = [BuiltIn(self, spec, str(places.home)) for spec in every]

    async def aclose(self) -> None:
        for servers in self._started:
            await servers.aclose()
        if self._started and self._confined:
            self._confinement.close()
        if output := sys.modules.get("pi_core.tools.output"):  # A run with no command need not import it.
            output.remove_saved()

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
        server = await (self._outside if outside else self._inside).current()
        self._doing.append(doing := arguments["command"] if tool == "bash" else f"{tool} {arguments.get('path')}")
        try:
            result = await server.run(tool, arguments, progress, self._variables() if tool == "bash" else {})
        except ToolError as error:
            raise ToolError(str(error) + self._notes(server.job, str(error), failed=True)) from None
        finally:
            self._doing.remove(doing)
        if result.content and isinstance(first := result.content[0], TextContent):
            shown = first.text if result.is_error or tool == "bash" else ""
            if notes := self._notes(server.job, shown, failed=result.is_error):
                result.content[0] = TextContent(first.text + notes)
        return result

    # What the gate says.

    async def question(self, question: Question) -> bool:
        doing = "\n\n".join(map(guarded.numbered, self._doing)) or "A background command wants it."
        with self._inside.timeouts_paused():
            refusal = await self._guarded.ask(question, self._gates.run, doing)
        if refusal:
            self.refusal(refusal)
        return not refusal

    def refusal(self, refusal: Refusal) -> None:
        if len(self._refusals) < _MAX_REPORTS:
            self._refusals[refusal] = None
            self._audit.record("refusal", None, guarded.describe(refusal))
            if refusal.kind == "journal" or not self._ui.has_ui:
                self._say_once(guarded.describe(refusal))

    # The servers.

    @cached_property
    def _inside(self) -> "Servers":
        if self._confined:
            return self._servers(lambda namespaces: self._confinement.job(self._gates.run, namespaces))
        return self._unconfined(self._environ)

    @cached_property
    def _outside(self) -> "Servers":
        return self._unconfined({k: v for k, v in self._environ.items() if k not in self._credential_variables})

    def _unconfined(self, environ: Mapping[str, str]) -> "Servers":
        """Confines nothing, but ends what a command leaves running."""
        variables = encoded({name: value for name, value in environ.items() if name})
        job = Job(entry="toolserver", cwd=os.fsencode(self._places.project), environ=variables, kept=True)
        return self._servers(lambda _: job)

    def _servers(self, job: Callable[[bool], Job]) -> "Servers":
        from pi_sandbox.host.toolbox.servers import Servers
        from pi_sandbox.wire.tools import Setup

        self._started.append(Servers(self._gates, self, Setup(*self._shell), job))
        return self._started[-1]

    @cached_property
    def _confinement(self) -> "Confinement":
        from pi_sandbox.host.toolbox.confinement import Confinement

        return Confinement(
            self._places,
            self._environ,
            self._credential_variables,
            self._exceptions,
            read_only=self._access == "read-only",
            loaded=self._loaded,
            warn=self._say_once,
        )

    @cached_property
    def _exceptions(self) -> "Exceptions":
        from pi_sandbox.host.toolbox.exceptions import Exceptions

        kinds = ("read", "write", "command") if self._access == "workspace" else ("read",)
        allowed = kinds if self._exceptions_allowed else ()
        return Exceptions(self._places, self._ui, self._audit, allowed, self._say_once)

    def _notes(self, job: Job, text: str, *, failed: bool) -> str:
        from pi_sandbox.host.toolbox.messages import explanation, looks_refused

        refusals, self._refusals = self._refusals, {}
        notes = f"\n\n[Sandbox: {' '.join(map(guarded.describe, refusals))}]" if refusals else ""
        is_guarded = bool(refusals) and all(refusal.kind != "write" for refusal in refusals)
        if job.spec and not is_guarded and (refusals or (text and looks_refused(text, failed))):
            can_ask, saved = self._exceptions.can_ask, self._exceptions.saved("command")
            notes += f"\n\n{explanation(self._confinement.writable, job.spec.namespaces, can_ask, saved)}"
        return _valid(notes)

    def _say_once(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            self._ui.notify(None, one_line(_valid(notice), 1000), "warning")


def _valid(text: str) -> str:
    """A path in it may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()
