"""Run extensions, commands and an MCP server, some hostile, in a temp folder, and show what happens. Needs no key."""

import tempfile
from pathlib import Path

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.cli.commands import demo_scenes, demo_tools
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.kernel.support import unavailable


def main(argv: list[str]) -> int:
    parser_for("demo", __doc__).parse_args(argv)
    say("The model here is a script of fixed replies, so no key is needed and nothing leaves this machine.")
    if reason := unavailable():
        say(f"\nThis machine has no jail: {reason}.")
        say("So the demo's own extensions and tools run as with --unconfined, and a project's extension must not load.")
    else:
        say("The agent, its tools, the workers and their jails are real. Each line says what was observed.")
    failed = left_out = 0
    with tempfile.TemporaryDirectory(prefix="pi-sandbox-demo-") as folder:
        for title, scene in (demo_scenes.SCENES | demo_tools.SCENES).items():
            say(f"\n{title}")
            try:
                for held, label, seen in scene(Path(folder).resolve() / scene.__name__):
                    failed += not held
                    say(f"  {'ok' if held else 'FAILED':6} {label:23} {one_line(seen.replace(folder, '...'), 140)}")
            except demo_tools.CannotShow as lack:
                left_out += 1
                say(f"  This machine cannot show it: {lack}.")
            except (UserError, TimeoutError) as error:
                failed += 1
                say(f"  FAILED {error}")
    if failed:
        say(f"\n{failed} of these did not go as they must. `pi-sandbox doctor` shows what this machine enforces.")
    elif reason:
        say("\nThe agent outlived every failure. Nothing here showed a jail at work: see `pi-sandbox doctor`.")
    elif left_out:
        say(f"\nWhat ran was contained. This machine could not show {left_out} of the scenes: see `pi-sandbox doctor`.")
    else:
        say("\nEverything was contained. To write an extension of your own: pi-sandbox new NAME")
    return 1 if failed else 0
