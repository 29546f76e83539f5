"""Which headers extensions may see and set. Credentials, the destination and the framing are the host's alone."""

import re

from pi_core.model import Exchange, ProviderError

FRAMING = frozenset(
    {"host", "content-length", "transfer-encoding", "connection", "keep-alive", "te", "trailer", "upgrade", "expect"}
)
# A server or gateway may route on these in place of Host and the path.
REROUTING = ("proxy-", "forwarded", "x-forwarded-", "x-original-", "x-rewrite-", "x-host", "x-http-host")
# Signed, or naming the account that pays.
_CLOUDS = ("x-amz-", "x-goog-")
_CREDENTIALS = ("authorization", "api-key", "apikey", "cookie", "cookie2")
_ACCOUNTS = ("openai-organization", "openai-project")
_FIXED = {"content-type": "application/json", "accept-encoding": "identity"}


def canonical(name: str) -> str:
    """Many servers read an underscore as a hyphen."""
    return name.lower().replace("_", "-")


def is_valid(name: str, value: str) -> bool:
    return bool(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)) and value.replace("\t", "").isprintable()


async def request_headers(own: dict[str, str], credentials: dict[str, str], exchange: Exchange) -> dict[str, str]:
    """`credentials` are the key's header and all those from models.json."""
    reserved = FRAMING | {"content-encoding", *_ACCOUNTS, *map(canonical, credentials)}
    usual = {"accept": "text/event-stream", "user-agent": "pi-sandbox"} | own
    offered = {name: value for name, value in usual.items() if name not in reserved}
    headers = {}
    for name, value in (await exchange.headers(offered.copy())).items():
        if offered.get(name) != value:
            key = canonical(name)
            if key in reserved or key.startswith(REROUTING + _CLOUDS) or key.endswith(_CREDENTIALS):
                continue
            if not is_valid(name, value):
                raise ProviderError(f"An extension set the header {name!r}, whose name or value HTTP does not allow.")
        headers[name.lower()] = value.strip()
    return headers | _FIXED | credentials


def response_headers(headers: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if not name.endswith(_CREDENTIALS)}
