"""settings.json as a document: which of its keys have no effect, and changing values in it."""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import fields

from pi_core.errors import UserError
from pi_core.files import MEGABYTE, read_json
from pi_core.settings import ProjectSettings, Settings

# No user chooses these.
_BOOKKEEPING = ("$schema", "lastChangelogVersion", "trackingId", "deviceId")


def unused_settings(agent_dir: Path) -> list[str]:
    """The keys in the user's file that have no effect, such as "terminal.showImages". Raises UserError."""
    return list(_unused(_read(agent_dir / "settings.json"), Settings))


def unused_project_settings(project: Path) -> list[str]:
    """The project must have the file."""
    document = read_json(project / ".pi" / "settings.json", dict[str, Any], root=project, limit=MEGABYTE)
    return list(_unused(document, ProjectSettings))


def save_settings(agent_dir: Path, changes: dict[str, object]) -> None:
    """Set keys such as "retry.enabled" in the user's file, and keep the rest. Raises UserError."""
    path = Path(os.path.realpath(agent_dir / "settings.json"))  # It may be a link into the user's dotfiles.
    document = _read(path)
    for key, value in changes.items():
        group, _, name = key.rpartition(".")
        table = document.setdefault(group, {}) if group else document
        if not isinstance(table, dict):
            raise UserError(f'{path}: "{group}" is not an object. Correct it and try again.')
        table[name] = value
    data = json.dumps(document, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".settings-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            with open(draft, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.chmod(path.stat().st_mode & 0o777 if path.exists() else 0o600)
            draft.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Nothing was changed.") from None


def _read(path: Path) -> dict[str, Any]:
    return read_json(path, dict[str, Any]) if os.path.lexists(path) else {}


def _unused(document: dict[str, Any], known: type[Struct] | None, prefix: str = "") -> Iterator[str]:
    types = {field.encode_name: field.type for field in fields(known)} if known else {}
    for key, value in document.items():
        kind = types.get(key)
        group = kind if isinstance(kind, type) and issubclass(kind, Struct) else None
        if isinstance(value, dict) and value and (group or not (kind or prefix)):
            yield from _unused(value, group, f"{prefix}{key}.")
        elif kind is None and key not in _BOOKKEEPING:
            yield prefix + key
