"""Requests to the addresses that a server names for signing in."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import TypeVar
from urllib.parse import urlsplit

import anyio
import msgspec

from pi_core import jsontext
from pi_core.errors import UserError
from pi_core.model import ProviderError
from pi_core.providers.http import Connections
from pi_core.text import one_line
from pi_sandbox.host.network.addresses import is_public, literal
from pi_sandbox.packages.servers import LOOPBACK
from pi_sandbox.trust.permissions import join_address, split_address

T = TypeVar("T")
_MAX_BYTES = 1 << 18
_SECONDS = 30
_PASSING = ("temporarily_unavailable", "server_error")


class Web:
    def __init__(
        self,
        server_url: str,
        environ: Mapping[str, str],
        why_not: Callable[[str], str | None],
        record: Callable[[str], None],
    ) -> None:
        """`why_not` gives the policy's objection to a permission, and `record` writes to the audit log."""
        self._server_host = urlsplit(server_url).hostname
        self._environ, self._why_not, self._record = environ, why_not, record

    def check(self, url: str) -> None:
        """TLS ties a name to its owner, so a server cannot aim these requests at a service on the user's network."""
        try:
            parts = urlsplit(url)
            host, port = split_address(parts.netloc)
        except ValueError:
            raise UserError(f"The server names {one_line(url)} for signing in, which is not a URL.") from None
        address = literal(host)
        if host in LOOPBACK:
            is_safe = self._server_host in LOOPBACK and parts.scheme in ("http", "https")
        else:
            is_safe = parts.scheme == "https" and (not address or is_public(address) or host == self._server_host)
        if not (is_safe and url.isascii() and url.isprintable() and " " not in url):
            raise UserError(f"The server names {one_line(url)} for signing in. Only a public https address is used.")
        if reason := self._why_not(f"net:{join_address(host, port)}"):
            raise UserError(f"Signing in needs {host}, and {reason}.")

    async def get(self, url: str, shape: type[T]) -> T | None:
        """None when there is no such document."""
        status, body = await self._send("GET", url, {}, b"")
        return _parse(body, shape) if status == 200 else None

    async def post(self, url: str, headers: dict[str, str], body: bytes, shape: type[T]) -> T:
        """Raises Rejected when the server says no, and UserError when it cannot be asked."""
        status, answer = await self._send("POST", url, headers, body)
        if status in (200, 201) and (parsed := _parse(answer, shape)) is not None:
            return parsed
        problem = _parse(answer, _Problem) or _Problem()
        said = one_line(f"{problem.error or f'HTTP {status}'} {problem.error_description or ''}", 300).strip()
        # A proxy, a firewall or a network's sign-in page answers too, but not in OAuth's words.
        is_final = status in (400, 401) or (problem.error and status in (200, 403))
        error = Rejected if is_final and problem.error not in _PASSING else UserError
        raise error(f"{urlsplit(url).netloc} answered: {said}.")

    async def _send(self, method: str, url: str, headers: dict[str, str], body: bytes) -> tuple[int, bytes]:
        self.check(url)
        self._record(f"{method} {url.partition('?')[0]} (sign-in)")
        answer, headers = b"", {"accept": "application/json", "user-agent": "pi-sandbox"} | headers
        try:
            with anyio.fail_after(_SECONDS), closing(Connections(self._environ)) as web:
                async with web.send(method, url, headers, [body]) as reply:
                    async for data in reply:
                        if len(answer := answer + data) > _MAX_BYTES:
                            return reply.status, b""
        except (ProviderError, TimeoutError) as error:
            cause = str(error).replace("baseUrl", "URL") or f"{urlsplit(url).netloc} did not answer."
            raise UserError(cause) from None
        return reply.status, answer


class Rejected(UserError):
    """Asking again with the same words would not help."""


class _Problem(msgspec.Struct):
    error: str | None = None
    error_description: str | None = None


def _parse(body: bytes, shape: type[T]) -> T | None:
    try:
        return msgspec.convert(jsontext.loads(body), shape, strict=False)
    except ValueError:
        return None
