"""A tool often leaves its full output in a temp file, where the agent's tools cannot read. They get a copy."""

import re
from contextlib import suppress
from pathlib import Path

import anyio

from pi_core.errors import UserError
from pi_core.files import read_bytes
from pi_core.messages import TextContent
from pi_core.tools.output import save_output

_MAX_FILES = 16
# File times come from a coarser clock.
_TICK = 0.02


async def copies(text: str, folder: Path, since: float) -> list[TextContent]:
    """Says where each copy is. Older files are left alone, or the model could have a tool repeat any name."""
    named = re.findall(rf"""{re.escape(str(folder))}/[^\s\0'"`<>()\[\],;]*\w""", text)
    notes = []
    for path in map(Path, list(dict.fromkeys(named))[:_MAX_FILES]):
        with suppress(OSError, UserError):
            data = await anyio.to_thread.run_sync(_read_new, path, folder, since)
            copy = save_output(data, path.suffix if re.fullmatch(r"\.\w{1,10}", path.suffix) else "")
            notes.append(TextContent(f"[Other tools cannot open {path}. Use this copy: {copy}]"))
    return notes


def _read_new(path: Path, folder: Path, since: float) -> bytes:
    if path.stat().st_ctime < since - _TICK:
        raise FileNotFoundError
    return read_bytes(path, root=folder)
