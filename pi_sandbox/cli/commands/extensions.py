"""List the extensions that a run in this folder would find, or turn one on or off."""

import json

import msgspec
from msgspec import Struct

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.cli.commands.store import TrustStore
from pi_sandbox.packages.discovery import Found
from pi_sandbox.trust import decisions


class Row(Struct):
    name: str
    origin: str
    path: str
    state: str = "enabled"
    digest: str | None = None
    granted: list[str] = []
    not_granted: list[str] = []
    problem: str | None = None


def main(argv: list[str]) -> int:
    parser = parser_for("extensions", __doc__)
    parser.add_argument("action", nargs="?", choices=("list", "enable", "disable"), default="list")
    parser.add_argument("name", nargs="?", help="the extension to enable or disable")
    parser.add_argument("--json", action="store_true", help="list as JSON, with hashes")
    arguments = parser.parse_args(argv)
    if (arguments.action == "list") != (arguments.name is None):
        parser.error("enable and disable take one name, and list takes none")
    with TrustStore() as store:
        if arguments.name is not None:
            _switch(store, store.find(arguments.name), arguments.action)
        elif arguments.json:
            print(json.dumps(msgspec.to_builtins([_row(store, found) for found in store.every()]), indent=2))
        else:
            _print_table([_row(store, found) for found in store.every()])
    return 0


def _switch(store: TrustStore, found: Found, action: str) -> None:
    if found.origin == "cli":
        raise UserError(f"{found.path} loads only when you pass it to -e, so there is nothing to {action}.")
    with decisions.editing(store.places) as saved:
        saved.disabled = [key for key in saved.disabled if key != found.key] + [found.key] * (action == "disable")
    store.audit.record("disable", found.name, f"{action}d by command", path=found.key)
    say(f"{found.name} is {action}d. A running agent needs /reload.")


def _row(store: TrustStore, found: Found) -> Row:
    row = Row(found.name, found.origin, found.key)
    policy = store.policy.applying_to(found.origin, found.source)
    try:
        one = store.read(found)
        row.digest = store.full_digest(one)
        policy.check_hash(one.digest)
    except UserError as error:
        row.state, row.problem = "broken", str(error)
    else:
        decision = one.decision(store.saved)
        if store.awaits_trust(found):
            row.state = "untrusted"
        elif not found.own and not decision:
            row.state = "changed" if found.key in store.saved.extensions else "new"
        elif decision and not decision.load:
            row.state = "refused"
        held = one.given + (decision.granted if decision and row.state == "enabled" else [])
        row.granted = [grant for grant in held if not policy.forbids(grant, found.origin, store.places.project)]
        row.not_granted = [grant for grant in one.given + one.asked if grant not in row.granted]
    if found.key in store.saved.disabled and found.origin != "policy":
        row.state = "disabled"
    return row


def _print_table(rows: list[Row]) -> None:
    if not rows:
        return say("No extensions. Add one with `pi-sandbox install` or `pi-sandbox new`.")
    width = max(4, *(len(row.name) for row in rows))
    say(f"{'NAME':{width}}  ORIGIN     STATE      PERMISSIONS")
    for row in rows:
        lacks = f" (not granted: {', '.join(row.not_granted)})" if row.not_granted else ""
        held = one_line(row.problem, 1000) if row.problem else (", ".join(row.granted) or "free powers") + lacks
        say(f"{row.name:{width}}  {row.origin:9}  {row.state:9}  {held}")
