"""Decides which extensions load, and with what.

For a project the order is: the command line, the `project_trust` verdict, saved decisions, one question.
With none of these, nothing of it loads. The policy then has the last word on every extension.
"""

import os
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.events import ProjectTrustResult
from pi_core.resources.source import Package
from pi_core.settings import Settings
from pi_core.text import one_line
from pi_core.ui import Ui
from pi_sandbox.kernel.paths import absolute
from pi_sandbox.packages import catalog
from pi_sandbox.packages.discovery import Found
from pi_sandbox.places import Places
from pi_sandbox.trust import decisions, grants
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.candidate import Candidate, Reader
from pi_sandbox.trust.decisions import Decision, Decisions
from pi_sandbox.trust.plan import Plan
from pi_sandbox.trust.planner import Planner
from pi_sandbox.trust.policy import Policy


class AdmissionOptions(Struct, kw_only=True):
    extensions: list[str] = []
    no_extensions: bool = False
    approve: bool | None = None
    grants: list[str] = []
    timeout: float | None = None
    # The names of the MCP servers to start. None is all of them, unless `no_extensions` is set.
    servers: list[str] | None = None


def find_extensions(
    places: Places, policy: Policy, settings: Settings, saved: Decisions, named: Sequence[str]
) -> list[Found]:
    guards = [rules.guards for rules in policy.files.values()]
    most = policy.limits.extensions
    every = catalog.find_all(places, settings, guards=guards, installed=saved.installed, named=named, most=most)
    if saved.extensions and any(found.package for found in every):
        from pi_sandbox.trust.migration import merge_decisions

        merge_decisions(every, saved, places, policy)
    return every


class Admission:
    """Call `own`, then `others`. Each `own` looks afresh for extensions, and each call reads their files afresh."""

    def __init__(
        self, places: Places, policy: Policy, audit: Audit, options: AdmissionOptions, settings: Settings
    ) -> None:
        self._places = places
        self._policy = policy
        self._audit = audit
        self._options = options
        self._settings = settings
        self._planner = Planner(places, policy, audit, options.grants, options.timeout)
        self._every: list[Found] | None = None
        self._own_count = 0
        # Admitted packages that have no code, and so no worker.
        self._without_code: list[Plan] = []
        self._project_servers: list[Plan] = []

    async def own(self, ui: Ui) -> list[Plan]:
        """Raises UserError when one cannot load, since it may be a guard."""
        for source in filter(catalog.is_source, self._options.extensions):
            await self._fetch(source, ui)
        saved = decisions.load(self._places)
        self._find(saved)
        candidates = self._read([found for found in self._enabled(saved) if found.own and not found.server], saved, ui)
        if len(candidates) > self._policy.limits.extensions:
            raise UserError(f"At most {self._policy.limits.extensions} extensions can load. Disable some.")
        if unasked := [one for one in candidates if one.asked and self._asks_for_more(one, saved)]:
            saved = await self._ask(ui, unasked, saved, project=False)
        plans = []
        for one in candidates:
            decision = one.decision(saved)
            if one.asked and self._asks_for_more(one, saved):
                missing = ", ".join(grant for grant in one.asked if grant not in self._planner.held(one, decision))
                advice = f"To allow that, run `pi-sandbox grant {one_line(one.found.path, 1000)}`."
                ui.notify(None, f"{one.found.name} is inside a project, so it lacks {missing}. {advice}", "warning")
            plans += await self._planner.plan(one, decision, ui)
        self._own_count = len(plans)
        return plans

    def project_needs_trust(self) -> bool:
        """Whether `project_trust` is to be sent."""
        return self._options.approve is None and self._project_has_content(decisions.load(self._places))

    async def others(
        self, ui: Ui, verdict: ProjectTrustResult | None, *, ask_again: bool = False
    ) -> tuple[list[Plan], bool]:
        preset = self._preset_answer(verdict, ask_again)
        saved = decisions.load(self._places)
        if ask_again:
            self._find(saved)
        project = str(self._places.project)
        unsettled = preset is None and (ask_again or project not in saved.projects)
        unsettled = unsettled and (ask_again or self._project_has_content(saved))
        trusted = saved.projects.get(project, False) if preset is None else preset
        wanted = trusted or (unsettled and ui.mode == "tui")
        enabled = [found for found in self._enabled(saved) if not found.own]
        candidates = self._read([found for found in enabled if wanted or found.origin == "installed"], saved, ui)

        def needs_answer(one: Candidate) -> bool:
            if one.found.origin == "project" and (preset is not None or unsettled):
                return unsettled
            decision = one.decision(saved)
            return decision is None or (one.found.trial and not decision.load)

        if unsettled or any(map(needs_answer, candidates)):
            saved = await self._ask(ui, list(filter(needs_answer, candidates)), saved, project=unsettled)
            trusted = saved.projects.get(project, False) if preset is None else preset
        if unsettled and project not in saved.projects:
            advice = "Run `pi-sandbox trust`, or pass --approve for one run."
            ui.notify(None, f"This project is not trusted, so its extensions and settings are left out. {advice}")
        if preset and verdict and verdict.remember and self._options.approve is None:
            saved = self._remember([one for one in candidates if one.found.origin == "project"])
        return await self._plan_others(candidates, saved, trusted, preset, ui), trusted

    async def servers(self, ui: Ui, trusted: bool) -> list[Plan]:
        """After `others`. A project's server takes the place of the user's of that name."""
        if not any(found.server for found in self._every or ()):
            return []
        saved, own = decisions.load(self._places), []
        replaced = {plan.server.name.replace("-", "_") for plan in self._project_servers if plan.server}
        for found in self._enabled(saved):
            if (server := found.server) and found.own and server.name.replace("-", "_") not in replaced:
                server = server if trusted else replace(server, override=None)
                if server.is_enabled:
                    own.append(replace(found, server=server))
        plans = list(self._project_servers)
        for one in self._read(own, saved, ui):
            plans += await self._planner.plan(one, one.decision(saved), ui)
        return plans

    def packages(self, plans: list[Plan], ui: Ui) -> list[Package]:
        """The skills, templates and themes of Pi packages, given the extensions that have loaded."""
        plans = [plan for plan in plans if plan.language == "typescript" and plan.origin in ("installed", "cli")]
        plans += self._without_code
        if not (plans or self._settings.packages):
            return []
        from pi_sandbox.trust.package_resources import find_packages

        return find_packages(plans, self._every or [], self._settings, str(self._places.agent_dir), ui)

    def _preset_answer(self, verdict: ProjectTrustResult | None, ask_again: bool) -> bool | None:
        """The answer about the project that needs no person: the command line's, or else the verdict."""
        if self._options.approve is not None:
            if ask_again:
                raise UserError("--approve or --no-approve decides for this run. Start without it to be asked.")
            return self._options.approve
        if not verdict or verdict.trusted == "undecided" or ask_again:
            return None
        if verdict.remember:
            self._audit.record("grant", None, f"project_trust said {verdict.trusted}, to be remembered")
            with decisions.editing(self._places) as saved:
                saved.projects[str(self._places.project)] = verdict.trusted == "yes"
        return verdict.trusted == "yes"

    async def _plan_others(
        self, candidates: list[Candidate], saved: Decisions, trusted: bool, preset: bool | None, ui: Ui
    ) -> list[Plan]:
        plans: list[Plan] = []
        self._without_code, self._project_servers = [], []
        most = self._policy.limits.extensions
        # From the most trusted down, so that a project cannot crowd out what the user installed.
        for one in sorted(candidates, key=lambda one: one.found.origin == "project"):
            decision = one.decision(saved)
            if one.found.origin == "project":
                if not trusted:
                    continue
                if preset and (self._options.approve or not decision or not decision.load):
                    decision = Decision()
            if one.found.trial and not (decision and decision.load) and ui.mode != "tui":
                decision = Decision()
            if decision is None:
                command = "trust" if one.found.origin == "project" else f"grant {one.found.name}"
                state = "has changed" if one.found.key in saved.extensions else "is new"
                self._leave_out(one.found, f"it {state}. Run `pi-sandbox {command}` to review it.", saved, ui)
            elif decision.load and self._own_count + len(plans) >= most:
                self._leave_out(one.found, f"at most {most} extensions can load. Disable some.", saved, ui)
            elif decision.load:
                admitted = (
                    self._project_servers if one.found.server else plans if one.found.runs else self._without_code
                )
                admitted += await self._planner.plan(one, decision, ui)
        return sorted(plans, key=lambda plan: plan.origin != "project")

    def _find(self, saved: Decisions) -> list[Found]:
        first = self._every is None
        self._every = find_extensions(self._places, self._policy, self._settings, saved, self._options.extensions)
        run_grants = self._planner.run_grants
        for name in list(run_grants) if first else ():
            found = catalog.pick(self._every, name)
            if found.origin == "policy":
                raise UserError(f"{name} is the policy's guard, so --grant cannot change it. Leave that out.")
            if found.name != name:
                run_grants.setdefault(found.name, []).extend(run_grants.pop(name))
        return self._every

    async def _fetch(self, source: str, ui: Ui) -> None:
        from anyio import from_thread, to_thread

        from pi_sandbox.packages.fetch import fetch_trial

        def progress(line: str) -> None:
            from_thread.run_sync(ui.notify, None, line)

        try:
            allowed = self._policy.allows_dependencies
            await to_thread.run_sync(fetch_trial, source, self._places, progress, allowed, abandon_on_cancel=True)
        except OSError as error:
            raise UserError(f"Cannot fetch {one_line(source)}: {error}. Put that right and try again.") from None

    def _enabled(self, saved: Decisions) -> list[Found]:
        every = self._find(saved) if self._every is None else self._every
        # One of the user's own that -e names as well keeps its place, and loads.
        named = {os.path.realpath(absolute(path, self._places.project)) for path in self._options.extensions}
        enabled = []
        for found in every:
            is_named = found.own and not named.isdisjoint((*found.files, found.root, os.path.dirname(found.root)))
            if found.server:
                names = self._options.servers
                wanted = not self._options.no_extensions if names is None else found.server.name in names
                enabled += saved.enabled_part(found) if wanted and (found.own or found.server.enabled) else []
            elif is_named or found.trial or found.origin in ("cli", "policy"):
                enabled.append(found)
            elif not self._options.no_extensions:
                enabled += saved.enabled_part(found)
        return enabled

    def _project_has_content(self, saved: Decisions) -> bool:
        return any(found.origin == "project" for found in self._enabled(saved)) or bool(
            catalog.project_files(self._places)
        )

    def _read(self, every: list[Found], saved: Decisions, ui: Ui) -> list[Candidate]:
        reader = Reader(self._places, self._policy)
        candidates = []
        for found in every:
            try:
                one = reader.read(found)
                self._policy.applying_to(found.origin, found.source).check_hash(one.digest)
                candidates.append(one)
            except UserError as error:
                self._leave_out(found, str(error), saved, ui)
        return candidates

    def _leave_out(self, found: Found, cause: str, saved: Decisions, ui: Ui) -> None:
        """One granted `on_failure:stop` may be a guard, so it also stops start-up when it has changed or is broken."""
        held = list(self._planner.run_grants.get(found.name, ()))
        if not (found.origin == "project" and self._options.approve):
            for key, decision in saved.extensions.items():
                if key == found.key or key.startswith(f"{found.key}/"):
                    held += decision.granted
        self._planner.leave_out(found, cause, ui, stops=grants.STOP in held or found.trial)

    async def _ask(self, ui: Ui, candidates: list[Candidate], saved: Decisions, *, project: bool) -> Decisions:
        if ui.mode != "tui":
            return saved
        from pi_sandbox.trust.consent import Question

        question = Question(self._places, self._policy, candidates, project=project)
        if answer := question.choices().get(str(await ui.ask(None, question.dialog(saved)))):
            question.save(answer, self._audit)
        return decisions.load(self._places)

    def _remember(self, candidates: list[Candidate]) -> Decisions:
        """A remembered yes holds for these bytes, with the free powers."""
        with decisions.editing(self._places) as saved:
            for one in candidates:
                if one.decision(saved) is None:
                    saved.extensions[one.found.key] = Decision(one.digest, True, one.asked)
        return saved

    def _asks_for_more(self, one: Candidate, saved: Decisions) -> bool:
        decision = one.decision(saved) or Decision()
        return not {*decision.asked, *self._planner.held(one, decision)}.issuperset(one.asked)
