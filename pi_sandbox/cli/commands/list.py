"""List what is installed, with its version and source. `pi-sandbox extensions` shows permissions."""

from pi_core.text import one_line
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.cli.commands.store import TrustStore
from pi_sandbox.packages.layout import version_of


def main(argv: list[str]) -> int:
    parser_for("list", __doc__).parse_args(argv)
    with TrustStore() as store:
        rows = []
        for found in store.extensions():
            if found.origin == "installed":
                by_pi = "" if found.source in store.saved.installed.values() else " (in settings.json)"
                version = "broken" if found.problem else version_of(found.root) or "-"
                rows.append((found.name, one_line(version, 30), one_line(found.source, 300) + by_pi))
    if not rows:
        say("Nothing is installed. Try `pi-sandbox install npm:NAME`.")
        return 0
    rows.insert(0, ("NAME", "VERSION", "SOURCE"))
    name_width, version_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    for name, version, source in rows:
        say(f"{name:{name_width}}  {version:{version_width}}  {source}")
    return 0
