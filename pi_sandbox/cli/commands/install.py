"""Install extensions and Pi packages for all your projects, after showing what each asks for."""

import argparse
import tempfile
from collections.abc import Iterable
from pathlib import Path

from msgspec import structs

from pi_core.errors import UserError
from pi_core.settings_file import unused_settings
from pi_sandbox.cli.commands.console import parser_for, say
from pi_sandbox.cli.commands.store import TrustStore, add_answers
from pi_sandbox.packages import catalog, discovery, fetch, node, sources
from pi_sandbox.packages.snapshot import Budget, Snapshot
from pi_sandbox.trust import decisions
from pi_sandbox.trust.candidate import Candidate
from pi_sandbox.trust.consent import Question


def main(argv: list[str]) -> int:
    parser = parser_for("install", __doc__)
    parser.epilog = f"Bundled: {', '.join(sorted(fetch.bundled()))}"
    forms = "npm:NAME[@VERSION], git:HOST/PATH[@REF], a git URL, a path or a bundled name"
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help=forms)
    add_answers(parser)
    arguments = parser.parse_intermixed_args(argv)
    with TrustStore() as store:
        if "npmCommand" in unused_settings(store.places.agent_dir):
            say("npmCommand in settings.json is not used. The npm on PATH is, with your .npmrc.")
        install_each(store, [fetch.resolve(text, store.places) for text in arguments.sources], arguments)
    return 0


def install_each(store: TrustStore, wanted: Iterable[str], arguments: argparse.Namespace) -> None:
    """Also updates. One that fails does not stop the others."""
    failures = []
    for source in dict.fromkeys(wanted):
        try:
            _install(store, source, arguments)
        except UserError as error:
            failures.append(str(error) if source in str(error) else f"{source}: {error}")
        except OSError as error:
            failures.append(f"Cannot install {source}: {error}. Put that right and try again.")
    if failures:
        raise UserError("\n".join(failures))


def _install(store: TrustStore, source: str, arguments: argparse.Namespace) -> None:
    """What was installed stays as it is unless all goes well."""
    installed = catalog.installed_folder(store.places)
    store.places.state.mkdir(0o700, parents=True, exist_ok=True)
    installed.mkdir(0o700, exist_ok=True)
    store.extensions()  # Brings grants saved by an earlier release up to date, before they are replaced.
    with tempfile.TemporaryDirectory(prefix=".new-", dir=installed) as stage:
        fetched = fetch.fetch(source, Path(stage), store.places, say, store.policy.allows_dependencies)
        name = _name_for(source, discovery.stem(fetched.name), store.saved.installed)
        if name != discovery.stem(fetched.name):
            fetched = fetched.rename(fetched.with_name(name))
        folder = installed / name
        candidates = _read(store, fetched, folder / fetched.name, source)
        before = {key: one for key, one in store.saved.extensions.items() if key.startswith(f"{folder}/")}
        approved = {key: one.digest for key, one in before.items() if one.load}
        if approved == {one.found.key: one.digest for one in candidates} and _same(fetched.parent, folder):
            with decisions.editing(store.places) as saved:
                saved.installed[name] = source
            return say(f"{name} is up to date.")
        question = Question(store.places, store.policy, candidates)
        answer = store.ask(question, arguments)
        if answer == "no":
            raise UserError("Nothing was changed.")
        store.install_dependencies(candidates)
        with decisions.editing(store.places) as saved:
            saved.extensions = {key: one for key, one in saved.extensions.items() if key not in before}
            question.apply(answer, saved, store.audit)
            saved.installed[name] = source
            if folder.exists():
                folder.rename(Path(stage, "replaced"))
            fetched.parent.rename(folder)
        store.saved = saved
    say(f"Installed {name}. A running agent needs /reload.")
    needs_node = any(one.found.language == "typescript" and one.found.runs for one in candidates)
    if needs_node and not any(map(Path.is_dir, node.library_folders(store.places))):
        say("It is TypeScript. Run `pi-sandbox setup typescript` once, before you start.")


def _name_for(source: str, name: str, installed: dict[str, str]) -> str:
    """Another version takes the place of the installed one. An npm scope tells two packages of one name apart."""
    identity = sources.identity(source)
    if same := [held for held, other in installed.items() if sources.identity(other) == identity]:
        return same[0]
    if identity.startswith("npm:@") and (name in installed or name in discovery.HOST_NAMES):
        name = discovery.safe_name(identity.removeprefix("npm:@").replace("/", "-"))
    if name in installed:
        raise UserError(f"{name} is already installed from {installed[name]}. Run `pi-sandbox remove {name}` first.")
    return name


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
