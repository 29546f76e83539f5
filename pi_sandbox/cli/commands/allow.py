"""Let the agent's tools use a path, host, socket or variable, or run a command outside the sandbox."""

import argparse

from pi_core.errors import UserError
from pi_sandbox.access import allowances
from pi_sandbox.access.allowances import KINDS, Allowance, Scope
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.places import Places
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.policy import load_policy

_EXAMPLES = """examples:
  pi-sandbox allow                          list what is saved
  pi-sandbox allow read ~/notes
  pi-sandbox allow write ../shared-library
  pi-sandbox allow --global net '*.example.com'
  pi-sandbox allow net localhost:5432
  pi-sandbox allow socket "$SSH_AUTH_SOCK"
  pi-sandbox allow env DATABASE_URL
  pi-sandbox allow command 'git push'       this exact command may leave the sandbox unasked
  pi-sandbox allow --remove command 'git push'
"""


def main(argv: list[str]) -> int:
    parser = parser_for("allow", __doc__)
    parser.epilog, parser.formatter_class = _EXAMPLES, argparse.RawDescriptionHelpFormatter
    parser.add_argument("--global", dest="everywhere", action="store_true", help="for all projects, not this one alone")
    parser.add_argument("--remove", action="store_true", help="take it back")
    parser.add_argument("kind", nargs="?", choices=(*KINDS, "list"), default="list")
    parser.add_argument("value", nargs="?", help="a path, a host, a variable's name, or one whole command in quotes")
    options = parser.parse_intermixed_args(_kind_apart(argv))
    places = Places.find()
    if options.kind == "list" and not options.remove:
        _show(places)
    elif options.kind == "list" or not (options.value or "").strip():
        parser.error(f"say one of: {', '.join(f'{kind} {row[0]}' for kind, row in KINDS.items())}")
    else:
        scope: Scope = "global" if options.everywhere else "project"
        (_remove if options.remove else _add)(places, scope, Allowance(options.kind, options.value))
    return 0


def _kind_apart(argv: list[str]) -> list[str]:
    """Refusals and `--allow` write KIND:VALUE as one word."""
    for at, word in enumerate(argv):
        if not word.startswith("-"):
            kind, colon, value = word.partition(":")
            return [*argv[:at], kind, value, *argv[at + 1 :]] if colon and kind in KINDS else argv
    return argv


def _show(places: Places) -> None:
    policy, lines = load_policy(), []
    for scope in ("project", "global"):
        for allowance in allowances.load(scope, places):
            notes = ["all projects"] * (scope == "global")
            notes += ["forbidden by the policy"] * bool(allowances.forbidding(policy, allowance, places))
            lines.append(f"{allowance.kind:8}{allowance.value!r}" + "".join(f"  ({note})" for note in notes))
    say("\n".join(lines) or "Nothing is saved for this project. See `pi-sandbox allow --help`.")


def _add(places: Places, scope: Scope, given: Allowance) -> None:
    allowance = allowances.parse(str(given), places)
    if file := allowances.forbidding(load_policy(), allowance, places):
        raise UserError(f"The administrator's policy {file} forbids {allowance}. Nothing was saved.")
    allowances.check(allowance, places)
    _save(places, scope, allowance, remove=False)
    if allowance.kind == "command":
        say("It runs with your files, credentials and network. So does any project file that it runs or reads.")


def _remove(places: Places, scope: Scope, given: Allowance) -> None:
    saved = allowances.load(scope, places)
    allowance = given if given in saved else allowances.parse(str(given), places)
    if allowance not in saved:
        where = "all projects" if scope == "global" else "this project"
        remedy = "`pi-sandbox allow` lists what is."
        if scope == "project" and allowance in allowances.load("global", places):
            remedy = "It is saved for all: add --global."
        raise UserError(f"{allowance.kind} {allowance.value!r} is not saved for {where}. {remedy}")
    _save(places, scope, allowance, remove=True)


def _save(places: Places, scope: Scope, allowance: Allowance, *, remove: bool) -> None:
    allowances.save(scope, places, allowance, remove=remove)
    audit = Audit(places)
    audit.record("grant", None, f"tools: {'remove' if remove else 'allow'} {' '.join(allowance)}", scope=scope)
    audit.close()
    where = "all projects" if scope == "global" else places.project
    say(f"{'Removed' if remove else 'Saved'} for {where}: {allowance.kind} {allowance.value!r}")
