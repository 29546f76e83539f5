"""The entry point. It starts the zygote before importing anything slow, so that both start at once."""

import gc
import os
import sys

from pi_sandbox.cli.subcommands import SUBCOMMANDS


def main() -> int:
    arguments = sys.argv[1:]
    zygote = None
    if os.environ.get("PYTHONPATH"):
        from pi_sandbox.launcher.zygote_process import forget_project_imports

        forget_project_imports()
    if not (arguments and arguments[0] in SUBCOMMANDS):
        from pi_sandbox.launcher import zygote_process

        zygote = zygote_process.start()
        gc.disable()  # Start-up makes next to no garbage. `run` turns it on again.

    from pi_core.errors import UserError

    try:
        if zygote:
            from pi_sandbox.cli.run import run

            status = run(arguments, zygote)
        else:
            from importlib import import_module

            status = import_module(f"pi_sandbox.cli.commands.{arguments[0]}").main(arguments[1:])
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        os._exit(141)
    except (UserError, OSError) as error:
        from pi_core.text import plain

        print(f"pi-sandbox: {plain(str(error))}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        status = 130
    if zygote:
        # All files are written and closed, and taking the interpreter apart would cost a tenth of a short run.
        os._exit(status)
    return status
