"""Which of a Pi package's skills, templates and themes load.

Skills and templates tell the model what to do. They need the package to hold `steer`, and then
come from the copy that was approved, or else a package with no extension that the user lists by its path.
"""

import os
from pathlib import Path
from typing import get_args

from pi_core.errors import UserError
from pi_core.resources.source import Kind, Package, Scope
from pi_core.settings import Settings
from pi_core.text import one_line
from pi_core.ui import Ui
from pi_sandbox.packages.discovery import Found
from pi_sandbox.packages.filters import is_selected
from pi_sandbox.packages.layout import Selection, installed_at, resource_files, selection
from pi_sandbox.packages.sources import identity, is_remote
from pi_sandbox.trust.plan import Plan


def find_packages(plans: list[Plan], every: list[Found], settings: Settings, agent_dir: str, ui: Ui) -> list[Package]:
    """`plans` are the extensions that run, and `every` all that were found."""
    running = {str(plan.path): plan for plan in plans if plan.code.is_dir()}
    listed = {path: Selection(path) for path in running}
    paths = {identity(found.source): found.path for found in every if found.source}
    for item in settings.packages:
        chosen = selection(item, agent_dir)
        listed[paths.get(identity(chosen.source)) or installed_at(chosen.source, agent_dir)] = chosen
    named = {found.path for found in every if found.trial or found.origin == "cli"}
    packages = []
    for path, chosen in listed.items():
        plan = running.get(path)
        scope: Scope = "temporary" if plan and path in named else "user"
        try:
            package = _read(plan.code if plan else Path(path), scope, chosen)
        except (UserError, OSError) as error:
            ui.notify(None, one_line(f"Nothing more is loaded from {chosen.source}: {error}", 1000), "warning")
            continue
        needs_steer = package.paths["skills"] or package.paths["prompts"]
        has_steer = plan and "steer" in plan.permissions
        if needs_steer and not has_steer and (remedy := _remedy(path, chosen.source, every)):
            package.paths["skills"] = package.paths["prompts"] = []
            name = plan.name if plan else chosen.source
            ui.notify(None, one_line(f"The skills and prompts of {name} are left out. {remedy}", 1000))
        packages.append(package)
    return packages


def _read(root: Path, scope: Scope, chosen: Selection) -> Package:
    paths: dict[Kind, list[Path]] = {}
    for kind in get_args(Kind):
        filters = getattr(chosen, kind)
        names = resource_files(str(root), kind) if filters != [] else []
        paths[kind] = [root / name for name in names if is_selected(name, filters or [])]
    return Package(chosen.source, scope, root, paths)


def _remedy(path: str, source: str, every: list[Found]) -> str | None:
    """For a package that does not hold `steer`. None when it is the user's own."""
    real = os.path.realpath(path)
    if name := next((found.name for found in every if found.root == real), None):
        return f"They load after `pi-sandbox grant {name} steer`."
    if is_remote(source):
        return f'If you trust them, add "{path}" to the end of packages in settings.json.'
    return None
