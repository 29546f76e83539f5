"""Puts a secret into a header for an extension, and takes it out of whatever the server sends back."""

import json
import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, quote_plus

from pi_core.errors import UserError

_PLACEHOLDER = r"\{\{secret:([A-Za-z_][A-Za-z0-9_]*)\}\}"
# Servers store and show other headers, such as User-Agent and Content-Type, in ways that no mask could follow.
_CREDENTIAL_HEADER = r"auth|token|secret|password|credential|cookie|(?<!idempotency-)key"


def names_in(name: str, value: str) -> list[str]:
    """The secrets that a header asks for."""
    names: list[str] = re.findall(_PLACEHOLDER, value)
    if names and not re.search(_CREDENTIAL_HEADER, name, re.IGNORECASE):
        raise UserError(
            f"A secret cannot go in the {name} header. Use one whose name has auth, token, key, secret, "
            "password, credential or cookie in it."
        )
    return names


def fill(name: str, value: str, secret: Callable[[str], str]) -> str:
    """The header's value with each `{{secret:NAME}}` replaced."""
    return re.sub(_PLACEHOLDER, lambda match: secret(match[1]), value) if names_in(name, value) else value


class Mask:
    """Overwrites secrets with as many stars, in whole values or across the reads of one body."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = sorted({form for secret in secrets for form in _forms(secret) if form}, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, forms)), re.IGNORECASE) if forms else None
        self._reach = len(forms[0]) - 1 if forms else 0
        self._held = b""

    def hide(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda match: b"*" * len(match[0]), data) if self._pattern else data

    def feed(self, data: bytes) -> bytes:
        """The bytes that cannot be the start of a secret.

        What is held back must not depend on the secret, or an echoed guess would reveal it letter by letter.
        No secret has a line break, so whole lines pass at once.
        """
        data = self.hide(self._held + data)
        cut = max(len(data) - self._reach, data.rfind(b"\n") + 1)
        self._held = data[cut:]
        return data[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _forms(secret: str) -> Iterator[bytes]:
    """The secret as servers commonly write it: plain, in JSON, in a URL, and in base64 at each alignment."""
    raw = secret.encode(errors="surrogateescape")
    escaped = json.dumps(secret)[1:-1]
    yield raw
    yield from map(str.encode, (escaped, escaped.replace("/", r"\/"), quote(raw), quote(raw, ""), quote_plus(raw)))
    for skip in range(3):
        whole_groups = raw[skip : skip + (len(raw) - skip) // 3 * 3]
        if len(whole_groups) >= 6:
            yield from (b64encode(whole_groups), urlsafe_b64encode(whole_groups))
