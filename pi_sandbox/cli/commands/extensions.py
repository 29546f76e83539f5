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
    # Whether it is asked about further needs, and those that were refused for good.
    asks: bool = False
    refused: list[str] = []
    # The entries of a package that are turned off.
    disabled: list[str] = []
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
            _switch(store, arguments.name, arguments.action)
        elif arguments.json:
            print(json.dumps(msgspec.to_builtins([_row(store, found) for found in store.extensions()]), indent=2))
        else:
            _print_table([_row(store, found) for found in store.extensions()])
    return 0


def _switch(store: TrustStore, name: str, action: str) -> None:
    found = store.find(name)
    if found.origin == "cli" or found.trial:
        raise UserError(f"{name} loads only when you pass it to -e, so there is nothing to {action}.")
    entries = {found.entry_name(entry): found.entry_key(entry) for entry in found.entries if found.package}
    name, key = (name, entries[name]) if name in entries else (found.name, found.key)
    cleared = [key] if name in entries else [key, *entries.values()]
    with decisions.editing(store.places) as saved:
        if action == "enable" and name in entries and found.key in saved.disabled:
            raise UserError(f"All of {found.name} is disabled. Run `pi-sandbox extensions enable {found.name}`.")
        saved.disabled = [other for other in saved.disabled if other not in cleared] + [key] * (action == "disable")
    store.audit.record("disable", name, f"{action}d by command", path=key)
    say(f"{name} is {action}d. A running agent needs /reload.")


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
        row.asks = not one.manifest.lists_all and found.origin != "policy"
        row.refused = decision.refused if decision else []
        row.not_granted = [grant for grant in one.given + one.asked if grant not in row.granted]
    if found.origin != "policy":
        if not store.saved.enabled_part(found) or (found.server and not found.server.enabled):
            row.state = "disabled"
        elif found.package:
            row.disabled = [found.entry_name(e) for e in found.entries if found.entry_key(e) in store.saved.disabled]
    return row


def _print_table(rows: list[Row]) -> None:
    if not rows:
        return say("No extensions. Add one with `pi-sandbox install` or `pi-sandbox new`.")
    width = max(4, *(len(row.name) for row in rows))
    say(f"{'NAME':{width}}  ORIGIN     STATE      PERMISSIONS")
    for row in rows:
        lists = {"not granted": row.not_granted, "refused": row.refused, "disabled": row.disabled}
        notes = [f"{label}: {', '.join(names)}" for label, names in lists.items() if names]
        notes += ["asks when it needs more"] if row.asks else []
        lacks = f" ({'; '.join(notes)})" if notes else ""
        held = one_line(row.problem, 1000) if row.problem else (", ".join(row.granted) or "free powers") + lacks
        say(f"{row.name:{width}}  {row.origin:9}  {row.state:9}  {held}")
