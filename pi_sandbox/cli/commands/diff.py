"""Show what the last run, or the run with that id, changed in this project."""

from pi_sandbox.cli.commands.undo import run_command
from pi_sandbox.undo.commands import Commands


def main(argv: list[str]) -> int:
    return run_command("diff", __doc__, Commands.diff, argv)
