"""Give an extension permissions from now on. For code that is not your own, they hold until it changes."""

import argparse
import os
from pathlib import Path

from pi_core.errors import UserError
from pi_sandbox.access.file_grants import check_grant
from pi_sandbox.access.worker_jail import check_variable
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.cli.commands.store import TrustStore, add_answers
from pi_sandbox.packages import programs
from pi_sandbox.packages.discovery import Found
from pi_sandbox.trust import decisions, grants, permissions
from pi_sandbox.trust.candidate import Candidate
from pi_sandbox.trust.consent import Question
from pi_sandbox.trust.decisions import Decision
from pi_sandbox.trust.planner import why_refused


def main(argv: list[str]) -> int:
    parser = parser_for("grant", __doc__)
    parser.add_argument("name", help="an extension's name, or the path that you give to -e")
    parser.add_argument(
        "permissions", nargs="*", default=[], help="such as steer read:src; with none, review what it asks for"
    )
    add_answers(parser)
    arguments = parser.parse_intermixed_args(argv)
    with TrustStore() as store:
        one = store.read(store.find(arguments.name))
        if store.awaits_trust(one.found):
            raise UserError(f"{one.found.name} is this project's, which is not trusted. Run `pi-sandbox trust` first.")
        if arguments.permissions:
            _add(store, one, grants.expand(grants.split(arguments.permissions), one.asked))
        else:
            _review(store, one, arguments)
    return 0


def _review(store: TrustStore, one: Candidate, arguments: argparse.Namespace) -> None:
    if one.found.own and not one.asked:
        raise UserError(
            f"{one.found.name} is your own, and has what its manifest or entry lists. Name a permission to add."
        )
    store.settle(Question(store.places, store.policy, [one]), arguments)
    say("Saved.")


def _add(store: TrustStore, one: Candidate, added: list[str]) -> None:
    found = one.found
    for grant in added:
        _check(store, found, grant)
    with decisions.editing(store.places) as saved:
        decision = one.decision(saved) or Decision(one.pin)
        if not found.own and found.key in saved.extensions and not one.decision(saved):
            raise UserError(f"{found.name} has changed. Review it first with `pi-sandbox grant {found.name}`.")
        decision.load = True
        decision.answer(list(dict.fromkeys(added)), True)
        saved.extensions[found.key] = decision
    store.audit.record("grant", found.name, "granted", digest=one.digest, permissions=added)
    say(f"{found.name} may now:")
    for grant in decision.granted:
        say(f"  - {grants.describe(grant)} [{grant}]")
    for risk in permissions.risks(one.given + decision.granted, is_server=bool(found.server)):
        say(f"  ! Risk: {risk}.")


def _check(store: TrustStore, found: Found, grant: str) -> None:
    """Raises UserError for a grant that would be dropped, or would stop the extension from loading."""
    places = store.places
    if reason := why_refused(grant, found.origin, store.policy, places):
        raise UserError(f"{grant} cannot be granted: {reason}.")
    check_grant(grant, places, [Path(other.path) for other in (found, *store.extensions())])
    if grant.startswith(("env:", "secret:")):
        from pi_core.providers.models import Models

        models = Models(places.agent_dir, programs.environment(places))
        check_variable(grant.partition(":")[2].partition("@")[0], os.environ, models.credential_variables())
