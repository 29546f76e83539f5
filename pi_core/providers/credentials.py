"""Keys and configured headers: a literal, `$NAME` or `${NAME}` from the environment, or the output of `!command`."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import anyio

from pi_core.model import ProviderError

COMMAND_SECONDS = 30
# Shorter values are placeholders such as "ollama", and hiding them would garble ordinary text.
_SHORTEST_SECRET = 8
_ORDINARY = ("HOME", "HOSTNAME", "LANG", "LOGNAME", "PATH", "PWD", "SHELL", "TERM", "TMPDIR", "USER")
_REFERENCE = r"\$(?:([$!])|\{(\w+)\}|([A-Za-z_]\w*))"


def variables_in(value: str) -> list[str]:
    return [name for _, braced, bare in re.findall(_REFERENCE, value) if (name := braced or bare)]


def secret_variables_in(value: str) -> list[str]:
    """In `!cat $HOME/key` the variable is no secret, and tools cannot do without it."""
    return [name for name in variables_in(value) if name not in _ORDINARY and not name.startswith("XDG_")]


def unset_variables(value: str, environ: Mapping[str, str]) -> list[str]:
    return [] if value.startswith("!") else [name for name in variables_in(value) if not environ.get(name)]


def as_literal(text: str) -> str:
    """The value that resolves to exactly this text."""
    return re.sub(r"[$!]", r"$\g<0>", text)


def interpolate(value: str, environ: Mapping[str, str]) -> str:
    return re.sub(_REFERENCE, lambda match: match[1] or environ.get(match[2] or match[3], ""), value).strip()


class Secrets:
    """Resolves values, and remembers the results so that they can be kept out of messages."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: set[str] = set()
        self._outputs: dict[str, str] = {}

    def remember(self, values: Iterable[str]) -> None:
        self._known.update(value for value in values if len(value) >= _SHORTEST_SECRET)

    def known(self) -> list[str]:
        return sorted(self._known, key=len, reverse=True)

    def redact(self, text: str) -> str:
        for secret in self.known():
            text = text.replace(secret, "[redacted]")
        return text

    def forget_output(self, command: str) -> None:
        self._outputs.pop(command, None)

    async def resolve(self, value: str, environ: Mapping[str, str], what: str, *, once: bool = False) -> str:
        """`what` names the value in errors. With `once`, a command's output is kept until it is forgotten."""
        if value.startswith("!"):
            result = self._outputs.get(value) or await self._run(value[1:], environ, what)
            if once:
                self._outputs[value] = result
        elif unset := unset_variables(value, environ):
            raise ProviderError(f"{what} needs the variable {unset[0]}, which is not set. Export it and start again.")
        else:
            result = interpolate(value, environ)
        # A server may echo the token of "Bearer TOKEN" alone.
        self.remember([result, result.rpartition(" ")[2]])
        if not (result.isascii() and result.isprintable()):
            raise ProviderError(f"{what} holds a line break or a character outside ASCII. Copy it again.")
        return result

    async def _run(self, command: str, environ: Mapping[str, str], what: str) -> str:
        from subprocess import DEVNULL

        # Never in the project, whose files could change what the command does.
        try:
            with anyio.fail_after(COMMAND_SECONDS):
                done = await anyio.run_process(command, stdin=DEVNULL, check=False, cwd=self._folder, env=environ)
        except TimeoutError:
            problem = f"took over {COMMAND_SECONDS} seconds"
        except OSError as error:
            problem = f"could not start ({error.strerror})"
        else:
            if done.returncode == 0 and done.stdout.strip():
                return done.stdout.decode(errors="replace").strip()
            problem = f"exited with status {done.returncode}" if done.returncode else "printed nothing"
        raise ProviderError(f"{what} comes from a command that {problem}. Run it in {self._folder} to see why.")
