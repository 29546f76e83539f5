"""Remove an installed extension, and all that you granted to it."""

import shutil

from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.cli.commands.store import TrustStore
from pi_sandbox.packages import catalog
from pi_sandbox.trust import decisions
from pi_sandbox.trust.candidate import data_dir


def main(argv: list[str]) -> int:
    parser = parser_for("remove", __doc__)
    parser.add_argument("name")
    arguments = parser.parse_args(argv)
    with TrustStore() as store:
        name = store.installed_name(arguments.name)
        folder = catalog.installed_folder(store.places) / name
        data = [data_dir(found, store.places) for found in store.every() if found.key.startswith(f"{folder}/")]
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
    return 0
