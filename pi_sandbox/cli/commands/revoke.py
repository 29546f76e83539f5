"""Take granted permissions away from an extension. It still loads, with what is left."""

from pi_core.errors import UserError
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.cli.commands.store import TrustStore
from pi_sandbox.trust import decisions, grants
from pi_sandbox.trust.decisions import Decision


def main(argv: list[str]) -> int:
    parser = parser_for("revoke", __doc__)
    parser.add_argument("name", help="an extension's name, or the path that you give to -e")
    parser.add_argument(
        "permissions", nargs="*", default=[], help="with none, all that you have granted but its packages"
    )
    arguments = parser.parse_args(argv)
    with TrustStore() as store:
        found = store.find(arguments.name)
        with decisions.editing(store.places) as saved:
            decision = saved.extensions.get(found.key, Decision())
            held = decision.granted
            taken = grants.expand(grants.split(arguments.permissions), held)
            missing = [grant for grant in taken if grant not in held]
            if missing or (found.own and not held):
                advice = " To take away what its manifest lists, edit the manifest." if found.own else ""
                raise UserError(
                    f"You have not granted {', '.join(missing) or 'anything'} to {found.name}, so nothing was changed."
                    f" Its grants: {', '.join(held) or 'none'}.{advice}"
                )
            kept = [grant for grant in held if grant not in taken]
            decision.granted = kept if arguments.permissions else grants.of_kind("package", held)
        revoked = [grant for grant in held if grant not in decision.granted]
        store.audit.record("grant", found.name, "revoked", permissions=revoked)
        say(f"Grants left to {found.name}: {', '.join(decision.granted) or 'none'}. A running agent needs /reload.")
    return 0
