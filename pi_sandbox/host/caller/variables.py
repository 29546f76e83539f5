"""The environment variables that an extension with no manifest may come to see."""

from collections.abc import Collection, Mapping

from pi_sandbox.access.worker_jail import check_variable

# They describe the terminal and the user, and many libraries read them as they load.
_HARMLESS = frozenset(
    """TERM TERM_PROGRAM TERM_PROGRAM_VERSION COLORTERM COLORFGBG NO_COLOR FORCE_COLOR COLUMNS LINES
    LANGUAGE LC_CTYPE LC_MESSAGES USER LOGNAME SHELL PATH EDITOR VISUAL CI PI_OFFLINE""".split()  # noqa: SIM905
)
# They name folders, sockets, proxies and options of the host's, which would only mislead a jailed process.
_OUTSIDE = ("XDG_", "PI_CODING_AGENT_", "PI_SANDBOX_", "NODE_", "PYTHON", "SSL_", "SSH_", "DBUS_", "TMUX", "LD_")
_OUTSIDE_NAMES = ("PWD", "OLDPWD", "TMP", "TEMP", "DISPLAY", "WAYLAND_DISPLAY", "VIRTUAL_ENV")


class Variables:
    def __init__(self, environ: Mapping[str, str], credential_variables: Collection[str]) -> None:
        self._environ, self._credential_variables = environ, credential_variables

    def is_withheld(self, name: str) -> bool:
        """Whether it has a value that takes a permission to see."""
        return name not in _HARMLESS and self.value(name) is not None

    def check_secret(self, name: str) -> None:
        """Raises UserError for one that no permission puts in a request."""
        check_variable(name, self._environ, self._credential_variables)

    def value(self, name: str) -> str | None:
        """None also for what no permission gives, such as a model provider's key."""
        from pi_sandbox.access.secrets import provider_keys

        value = self._environ.get(name)
        if value is None or name.startswith(_OUTSIDE) or name in _OUTSIDE_NAMES or name.lower().endswith("_proxy"):
            return None
        keys = provider_keys(self._environ, self._credential_variables)
        return None if name in self._credential_variables or any(key in value for key in keys) else value
