"""Fetch installed extensions again. One that has changed is shown to you before it replaces the old one."""

from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.cli.commands.install import install_each
from pi_sandbox.cli.commands.store import TrustStore, add_answers


def main(argv: list[str]) -> int:
    parser = parser_for("update", __doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", help="with none, all that are installed")
    add_answers(parser)
    arguments = parser.parse_args(argv)
    with TrustStore() as store:
        names = [store.installed_name(name) for name in arguments.names] or list(store.saved.installed)
        if not names:
            say("Nothing is installed.")
        install_each(store, [store.saved.installed[name] for name in names], arguments)
    return 0
