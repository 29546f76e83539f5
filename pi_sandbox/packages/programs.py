"""Runs git, the package installer and key commands for the host, out of the project's reach."""

import os
import re
from collections.abc import Mapping

from pi_sandbox.places import Places

# No folder above this one can hold settings for a program to find.
NEUTRAL_FOLDER = "/"


def environment(places: Places) -> dict[str, str]:
    """The user's environment without what points into the project, such as its activated virtualenv."""
    search = [folder for folder in os.get_exec_path() if os.path.isabs(folder) and not places.in_project(folder)]
    kept = {name: value for name, value in os.environ.items() if not _mentions_project(value, places)}
    return kept | {"PATH": os.pathsep.join(search) or os.defpath}


def node_environment(places: Places) -> dict[str, str]:
    """`npm run` and `npx` pass the project's .npmrc on in lower-case variables. The user's own settings stay."""
    dropped = ("npm_", "NODE_OPTIONS", "NODE_PATH", "ESBUILD_")
    return {name: value for name, value in environment(places).items() if not name.startswith(dropped)}


def find(program: str, environ: Mapping[str, str]) -> str | None:
    import shutil

    return shutil.which(program, path=environ["PATH"])


def _mentions_project(value: str, places: Places) -> bool:
    # A project that holds the home folder holds the user's own settings too.
    project = str(places.project)
    if project not in value or places.home.is_relative_to(project):
        return False
    return bool(re.search(rf"(?:^|[^\w.~-]|(?<!\S)-\w){re.escape(project)}(?![\w.-])", value))
