"""The folders and variables that confined tools start with, and nothing secret among them."""

import ctypes
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from pi_sandbox.access.secrets import is_credential_variable, provider_keys
from pi_sandbox.kernel.paths import within
from pi_sandbox.places import Places

# These name sockets, proxies and files that the jail cannot reach. Programs do better without them.
_UNREACHABLE = frozenset({"SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"})
# A cache that a tool wrote must never be one that the user's own builds trust.
_CACHES = {
    "XDG_CACHE_HOME": "",
    "CCACHE_DIR": "ccache",
    "CCACHE_TEMPDIR": "ccache-tmp",
    "GOCACHE": "go-build",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "npm_config_cache": "npm",
}
# Installed things that live in the user's cache folder, and that could not be fetched again without a network.
_INSTALLED = {
    "HF_HUB_CACHE": "huggingface/hub",
    "PLAYWRIGHT_BROWSERS_PATH": "ms-playwright",
    "POETRY_VIRTUALENVS_PATH": "pypoetry/virtualenvs",
    "PRE_COMMIT_HOME": "pre-commit",
    "COREPACK_HOME": "node/corepack",
}


class Scratch:
    """Where tools keep temporary files and caches."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._private_temp: str | None = None

    def provide(self, shared: Collection[str], environ: Mapping[str, str]) -> tuple[str, str]:
        """The temp folder and the cache folder, both made. `shared` are the temp folders that tools write freely."""
        temp = os.path.realpath(environ.get("TMPDIR") or "/tmp")
        cache = os.path.realpath(self._places.project_state / "cache")
        with suppress(OSError):
            self._places.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.makedirs(cache, 0o700, exist_ok=True)
        has_cache = os.access(cache, os.W_OK)
        if temp not in shared or not has_cache:
            if not self._private_temp:
                is_usable = os.access(temp, os.W_OK) and not (has_cache and within(temp, self._places.project))
                self._private_temp = os.path.join(temp if is_usable else cache, f"pi-tools-{os.urandom(6).hex()}")
            os.makedirs(temp := self._private_temp, 0o700, exist_ok=True)
        return temp, cache if has_cache else temp

    def remove(self) -> None:
        if self._private_temp:
            from pi_sandbox.removal import remove_tree

            remove_tree(self._private_temp)


def hide_api_key_argument() -> None:
    """Blanks the key in our command line, which a jail without namespaces can read in /proc."""
    line = Path("/proc/self/cmdline").read_bytes()
    if b"--api-key" in line:
        # Field 48 of proc_pid_stat(5). The third is the first after the program's name.
        start = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[48 - 3])
        for key in re.finditer(rb"\0--api-key[=\0]([^\0]+)", line):
            ctypes.memset(start + key.start(1), ord("*"), len(key[1]))


def jail_environment(
    environ: Mapping[str, str], credential_variables: Collection[str], home: Path, cache: str, temp: str
) -> dict[str, str]:
    keys = provider_keys(environ, credential_variables)
    kept = {
        name: value
        for name, value in environ.items()
        if name
        and not (name in credential_variables or name.upper() in _UNREACHABLE or is_credential_variable(name, value))
        and not any(key in value for key in keys)
    }
    # Git refuses to start when one of the settings that this counts is missing.
    if any(name.startswith(("GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_")) for name in environ.keys() - kept):
        kept.pop("GIT_CONFIG_COUNT", None)
    users_cache = environ.get("XDG_CACHE_HOME") or f"{home}/.cache"
    installed = {name: path for name, part in _INSTALLED.items() if os.path.isdir(path := f"{users_cache}/{part}")}
    caches = {name: f"{cache}/{part}".rstrip("/") for name, part in _CACHES.items()}
    # Otherwise `git status` rewrites the index, and a run that only looked would have something to undo.
    return {"GIT_OPTIONAL_LOCKS": "0"} | installed | kept | caches | {"TMPDIR": temp}
