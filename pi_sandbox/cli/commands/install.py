"""Install an extension for all your projects, after showing what it asks for."""

import argparse
import tempfile
from pathlib import Path

from msgspec import structs

from pi_core.errors import UserError
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.cli.commands.desk import Desk, add_answers
from pi_sandbox.packages import fetch
from pi_sandbox.trust import catalog, decisions, discovery
from pi_sandbox.trust.candidate import Candidate
from pi_sandbox.trust.consent import Question
from pi_sandbox.trust.snapshot import Budget, Snapshot


def main(argv: list[str]) -> int:
    parser = parser_for("install", __doc__)
    parser.epilog = f"Bundled: {', '.join(sorted(fetch.bundled()))}"
    parser.add_argument("source", help="a path, a git URL (with #BRANCH or #TAG if you wish), or a bundled name")
    add_answers(parser)
    arguments = parser.parse_args(argv)
    with Desk() as desk:
        return 0 if install(desk, fetch.resolve(arguments.source, desk.places), arguments) else 1


def install(desk: Desk, source: str, arguments: argparse.Namespace) -> bool:
    """Also updates. False when the person says no. What was installed stays as it is unless all goes well."""
    store = catalog.installed_folder(desk.places)
    try:
        desk.places.state.mkdir(0o700, parents=True, exist_ok=True)
        store.mkdir(0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".new-", dir=store) as stage:
            fetched = fetch.fetch(source, Path(stage), desk.places)
            name = discovery.stem(fetched.name)
            if desk.saved.installed.get(name, source) != source:
                raise UserError(
                    f"{name} is already installed from {desk.saved.installed[name]}."
                    f" Run `pi-sandbox remove {name}` first."
                )
            candidates = _read(desk, fetched, store / name / fetched.name, source)
            before = {key: one for key, one in desk.saved.extensions.items() if key.startswith(f"{store / name}/")}
            approved = {key: one.digest for key, one in before.items() if one.load}
            if approved == {one.found.key: one.digest for one in candidates} and _same(fetched.parent, store / name):
                say(f"{name} is up to date.")
                return True
            question = Question(desk.places, desk.policy, candidates)
            answer = desk.ask(question, arguments)
            if answer == "no":
                say("Nothing was changed.")
                return False
            desk.install_dependencies(candidates)
            with decisions.editing(desk.places) as saved:
                saved.extensions = {key: one for key, one in saved.extensions.items() if key not in before}
                question.apply(answer, saved, desk.audit)
                saved.installed[name] = source
                if (store / name).exists():
                    (store / name).rename(Path(stage, "replaced"))
                fetched.parent.rename(store / name)
    except OSError as error:
        raise UserError(f"Cannot install {source}: {error}. Put that right and try again.") from None
    say(f"Installed {name}. A running agent needs /reload.")
    return True


def _read(desk: Desk, fetched: Path, destination: Path, source: str) -> list[Candidate]:
    """The fetched extensions, known by the paths that they will have."""
    candidates = []
    for found in discovery.at_path(str(fetched), "installed", desk.policy.limits.extensions):
        path = str(destination / Path(found.path).relative_to(fetched))
        try:
            one = desk.read(structs.replace(found, name=discovery.safe_name(found.name), path=path, source=source))
            desk.policy.check_hash(one.digest)
        except UserError as error:
            shown = str(error).replace(str(fetched), source).replace(str(destination), source)
            raise UserError(f"Nothing was installed. {shown}") from None
        candidates.append(one)
    return candidates


def _same(fetched: Path, installed: Path) -> bool:
    digests = {Snapshot(str(folder), Budget()).digest if folder.exists() else None for folder in (fetched, installed)}
    return len(digests) == 1
