"""Show what the last run, or the run with that id, changed in this project."""

from pi_sandbox.cli.commands.undo import run_command
from pi_sandbox.undo import commands


def main(argv: list[str]) -> int:
    return run_command("diff", __doc__, commands.diff, argv)
