"""AGENTS.md and its other names, from the agent folder and from the project's folder upwards."""

import os
from collections.abc import Callable
from pathlib import Path

from pi_core.errors import UserError
from pi_core.messages import Record
from pi_core.resources.source import Source

# A folder gives the first of these that it has.
NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")


class ContextFile(Record):
    path: str
    content: str


def load_context_files(cwd: Path, agent_dir: Path, complain: Callable[[object], None]) -> list[ContextFile]:
    """The user's file, then the outermost folder's first. A link may not leave the folder it is in."""
    found: dict[str, ContextFile] = {}
    for folder in (agent_dir, *reversed(cwd.parents), cwd):
        path = next((path for name in NAMES if os.access(path := os.path.join(folder, name), os.F_OK)), None)
        if path is None or (real := os.path.realpath(path)) in found:
            continue
        source = Source("user") if folder is agent_dir else Source("project", folder)
        try:
            found[real] = ContextFile(path, source.read(Path(path), complain))
        except UserError as error:
            complain(error)
    return list(found.values())
