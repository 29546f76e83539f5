"""Pi's other name for `remove`."""

from pi_sandbox.cli.commands.remove import main

__all__ = ["main"]
