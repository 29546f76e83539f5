"""Take back what the last run, or the run with that id, changed in this project. Later changes are left alone."""

import sys
from collections.abc import Awaitable, Callable

import anyio

from pi_core.text import visible
from pi_core.ui import Dialog, TextKind, Ui
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.places import Places
from pi_sandbox.undo.commands import OPTIONS, Commands


class _Console(Ui):
    has_ui = bool(sys.stdin and sys.stdin.isatty())

    def show(self, text: str, kind: TextKind = "text") -> None:
        say(visible(text))

    async def ask(self, source: str | None, dialog: Dialog) -> bool:
        say(f"{dialog.message}\n{dialog.title} [y/N]")
        return sys.stdin.readline().strip().lower() in ("y", "yes")


def run_command(
    name: str, description: str | None, command: Callable[[Commands, list[str]], Awaitable[object]], argv: list[str]
) -> int:
    parser = parser_for(name, description)
    parser.add_argument("id", nargs="?", help="a run's id, from --list")
    for option, words in OPTIONS[name].items():
        parser.add_argument(*["-y"] * (option == "--yes"), option, action="store_true", help=words)
    parser.parse_args(argv)
    anyio.run(command, Commands(Places.find(), _Console()), argv)
    return 0


def main(argv: list[str]) -> int:
    return run_command("undo", __doc__, Commands.undo, argv)
