"""Install an extension for all your projects, after showing what it asks for."""

import argparse
import tempfile
from pathlib import Path

from msgspec import structs

from pi_core.errors import UserError
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.cli.commands.store import TrustStore, add_answers
from pi_sandbox.packages import catalog, discovery, fetch
from pi_sandbox.packages.snapshot import Budget, Snapshot
from pi_sandbox.trust import decisions
from pi_sandbox.trust.candidate import Candidate
from pi_sandbox.trust.consent import Question


def main(argv: list[str]) -> int:
    parser = parser_for("install", __doc__)
    parser.epilog = f"Bundled: {', '.join(sorted(fetch.bundled()))}"
    parser.add_argument("source", help="a path, a git URL (with #BRANCH or #TAG if you wish), or a bundled name")
    add_answers(parser)
    arguments = parser.parse_args(argv)
    with TrustStore() as store:
        return 0 if install(store, fetch.resolve(arguments.source, store.places), arguments) else 1


def install(store: TrustStore, source: str, arguments: argparse.Namespace) -> bool:
    """Also updates. False when the person says no. What was installed stays as it is unless all goes well."""
    installed = catalog.installed_folder(store.places)
    try:
        store.places.state.mkdir(0o700, parents=True, exist_ok=True)
        installed.mkdir(0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".new-", dir=installed) as stage:
            fetched = fetch.fetch(source, Path(stage), store.places)
            name = discovery.stem(fetched.name)
            if store.saved.installed.get(name, source) != source:
                raise UserError(
                    f"{name} is already installed from {store.saved.installed[name]}."
                    f" Run `pi-sandbox remove {name}` first."
                )
            candidates = _read(store, fetched, installed / name / fetched.name, source)
            before = {key: one for key, one in store.saved.extensions.items() if key.startswith(f"{installed / name}/")}
            approved = {key: one.digest for key, one in before.items() if one.load}
            if approved == {one.found.key: one.digest for one in candidates} and _same(
                fetched.parent, installed / name
            ):
                say(f"{name} is up to date.")
                return True
            question = Question(store.places, store.policy, candidates)
            answer = store.ask(question, arguments)
            if answer == "no":
                say("Nothing was changed.")
                return False
            store.install_dependencies(candidates)
            with decisions.editing(store.places) as saved:
                saved.extensions = {key: one for key, one in saved.extensions.items() if key not in before}
                question.apply(answer, saved, store.audit)
                saved.installed[name] = source
                if (installed / name).exists():
                    (installed / name).rename(Path(stage, "replaced"))
                fetched.parent.rename(installed / name)
    except OSError as error:
        raise UserError(f"Cannot install {source}: {error}. Put that right and try again.") from None
    say(f"Installed {name}. A running agent needs /reload.")
    return True


def _read(store: TrustStore, fetched: Path, destination: Path, source: str) -> list[Candidate]:
    """The fetched extensions, known by the paths that they will have."""
    candidates = []
    for found in discovery.at_path(str(fetched), "installed", store.policy.limits.extensions):
        path = str(destination / Path(found.path).relative_to(fetched))
        try:
            one = store.read(structs.replace(found, name=discovery.safe_name(found.name), path=path, source=source))
            store.policy.check_hash(one.digest)
        except UserError as error:
            shown = str(error).replace(str(fetched), source).replace(str(destination), source)
            raise UserError(f"Nothing was installed. {shown}") from None
        candidates.append(one)
    return candidates


def _same(fetched: Path, installed: Path) -> bool:
    digests = {Snapshot(str(folder), Budget()).digest if folder.exists() else None for folder in (fetched, installed)}
    return len(digests) == 1
