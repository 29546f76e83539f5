"""The trust store as the commands see it: the saved decisions, the extensions found, and the consent prompt."""

import argparse
import sys
from typing import Self

from pi_core.errors import UserError
from pi_core.settings import load_settings
from pi_sandbox.cli.commands.console import say
from pi_sandbox.kernel.paths import absolute
from pi_sandbox.packages import catalog, discovery, sources
from pi_sandbox.packages.discovery import Found
from pi_sandbox.places import Places
from pi_sandbox.trust import changes, decisions, grants
from pi_sandbox.trust.admission import find_extensions
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.candidate import Candidate, Reader
from pi_sandbox.trust.consent import Answer, Question
from pi_sandbox.trust.policy import load_policy


def add_answers(parser: argparse.ArgumentParser) -> "argparse._MutuallyExclusiveGroup":
    parser.add_argument("--diff", action="store_true", help="show the lines changed since your last answer")
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--yes", dest="answer", action="store_const", const="asked", help="answer: yes, as asked")
    group.add_argument(
        "--free", dest="answer", action="store_const", const="free", help="answer: load, but grant nothing"
    )
    return group


class TrustStore:
    def __init__(self) -> None:
        self.places = Places.find()
        self.policy = load_policy()
        self.saved = decisions.load(self.places)
        self.audit = Audit(self.places)
        self._reader = Reader(self.places, self.policy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.audit.close()

    def extensions(self, *named: str) -> list[Found]:
        settings = load_settings(self.places.agent_dir, None)
        return find_extensions(self.places, self.policy, settings, self.saved, named)

    def find(self, name: str) -> Found:
        """By name, by source, or by path for one that is loaded with -e."""
        every = self.extensions()
        if catalog.is_source(name):
            every = [found for found in every if sources.identity(found.source) == sources.identity(name)]
            every = every or [found for found in self.extensions(name) if found.trial]
            if every[0].problem:
                raise UserError(f"{name} cannot load. Run `pi-sandbox install {name}`, or start once with -e {name}.")
            return every[0]
        is_path = "/" in name or name.endswith(discovery.SUFFIXES)
        if is_path and all(found.name != name for found in every):
            at_path = discovery.at_path(absolute(name, self.places.project), "cli", 1)
            if at_path[0].problem or len(at_path) > 1:
                raise UserError(f"{name}: {at_path[0].problem or 'it holds several extensions. Name one.'}")
            known = [found for found in [*every, *self.extensions(name)] if at_path[0].files[0] in found.files]
            every, name = known, known[0].name
        found = catalog.pick(every, name)
        if found.origin == "policy":
            raise UserError(f"{name} is a guard that the policy requires. Only your administrator can change it.")
        return found

    def awaits_trust(self, found: Found) -> bool:
        return found.origin == "project" and not self.saved.projects.get(str(self.places.project))

    def installed_name(self, name: str) -> str:
        """The name that it was installed under, given that, its source or the name of an extension in it."""
        installed = catalog.installed_folder(self.places)
        keys = [found.key for found in self.extensions() if found.name == name]
        holders = [held for held in self.saved.installed if any(key.startswith(f"{installed / held}/") for key in keys)]
        wanted = sources.identity(name if sources.is_remote(name) else absolute(name, self.places.project))
        holders += [held for held, source in self.saved.installed.items() if sources.identity(source) == wanted]
        if name in self.saved.installed or holders:
            return name if name in self.saved.installed else holders[0]
        known = ", ".join(self.saved.installed) or "none"
        raise UserError(
            f"{name!r} was not installed with `pi-sandbox install`. Those that were: {known}."
            " To drop a package that Pi installed, take it out of settings.json."
        )

    def read(self, found: Found) -> Candidate:
        try:
            return self._reader.read(found)
        except UserError as error:
            raise UserError(f"Extension {found.name} cannot load: {error}") from None

    def full_digest(self, one: Candidate) -> str | None:
        """The hash that a policy would check. An own extension has none when it could not be pinned."""
        try:
            return self._reader.read(one.found, pin=True).digest
        except UserError:
            return None

    def ask(self, question: Question, arguments: argparse.Namespace) -> Answer:
        """Shows the question. The answer is a flag's, or else the person's."""
        dialog = question.dialog(self.saved)
        for one in question.candidates if arguments.diff else ():
            if before := self.saved.extensions.get(one.found.key):
                say("\n".join(changes.diff(one, before.digest, self.places)))
        say(f"{dialog.title}\n\n{dialog.message}\n")
        answer: Answer | None = arguments.answer
        if answer:
            return answer
        if not (sys.stdin and sys.stdin.isatty()):
            raise UserError("Nothing was changed, since there is no terminal to ask in. Answer with --yes or --free.")
        choices = {str(number): label for number, label in enumerate(dialog.options, 1)}
        say("\n".join(f"  {number}. {label}" for number, label in choices.items()))
        try:
            while (typed := input(f"Choose 1 to {len(choices)}: ").strip()) not in choices:
                pass
        except EOFError:
            raise UserError("No answer, so nothing was changed.") from None
        return question.choices()[choices[typed]]

    def settle(self, question: Question, arguments: argparse.Namespace) -> Answer:
        """Asks, saves the answer, and installs what a yes needs."""
        answer = self.ask(question, arguments)
        question.save(answer, self.audit)
        if answer != "no":
            self.install_dependencies(question.candidates)
        return answer

    def install_dependencies(self, candidates: list[Candidate]) -> None:
        import anyio

        from pi_sandbox.kernel.support import unavailable
        from pi_sandbox.packages.dependencies import install

        if unavailable():
            return  # Nothing will load here that needed consent to run at all.
        for one in candidates:
            packages = grants.of_kind("package", one.asked)
            if packages and not self.policy.forbids(packages[0], one.found.origin, self.places.project):
                anyio.run(install, one.manifest.dependencies, self.places, say)
