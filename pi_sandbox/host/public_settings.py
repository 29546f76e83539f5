"""The user's settings without their secrets, for the `settings.json` in an extension's private agent folder.

Keys that we do not know are kept, since a guard may have its rules under one. Some values could be either a secret or
a rule. The copy lists where those are missing, so that the worker can ask for them when the extension looks there.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pi_core.errors import UserError
from pi_core.files import read_json
from pi_sandbox.access.secrets import is_credential_variable
from pi_sandbox.wire.calls import WITHHELD

# Pi's own, so they are no guard's rules. Nothing that is left out of them can be granted.
_AGENTS_OWN = ("shellCommandPrefix", "npmCommand", "httpProxy", "apiKeys", "packages")
# Command lines, addresses and tables of variables or headers can hold a secret in any shape.
_LEFT_OUT = frozenset(("shellcommandprefix", "npmcommand", "httpproxy", "proxy", "env", "headers", "args"))
_PLACES = ("_FILES", "_PATHS", "_GLOBS", "_DIRS", "_DIRECTORIES", "_FOLDERS")
_MAX_DEPTH = 32
_NOTHING = object()

Keys = tuple[str | int, ...]


def public_settings(
    path: Path, granted: Collection[str] = (), provider_keys: Collection[str] = (), declined: Collection[str] = ()
) -> dict[str, Any]:
    """`granted` are the names in its `setting:` grants, and `declined` those that the user said No to."""
    try:
        settings = read_json(path, dict[str, Any])
    except (UserError, OSError):
        return {}
    withheld: dict[Keys, None] = {}

    def copy(name: str, value: Any, keys: Keys, owner: Keys) -> Any:
        """`keys` lead to the value in the copy, and `owner` to the nearest of them that is a name."""
        if _is_credential(name, value) or (isinstance(value, str) and any(key in value for key in provider_keys)):
            return _NOTHING
        is_grantable = bool(keys) and keys[0] not in _AGENTS_OWN
        if len(keys) > _MAX_DEPTH or not (_is_public(name, value) or (is_grantable and keys[0] in granted)):
            if is_grantable and keys[0] not in declined:
                withheld[owner] = None
            return _NOTHING
        if isinstance(value, dict):
            pairs = ((key, copy(key, item, (*keys, key), (*keys, key))) for key, item in value.items())
            return {key: item for key, item in pairs if item is not _NOTHING}
        if isinstance(value, list):
            kept: list[Any] = []
            for item in value:
                if (item := copy(name, item, (*keys, len(kept)), owner)) is not _NOTHING:
                    kept.append(item)
            return kept
        return value

    settings.pop(WITHHELD, None)
    public: dict[str, Any] = copy("", settings, (), ())
    return public | {WITHHELD: list(map(list, withheld))} if withheld else public


def _words(name: str) -> str:
    """As a variable would be named, and in the singular."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper()
    return words.removesuffix("S") if words.endswith("TOKENS") else words


def _is_credential(name: str, value: Any) -> bool:
    """Beyond doubt, as under "apiKey". A rule's verdict has no digit, and a pattern has other signs."""
    is_token = isinstance(value, str) and re.fullmatch(r"[\w.+/= -]+", value) and re.search(r"\d", value)
    return bool(is_token) and is_credential_variable(re.split("[_-]", _words(name))[-1], "")


def _is_public(name: str, value: Any) -> bool:
    if name.lower() in _LEFT_OUT:
        return False
    if isinstance(value, bool | int | float):
        return True
    # Such as "secretFiles": it says where secrets are, and a guard without it would protect none.
    words = "PLACES" if _words(name).endswith(_PLACES) else _words(name)
    return not is_credential_variable(words, value if isinstance(value, str) else "some value")
