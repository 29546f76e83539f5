"""Remove installed extensions, and all that you granted to them."""

import shutil

from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.cli.commands.store import TrustStore
from pi_sandbox.packages import catalog
from pi_sandbox.trust import decisions
from pi_sandbox.trust.candidate import data_dir


def main(argv: list[str]) -> int:
    parser = parser_for("remove", __doc__)
    parser.add_argument("names", metavar="NAME", nargs="+", help="its name, or its source such as npm:NAME")
    arguments = parser.parse_args(argv)
    with TrustStore() as store:
        for name in dict.fromkeys([store.installed_name(name) for name in arguments.names]):
            _remove(store, name)
    return 0


def _remove(store: TrustStore, name: str) -> None:
    folder = catalog.installed_folder(store.places) / name
    data = [data_dir(found, store.places) for found in store.extensions() if found.key.startswith(f"{folder}/")]
    with decisions.editing(store.places) as saved:
        saved.installed.pop(name, None)
        saved.extensions = {key: one for key, one in saved.extensions.items() if not key.startswith(f"{folder}/")}
        saved.disabled = [key for key in saved.disabled if not key.startswith(f"{folder}/")]
    shutil.rmtree(folder, ignore_errors=True)
    store.audit.record("grant", name, "removed, with its grants")
    say(f"Removed {name}.")
    for path in data:
        if path.is_dir() and any(path.iterdir()):
            say(f"Its data is kept in {path}")
