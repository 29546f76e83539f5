"""Every extension that a run here could load, in load order, whether or not it will."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from pi_core.errors import UserError
from pi_core.settings import Settings
from pi_core.text import one_line
from pi_sandbox.kernel.paths import absolute, links_in, resolve_folder
from pi_sandbox.packages import discovery
from pi_sandbox.packages.discovery import Found
from pi_sandbox.packages.filters import FILTER_MARKS, is_selected
from pi_sandbox.places import Places

# What a project's `.pi` folder may hold that is used only when the project is trusted.
PROJECT_FILES = ("settings.json", "mcp.json", "skills", "prompts", "themes", "SYSTEM.md", "APPEND_SYSTEM.md")


def find_all(
    places: Places,
    settings: Settings,
    *,
    guards: Iterable[list[str]],
    installed: Mapping[str, str],
    named: Sequence[str],
    most: int,
) -> list[Found]:
    """`guards` has a list for each policy file, `installed` the sources by name, and `named` what was given with -e.

    Disabled ones are included, so that their names stay taken.
    """
    agent_dir = str(places.agent_dir)
    paths = [absolute(text, places.project) for text in named if not is_source(text)]
    cli = [found for path in paths for found in discovery.at_path(path, "cli", most)]
    user = _users(agent_dir, settings.extensions, most)
    others = [found for name, source in installed.items() for found in _installed_as(name, source, places, most)]
    if settings.packages:
        others = _with_pi_packages(others, agent_dir, settings, most)
    for source in filter(is_source, named):
        others = _with_trial(others, source, places, most)
    project = discovery.in_folder(os.path.join(places.project, ".pi/extensions"), "project", most)
    files = os.path.join(agent_dir, "mcp.json"), os.path.join(places.project, ".pi/mcp.json")
    if any(map(os.path.lexists, files)) and "-builtin:mcp" not in settings.extensions:
        from pi_sandbox.packages.server_discovery import find_servers

        own_servers, project_servers = find_servers(Path(files[0]), Path(files[1]), places.project)
        user, project = user + own_servers, project + project_servers
    return discovery.arrange([*(_guards(paths, most) for paths in guards), user, cli, others, project])


def load_paths(places: Places, settings: Settings, named: Sequence[str]) -> list[str]:
    """Every path from which the user's own extensions and resources load, whether or not they are enabled.

    What is there takes effect unasked, so no jail may write it. Paths inside the project are included.
    """
    listed = [*settings.extensions, *settings.skills, *settings.prompts, *settings.themes]
    listed = [text for text in listed if not text.startswith((*FILTER_MARKS, "builtin:"))]
    listed = [os.path.dirname(text.partition("*")[0]) if "*" in text else text for text in listed]
    paths = [
        absolute(text, places.agent_dir) for text in ("extensions", "mcp.json", "skills", "prompts", "themes", *listed)
    ]
    paths += [
        f"{places.home}/.agents/skills",
        *(absolute(text, places.project) for text in named if not is_source(text)),
    ]
    for package in settings.packages:
        from pi_sandbox.packages.layout import installed_at, selection

        paths.append(installed_at(selection(package, str(places.agent_dir)).source, str(places.agent_dir)))
    return with_link_targets(paths)


def with_link_targets(paths: list[str]) -> list[str]:
    """Each path itself, where it leads, and where the links in it lead."""
    return list(dict.fromkeys([*map(resolve_folder, paths), *map(os.path.realpath, (*paths, *links_in(paths)))]))


def is_source(text: str) -> bool:
    """Whether an argument of -e names a package to fetch, and not a path."""
    if ":" not in text:
        return False
    from pi_sandbox.packages.sources import is_remote

    return is_remote(text)


def installed_folder(places: Places) -> Path:
    return places.state / "installed"


def _installed_as(name: str, source: str, places: Places, most: int) -> list[Found]:
    remedy = f"Run `pi-sandbox update {name}`."
    return _fetched_into(installed_folder(places) / name, source, most, remedy)


def _fetched_into(folder: Path, source: str, most: int, remedy: str) -> list[Found]:
    """The folder holds the one file or folder that was fetched."""
    inside = sorted(folder.iterdir()) if folder.is_dir() else []
    if inside:
        every = discovery.at_path(str(inside[0]), "installed", most)
    else:
        every = [discovery.broken(str(folder), "installed", f"its files are gone. {remedy}")]
    for found in every:
        found.source = source
    return every


def _with_trial(others: list[Found], text: str, places: Places, most: int) -> list[Found]:
    """A package given with -e takes the place of its installed version."""
    from pi_sandbox.packages.sources import identity, normalize, trial_folder

    source = normalize(text)
    tried = _fetched_into(trial_folder(source, places), source, most, f"Start once with -e {text}.")
    for found in tried:
        found.trial = True
    return [found for found in others if identity(found.source) != identity(source)] + tried


def project_files(places: Places) -> list[str]:
    """The project's settings and resources, as paths from its root."""
    paths = [f".pi/{name}" for name in PROJECT_FILES]
    folders = [places.project, *places.project.parents]
    repository = next((depth for depth, folder in enumerate(folders) if os.path.exists(f"{folder}/.git")), 0)
    paths += [f"{'../' * depth}.agents/skills" for depth in range(repository + 1) if folders[depth] != places.home]
    return [path for path in paths if os.path.lexists(f"{places.project}/{path}")]


def pick(every: list[Found], name: str) -> Found:
    """By its name, or by that of one of its entries."""
    exact = [found for found in every if found.name == name]
    for found in exact or every:
        if exact or (found.package and name in map(found.entry_name, found.entries)):
            return found
    known = ", ".join(found.name for found in every) or "none"
    raise UserError(f"No extension is named {one_line(name)!r}. The extensions here are: {one_line(known, 1000)}.")


def _guards(paths: list[str], most: int) -> list[Found]:
    every = []
    for path in paths:
        for found in sorted(discovery.at_path(path, "policy", most), key=lambda found: found.key):
            found.source = path
            every.append(found)
    return every


def _users(agent_dir: str, listed: list[str], most: int) -> list[Found]:
    every = discovery.in_folder(f"{agent_dir}/extensions", "user", most)
    filters = [text for text in listed if text.startswith(FILTER_MARKS)]
    for text in listed:
        if text not in filters and not text.startswith("builtin:"):
            import glob

            path = absolute(text, agent_dir)
            for match in sorted(glob.glob(path, recursive=True)) if "*" in path else [path]:
                every += discovery.at_path(match, "user", most)
    if not filters:
        return every
    filters = [f"{text[0]}{os.path.expanduser(text[1:])}".replace(f"{agent_dir}/", "", 1) for text in filters]

    def selected(found: Found) -> list[Found]:
        return found.keeping(lambda entry: is_selected(found.entry_key(entry).removeprefix(f"{agent_dir}/"), filters))

    return [kept for found in every for kept in selected(found)]


def _with_pi_packages(installed: list[Found], agent_dir: str, settings: Settings, most: int) -> list[Found]:
    """Adds the packages in the settings. Where we have installed one ourselves, our copy is used, with its filters."""
    from pi_sandbox.packages.layout import installed_at, selection
    from pi_sandbox.packages.sources import identity, is_remote

    every: list[Found] = []
    for package in settings.packages:
        chosen = selection(package, agent_dir)
        source, filters = chosen.source, chosen.extensions
        path = installed_at(source, agent_dir)
        if listed := [found for found in installed if identity(found.source) == identity(source)]:
            installed = [found for found in installed if found not in listed]
        elif os.path.exists(path):
            listed = discovery.at_path(path, "installed", most, or_none=True)
            for found in listed:
                found.source = identity(source) if source.startswith("npm:") else source
        else:
            remedy = f"Run `pi-sandbox install {source}`." if is_remote(source) else "Correct it in settings.json."
            listed = [replace(discovery.broken(path, "installed", f"it is not there. {remedy}"), source=source)]
        for found in listed:
            if not found.runs:
                every.append(found)
            elif filters != []:
                every += [found] if found.problem else found.keeping(partial(is_selected, patterns=filters or []))
    return installed + every
