"""The one question about code that the user did not write, and what each answer saves."""

import os
from typing import Literal

from pi_core.text import one_line
from pi_core.ui import Dialog
from pi_sandbox.packages.catalog import project_files
from pi_sandbox.places import Places
from pi_sandbox.trust import decisions, grants, permissions
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.candidate import Candidate
from pi_sandbox.trust.decisions import Decision, Decisions
from pi_sandbox.trust.policy import Policy

Answer = Literal["no", "free", "asked"]
# "No" comes first, so that a stray Enter grants nothing.
LABELS: dict[Answer, str] = {"no": "No", "free": "Yes, with the free powers only", "asked": "Yes, as asked"}
_ASK_LATER = "Yes, and ask me when it needs more"
_UNLISTED = (
    "It does not list its permissions, so what it needs is not known yet.",
    "You will be asked about each need, such as tools, a file or a host, when it first comes up.",
    "With nobody to ask, as with -p, the need is refused and the message names the grant.",
)


class Question:
    """With `project`, the answer also settles whether the project is trusted."""

    def __init__(self, places: Places, policy: Policy, candidates: list[Candidate], *, project: bool = False) -> None:
        self.places = places
        self.policy = policy
        self.candidates = candidates
        self.project = project

    def choices(self) -> dict[str, Answer]:
        others = [one for one in self.candidates if not one.found.own]
        if others and any(grants.of_kind("package", one.asked) != one.asked for one in self.candidates):
            return {label: answer for answer, label in LABELS.items()}
        unlisted = any(not one.manifest.lists_all for one in others)
        return {LABELS["no"]: "no", _ASK_LATER if unlisted else LABELS["asked"]: "asked"}

    def dialog(self, saved: Decisions) -> Dialog:
        parts = [self._show(one, saved.extensions.get(one.found.key)) for one in self.candidates]
        if self.project and (files := project_files(self.places)):
            parts.insert(0, f"A yes uses its settings, and its instructions to the model: {', '.join(files)}")
        if self.candidates and all(one.found.own for one in self.candidates):
            title = "Allow this? The model can edit these extensions, since they are inside a project."
        else:
            title = f"Trust {one_line(str(self.places.project))}?" if self.project else "Load these extensions?"
            if not all(one.found.server for one in self.candidates):
                parts.append(f"The free powers, which every extension has: {permissions.FREE_POWERS}.")
            if any(one.manifest.dependencies for one in self.candidates):
                parts.append("Any yes installs the packages, since an extension cannot run without them.")
        if not (self.candidates or project_files(self.places)):
            parts = ["It has no extensions or settings yet. A yes covers the settings that it gets later."]
        return Dialog(kind="select", title=title, message="\n\n".join(parts), options=tuple(self.choices()))

    def save(self, answer: Answer, audit: Audit) -> None:
        with decisions.editing(self.places) as saved:
            self.apply(answer, saved, audit)

    def apply(self, answer: Answer, saved: Decisions, audit: Audit) -> None:
        if self.project:
            saved.projects[str(self.places.project)] = answer != "no"
            audit.record("grant", None, "project not trusted" if answer == "no" else "project trusted")
        for one in self.candidates:
            # It cannot run without its packages, and they get no more than it does.
            granted = {"no": [], "free": grants.of_kind("package", one.asked), "asked": one.asked}[answer]
            if one.found.own:
                before = one.decision(saved) or Decision()
                decision = Decision(
                    one.pin, True, one.asked, list(dict.fromkeys(before.granted + granted)), before.refused
                )
            else:
                decision = Decision(one.digest, answer != "no", one.asked, granted)
                if one.snapshot and decision.load:
                    one.snapshot.private_copy(self.places.code)  # The next change is shown against it.
            saved.extensions[one.found.key] = decision
            audit.record("grant", one.found.name, LABELS[answer], digest=one.digest, permissions=decision.granted)

    def _show(self, one: Candidate, before: Decision | None) -> str:
        found = one.found
        where = found.source or found.path.removeprefix(os.path.join(self.places.project, ""))
        lines = [f"{found.name} ({found.origin}: {one_line(where)})"]
        if before and not found.own and before.digest != one.digest:
            from pi_sandbox.trust.changes import summary

            what = "its entry, or a script that it names." if found.server else summary(one, before.digest, self.places)
            lines.append(f"  Changed since you last answered: {what}")
        if found.server:
            from pi_sandbox.trust.servers import describe

            lines += [f"  {line}" for line in describe(found.server)]
            lines.append("  It sees the calls that the model makes to it. It asks to:")
        elif not (found.own or one.manifest.lists_all):
            lines += [f"  {line}" for line in _UNLISTED]
            lines += ["  Its skills, prompts or manifest already need it to:"] if one.asked else []
        elif found.runs:
            lines.append("  It asks to:" if one.asked else "  It asks for the free powers only.")
        else:
            lines.append(
                "  It has no code. Its skills and prompts need it to:" if one.asked else "  It has only themes."
            )
        for grant in one.asked:
            new = "NEW: " if before and grant not in before.asked else ""
            barred = (
                ", which the policy refuses" if self.policy.forbids(grant, found.origin, self.places.project) else ""
            )
            lines.append(f"  - {new}{grants.describe(grant)} [{grant}]{barred}")
        if before and not found.own and (lost := [grant for grant in before.granted if grant not in one.asked]):
            lines.append(f"  It will no longer have: {', '.join(lost)}")
        risks = permissions.risks(one.given + one.asked, is_server=bool(found.server))
        return "\n".join([*lines, *(f"  ! Risk: {risk}." for risk in risks)])
