"""Logins from the vendors' libraries, kept until they are about to expire.

The library runs in a process of its own. That one starts outside the project, whose files could otherwise change
what a credential helper does. It gets exactly the provider's environment, and Escape can stop it.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from subprocess import DEVNULL

import anyio
import msgspec

from pi_core.model import ProviderError
from pi_core.providers.cloud import Cloud, Login

LOGIN_SECONDS = 60
_SPARE_SECONDS = 120
_PROGRAM = os.path.join(os.path.dirname(__file__), "fetch_login.py")
_PATH_VARIABLES = (
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_CLIENT_CERTIFICATE_PATH",
    "AZURE_FEDERATED_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
)


class _Answer(msgspec.Struct):
    login: Login | None = None
    error: str = "The library ended without an answer"
    missing: bool = False
    passing: bool = False


class Logins:
    def __init__(self) -> None:
        self._known: dict[tuple[str, frozenset[tuple[str, str]]], Login] = {}
        self._lock = anyio.Lock()

    async def get(self, cloud: Cloud, environ: dict[str, str], *, renew: bool = False) -> Login:
        key = cloud.EXTRA, frozenset(environ.items())
        async with self._lock:
            login = self._known.get(key)
            if renew or login is None or (login.expires and login.expires < time.time() + _SPARE_SECONDS):
                login = self._known[key] = await _fetch(cloud, environ)
            return login


async def _fetch(cloud: Cloud, environ: dict[str, str]) -> Login:
    paths = {name: os.path.abspath(os.path.expanduser(environ[name])) for name in _PATH_VARIABLES if environ.get(name)}
    command, failed = [sys.executable, "-P", _PROGRAM, cloud.EXTRA], f"Signing in to {cloud.NAME} failed"
    try:
        with anyio.fail_after(LOGIN_SECONDS):
            answer = msgspec.json.decode(await _output(command, environ | paths) or b"{}", type=_Answer)
    except TimeoutError:
        raise ProviderError(f"{failed}: it took over {LOGIN_SECONDS} seconds. {cloud.SIGN_IN_ADVICE}") from None
    except (OSError, ValueError) as error:
        raise ProviderError(f"{failed}: {error}") from None
    if answer.missing:
        raise ProviderError(
            f"Signing in to {cloud.NAME} without an API key needs its library. Install pi-sandbox again with the "
            f"extra [{cloud.EXTRA}], or run: {sys.executable} -m pip install {answer.error}"
        )
    if answer.login is None:
        raise ProviderError(
            f"{failed}: {answer.error[:1200].rstrip('. ')}. {cloud.SIGN_IN_ADVICE}", retryable=answer.passing
        )
    return answer.login


async def _output(command: list[str], environ: dict[str, str]) -> bytes:
    """In a session of its own, the program cannot prompt on the terminal, and its helpers can be stopped with it."""
    async with await anyio.open_process(
        command, stdin=DEVNULL, stderr=DEVNULL, cwd="/", env=environ, start_new_session=True
    ) as process:
        assert process.stdout
        try:
            return b"".join([data async for data in process.stdout])
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
