"""Every extension that a run here could load, in load order, whether or not it will."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pi_core.errors import UserError
from pi_core.settings import Settings
from pi_core.text import one_line
from pi_sandbox.kernel.paths import absolute, links_in, resolve_folder
from pi_sandbox.packages import discovery
from pi_sandbox.packages.discovery import Found
from pi_sandbox.packages.filters import FILTER_MARKS, is_selected
from pi_sandbox.places import Places

# What a project's `.pi` folder may hold that is used only when the project is trusted.
PROJECT_FILES = ("settings.json", "skills", "prompts", "themes", "SYSTEM.md", "APPEND_SYSTEM.md")


def find_all(
    places: Places,
    settings: Settings,
    *,
    guards: Iterable[list[str]],
    installed: Mapping[str, str],
    named: Sequence[str],
    most: int,
) -> list[Found]:
    """`guards` has a list for each policy file, `installed` the sources by name, and `named` the paths given with -e.

    Disabled ones are included, so that their names stay taken.
    """
    agent_dir = str(places.agent_dir)
    cli = [found for path in named for found in discovery.at_path(absolute(path, places.project), "cli", most)]
    user = _users(agent_dir, settings.extensions, most)
    others = [found for name, source in installed.items() for found in _installed_as(name, source, places, most)]
    others += _pi_packages(agent_dir, settings, most)
    project = discovery.in_folder(os.path.join(places.project, ".pi/extensions"), "project", most)
    return discovery.arrange([*(_guards(paths, most) for paths in guards), user, cli, others, project])


def load_paths(places: Places, settings: Settings, named: Sequence[str]) -> list[str]:
    """Every path from which the user's own extensions and resources load, whether or not they are enabled.

    What is there takes effect unasked, so no jail may write it. Paths inside the project are included.
    """
    listed = [*settings.extensions, *settings.skills, *settings.prompts, *settings.themes]
    listed = [text for text in listed if not text.startswith((*FILTER_MARKS, "builtin:"))]
    listed = [os.path.dirname(text.partition("*")[0]) if "*" in text else text for text in listed]
    paths = [absolute(text, places.agent_dir) for text in ("extensions", "skills", "prompts", "themes", *listed)]
    paths += [f"{places.home}/.agents/skills", *(absolute(text, places.project) for text in named)]
    for package in settings.packages:
        from pi_sandbox.packages.layout import installed_at, selection

        paths.append(installed_at(selection(package, str(places.agent_dir)).source, str(places.agent_dir)))
    return with_link_targets(paths)


def with_link_targets(paths: list[str]) -> list[str]:
    """Each path itself, where it leads, and where the links in it lead."""
    return list(dict.fromkeys([*map(resolve_folder, paths), *map(os.path.realpath, (*paths, *links_in(paths)))]))


def installed_folder(places: Places) -> Path:
    return places.state / "installed"


def _installed_as(name: str, source: str, places: Places, most: int) -> list[Found]:
    """What `pi-sandbox install` put in place: one file or folder, in a folder that has the extension's name."""
    folder = installed_folder(places) / name
    inside = sorted(folder.iterdir()) if folder.is_dir() else []
    if not inside:
        return [discovery.broken(str(folder), "installed", f"its files are gone. Run `pi-sandbox update {name}`.")]
    every = discovery.at_path(str(inside[0]), "installed", most)
    for found in every:
        found.source = source
    return every


def project_files(places: Places) -> list[str]:
    """The project's settings and resources, as paths from its root."""
    paths = [f".pi/{name}" for name in PROJECT_FILES]
    folders = [places.project, *places.project.parents]
    repository = next((depth for depth, folder in enumerate(folders) if os.path.exists(f"{folder}/.git")), 0)
    paths += [f"{'../' * depth}.agents/skills" for depth in range(repository + 1) if folders[depth] != places.home]
    return [path for path in paths if os.path.lexists(f"{places.project}/{path}")]


def pick(every: list[Found], name: str) -> Found:
    for found in every:
        if found.name == name:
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
    return [found for found in every if is_selected(found.key.removeprefix(f"{agent_dir}/"), filters)]


def _pi_packages(agent_dir: str, settings: Settings, most: int) -> list[Found]:
    every = []
    for package in settings.packages:
        from pi_sandbox.packages.layout import installed_at, selection

        chosen = selection(package, agent_dir)
        source, filters = chosen.source, chosen.extensions
        path = installed_at(source, agent_dir)
        if filters == []:
            continue
        if not os.path.exists(path):
            every.append(discovery.broken(path, "installed", f"Pi has not installed it. Run `pi install {source}`."))
            continue
        for found in discovery.at_path(path, "installed", most, or_none=True):
            found.source = source.rpartition("@")[0] if "@" in source[5:] and source.startswith("npm:") else source
            if found.problem or is_selected(found.entry, filters or []):
                every.append(found)
    return every
