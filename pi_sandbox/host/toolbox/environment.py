"""The folders and variables that confined tools start with, and nothing secret among them."""

import ctypes
import json
import os
import re
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from pi_sandbox.access.home_settings import REPLACED_VARIABLES, HomeSettings
from pi_sandbox.access.secrets import is_credential_variable, provider_keys
from pi_sandbox.kernel.paths import within
from pi_sandbox.places import Places

# What the jail cannot reach, and the user's own caches: what a tool wrote must never be trusted by the user's builds.
_UNUSABLE = """
    DBUS_SESSION_BUS_ADDRESS HTTP_PROXY HTTPS_PROXY ALL_PROXY XDG_DATA_HOME XDG_STATE_HOME CCACHE_DIR GOCACHE
    PIP_CACHE_DIR UV_CACHE_DIR NPM_CONFIG_CACHE YARN_CACHE_FOLDER HF_HOME
"""
_DROPPED = REPLACED_VARIABLES.union(_UNUSABLE.split())
# Gradle can read the user's beside its own.
GRADLE_CACHE = ".gradle/caches/modules-2"


class Scratch:
    """Where tools keep temporary files, and their own home."""

    def __init__(self, places: Places, home_name: str) -> None:
        self._places, self._home_name = places, home_name
        self._private_temp: str | None = None

    def provide(self, shared: Collection[str], environ: Mapping[str, str]) -> tuple[str, str]:
        """The temp folder and the home, both made. `shared` are the temp folders that tools write freely."""
        temp = os.path.realpath(environ.get("TMPDIR") or "/tmp")
        home = os.path.join(os.path.realpath(self._places.project_state), self._home_name)
        with suppress(OSError):
            self._places.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.makedirs(home, 0o700, exist_ok=True)
        has_home = os.access(home, os.W_OK)
        if temp not in shared or not has_home:
            if not self._private_temp:
                is_usable = os.access(temp, os.W_OK) and not (has_home and within(temp, self._places.project))
                self._private_temp = os.path.join(
                    temp if is_usable else os.path.dirname(home), f"pi-tools-{os.urandom(6).hex()}"
                )
            os.makedirs(temp := self._private_temp, 0o700, exist_ok=True)
        return temp, home if has_home else temp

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


def without_credentials(
    environ: Mapping[str, str], credential_variables: Collection[str], allowed: Collection[str], places: Places
) -> tuple[dict[str, str], list[str]]:
    """The variables that tools get, and the names of those withheld, other than the model providers' keys."""
    keys = provider_keys(environ, credential_variables)

    def in_project(value: str) -> bool:
        return within(value, places.project) and not within(places.home, places.project)

    usable = {
        name: value for name, value in environ.items() if name and (name.upper() not in _DROPPED or in_project(value))
    }
    kept = {
        name: value
        for name, value in usable.items()
        if name in allowed
        or name == "SSH_AUTH_SOCK"  # Only a path. The gate asks before the socket is used.
        or not (name in credential_variables or is_credential_variable(name, value) or any(k in value for k in keys))
    }
    withheld = sorted(usable.keys() - kept - set(credential_variables))
    # Git refuses to start when one of the settings that this counts is missing.
    if any(name.startswith(("GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_")) for name in withheld):
        kept.pop("GIT_CONFIG_COUNT", None)
    return kept, withheld


def for_own_home(variables: dict[str, str], settings: HomeSettings, home: str, temp: str) -> dict[str, str]:
    # Or `npm test` and `pip list` would raise a question about the network, only to look for their own updates.
    variables = {"NPM_CONFIG_UPDATE_NOTIFIER": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"} | variables
    variables |= {"HOME": home, "TMPDIR": temp, "XDG_CACHE_HOME": f"{home}/.cache"}
    # Java takes the home folder from the user database.
    variables["MAVEN_OPTS"] = f"{variables.get('MAVEN_OPTS', '')} -Duser.home={home}".lstrip()
    variables |= {"MAVEN_USER_HOME": f"{home}/.m2", "GRADLE_USER_HOME": f"{home}/.gradle"}
    if os.path.isdir(shared := settings.place_of(GRADLE_CACHE)):
        variables["GRADLE_RO_DEP_CACHE"] = os.path.dirname(shared)
    return variables


def for_yarn(variables: Mapping[str, str], places: Places) -> dict[str, str]:
    """Only where Yarn may be used, and would meet settings that it cannot read."""
    names = (".npmrc", ".yarnrc", ".yarnrc.yml")
    if not any(os.path.exists(folder / name) for folder in places.project.parents for name in names):
        return {}
    is_installed = any(shutil.which(name, path=variables.get("PATH")) for name in ("yarn", "yarnpkg"))
    if not (is_installed or os.path.exists(places.project / "yarn.lock")):
        return {}
    script = json.dumps(str(Path(__file__).with_name("yarn_settings.cjs")), ensure_ascii=False)
    return {"NODE_OPTIONS": f"{variables.get('NODE_OPTIONS', '')} --require {script}".lstrip()}
