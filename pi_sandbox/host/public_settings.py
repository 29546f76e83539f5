"""The user's settings without their secrets, for the `settings.json` in an extension's private agent folder.

Keys that we do not know are kept, since a guard may have its rules under one.
"""

import re
from pathlib import Path
from typing import Any

from pi_core.errors import UserError
from pi_core.files import read_json
from pi_sandbox.access.secrets import is_credential_variable

# Command lines, addresses and tables of variables or headers can hold a secret in any shape.
_LEFT_OUT = frozenset(("shellcommandprefix", "npmcommand", "httpproxy", "proxy", "env", "headers", "args"))
_PLACES = ("_FILES", "_PATHS", "_GLOBS", "_DIRS", "_DIRECTORIES", "_FOLDERS")
_MAX_DEPTH = 32


def public_settings(path: Path) -> dict[str, Any]:
    try:
        settings: dict[str, Any] = _without_secrets("", read_json(path, dict[str, Any]), 0)
    except (UserError, OSError):
        return {}
    return settings


def _without_secrets(name: str, value: Any, depth: int) -> Any:
    if isinstance(value, dict):
        kept = ((key, item) for key, item in value.items() if _is_public(key, item, depth))
        return {key: _without_secrets(key, item, depth + 1) for key, item in kept}
    if isinstance(value, list):
        return [_without_secrets(name, item, depth + 1) for item in value if _is_public(name, item, depth)]
    return value


def _is_public(name: str, value: Any, depth: int) -> bool:
    if name.lower() in _LEFT_OUT or depth > _MAX_DEPTH:
        return False
    if isinstance(value, bool | int | float):
        return True
    # As a variable would be named, and in the singular.
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper()
    words = words.removesuffix("S") if words.endswith("TOKENS") else words
    # Such as "secretFiles": it says where secrets are, and a guard without it would protect none.
    words = "PLACES" if words.endswith(_PLACES) else words
    return not is_credential_variable(words, value if isinstance(value, str) else "some value")
