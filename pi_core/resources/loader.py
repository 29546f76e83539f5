"""Gathers context files, system prompt files, skills, templates and themes.

The host reads these unconfined, so every path that a project or an extension controls has a root.
A file that cannot be used is left out and named in `problems`.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from pi_core.errors import UserError
from pi_core.events import ResourcesDiscoverResult
from pi_core.files import confine, read_text, root_for
from pi_core.jsontext import portable
from pi_core.resources.context import ContextFile, load_context_files
from pi_core.resources.ignore import Rule, is_ignored, read_rules
from pi_core.resources.skills import Skill, parse_skill
from pi_core.resources.source import MAX_FOLDER_DEPTH, Exhausted, Kind, Listing, Package, Source, locate
from pi_core.resources.templates import Template, parse_template
from pi_core.resources.themes import Theme, built_in_themes, parse_theme
from pi_core.settings import Settings, load_project_settings
from pi_core.text import one_line, plain

MAX_PROBLEMS = 50
_RELIED_ON = ("defaultProvider", "defaultModel", "enabledModels", "defaultTools", "shellPath", "shellCommandPrefix")


class ResourceOptions(Struct, kw_only=True):
    """The command line's flags. Paths named here load even when discovery is off."""

    system_prompt: str | None = None
    append_system_prompt: list[str] = []
    skills: list[str] = []
    prompt_templates: list[str] = []
    themes: list[str] = []
    use_theme: str | None = None
    no_skills: bool = False
    no_prompt_templates: bool = False
    no_themes: bool = False
    no_context_files: bool = False


class Resources:
    """Skills, templates and themes are keyed by name, and the first with a name keeps it."""

    def __init__(self, cwd: Path | None = None) -> None:
        self.system_prompt: str | None = None
        self.append_system_prompt = ""
        self.context_files: list[ContextFile] = []
        self.skills: dict[str, Skill] = {}
        self.templates: dict[str, Template] = {}
        self.themes: dict[str, Theme] = built_in_themes()
        self.problems: list[str] = []
        self._cwd = cwd or Path()
        self._seen: set[tuple[Kind, Path]] = set()

    def expand(self, text: str) -> str:
        """`/skill:name request` or `/template arguments` in full; any other text as it is. Raises UserError."""
        if not text.startswith("/"):
            return text
        command, *rest = text.split(maxsplit=1)
        found = self.skills.get(command[7:]) if command.startswith("/skill:") else self.templates.get(command[1:])
        return found.expand("".join(rest).strip()) if found else text

    def add(self, result: ResourcesDiscoverResult, root_of: Callable[[str], Path]) -> None:
        """Take in one extension's answer to `resources_discover`."""
        source = Source("temporary")
        named: dict[Kind, list[str]] = {
            "skills": result.skill_paths,
            "prompts": result.prompt_paths,
            "themes": result.theme_paths,
        }

        def paths(entries: list[str]) -> Iterator[Path]:
            for entry in entries:
                path = locate(entry, self._cwd.absolute())
                source.count(1, path)
                try:
                    if os.path.exists(path):
                        # The root may be the named path itself, which must not be in a .git folder either.
                        confine(path, Path(path.anchor))
                        source.root = root_of(str(path))
                except UserError as error:
                    self.complain(error)
                else:
                    yield path

        for kind, entries in named.items():
            self.collect(kind, paths(entries), source)

    def complain(self, problem: object) -> None:
        line = one_line(str(problem), 500)
        if len(self.problems) >= MAX_PROBLEMS:
            line = "More resource files were left out. Fix the ones above to see them."
        if line not in self.problems:
            self.problems.append(line)

    def collect(self, kind: Kind, paths: Iterable[Path], source: Source, listing: Listing | None = None) -> None:
        """Load files, and the files in folders."""
        try:
            for path in paths:
                source.count(1, path)
                if not os.path.exists(path):
                    self.complain(f"{path} does not exist, so no {kind} came from it. Correct the path.")
                elif not os.path.isdir(path) and path.suffix != _suffix(kind):
                    self.complain(f"{path} was left out. Name a folder or a {_suffix(kind)} file for {kind}.")
                else:
                    self._visit(kind, path, source, listing, 0, [])
        except UserError as error:
            self.complain(error)

    def _visit(
        self, kind: Kind, path: Path, source: Source, listing: Listing | None, depth: int, rules: list[Rule]
    ) -> None:
        is_folder = os.path.isdir(path)
        if is_folder:
            wanted = depth == 0 or (kind == "skills" and depth < MAX_FOLDER_DEPTH)
        else:
            wanted = path.suffix == _suffix(kind) and (depth <= 1 or path.name == "SKILL.md")
        if not wanted or (listing and listing.excludes(path)) or is_ignored(rules, path, is_folder):
            return
        try:
            key = (kind, source.check(path))
            if key in self._seen:
                return
            self._seen.add(key)
            if not is_folder:
                self._load(kind, path, source)
                return
            is_skill = kind == "skills" and os.path.lexists(path / "SKILL.md")
            rules = rules if is_skill else read_rules(path, source, rules)
            for child in [path / "SKILL.md"] if is_skill else source.children(path):
                self._visit(kind, child, source, listing, depth + 1, rules)
        except Exhausted:
            raise
        except UserError as error:
            self.complain(error)

    def _load(self, kind: Kind, path: Path, source: Source) -> None:
        if plain(portable(str(path))) != str(path):
            raise UserError(f"{str(path)!a} has a character that cannot be shown in its path. Rename it.")
        tables: dict[Kind, tuple[dict[str, Any], Callable[..., Skill | Template | Theme | None]]] = {
            "skills": (self.skills, parse_skill),
            "prompts": (self.templates, parse_template),
            "themes": (self.themes, parse_theme),
        }
        table, parse = tables[kind]
        resource = parse(source.read(path, self.complain), path, source.info(path))
        if resource and (first := table.setdefault(resource.name, resource)) is not resource:
            owner = first.path or "a built-in theme"
            raise UserError(f'{path} was left out, as {owner} has the name "{resource.name}". Rename one of them.')


def _suffix(kind: Kind) -> str:
    return ".json" if kind == "themes" else ".md"


def load_resources(
    cwd: Path,
    agent_dir: Path,
    settings: Settings,
    options: ResourceOptions,
    project_trusted: bool,
    packages: Sequence[Package] = (),
) -> Resources:
    resources = Resources(cwd)
    if not options.no_context_files:
        resources.context_files = load_context_files(cwd, agent_dir, resources.complain)
    owners: list[tuple[Path, Source, object]] = [(agent_dir, Source("user"), settings)]
    if project_trusted:
        owners.insert(0, (cwd / ".pi", Source("project", cwd), load_project_settings(cwd)))
        if os.path.exists(cwd / ".pi" / "settings.json") and cwd / ".pi" != agent_dir:
            _report_ignored_choices(cwd, resources)

    def prompt(given: list[str], name: str) -> str:
        if given:
            return "\n\n".join(_text_or_file(text, cwd) for text in given)
        for folder, source, _ in owners:
            if os.path.exists(path := os.path.join(folder, name)):
                try:
                    return source.read(Path(path), resources.complain)
                except UserError as error:
                    resources.complain(error)
        return ""

    resources.system_prompt = prompt([options.system_prompt] if options.system_prompt else [], "SYSTEM.md") or None
    resources.append_system_prompt = prompt(options.append_system_prompt, "APPEND_SYSTEM.md")

    flags: dict[Kind, tuple[bool, list[str]]] = {
        "skills": (options.no_skills, options.skills),
        "prompts": (options.no_prompt_templates, options.prompt_templates),
        "themes": (options.no_themes, options.themes),
    }
    for kind, (no_discovery, named) in flags.items():
        for folder, source, lists in () if no_discovery else owners:
            listing = Listing(getattr(lists, kind), folder)
            usual = [folder / kind] if os.path.exists(os.path.join(folder, kind)) else []
            resources.collect(kind, listing.paths + usual, source, listing)
            if kind == "skills":
                for path, root in _shared_skills(cwd if source.root else None):
                    resources.collect(kind, [path], Source(source.scope, root), listing)
        for entry in named:
            path = locate(entry, cwd)
            resources.collect(kind, [path], Source("temporary", root_for(path, cwd)))
        for package in packages:
            if package.scope == "temporary" or not no_discovery:
                resources.collect(kind, package.paths[kind], Source(package.scope, package.root, package.name))
    return resources


def _report_ignored_choices(project: Path, resources: Resources) -> None:
    """In Pi a project can keep its code from a vendor, or a tool from the model. Nobody must rely on that here."""
    from pi_core.settings_file import unused_project_settings

    if keys := [key for key in unused_project_settings(project) if key in _RELIED_ON]:
        resources.complain(f".pi/settings.json cannot set {', '.join(keys)}. Use your own settings.json or a flag.")


def _text_or_file(text: str, cwd: Path) -> str:
    path = locate(text, cwd)
    return read_text(path, root=root_for(path, cwd)) if os.path.exists(path) and not os.path.isdir(path) else text


def _shared_skills(project: Path | None) -> Iterator[tuple[Path, Path | None]]:
    """The `.agents/skills` folders that other agents use too, with their roots: the user's, or a project's."""
    home = os.path.expanduser("~")
    if project is None:
        if os.path.exists(path := f"{home}/.agents/skills"):
            yield Path(path), None
        return
    folders = [project, *project.parents]
    repository = next((number for number, folder in enumerate(folders) if os.path.exists(f"{folder}/.git")), 0)
    for folder in folders[: repository + 1]:
        if os.path.exists(path := f"{folder}/.agents/skills") and str(folder) != os.path.realpath(home):
            yield Path(path), folder
