"""The authorization code flow: the user's browser goes to the authority, and comes back to a port on loopback."""

import asyncio
import hashlib
import secrets
import socket
from base64 import urlsafe_b64encode
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

import anyio
import msgspec
from msgspec import Struct

from pi_core.errors import UserError
from pi_core.text import one_line
from pi_sandbox.host.mcp.oauth.discovery import Authority, Discovery, discover
from pi_sandbox.host.mcp.oauth.tokens import Client, Login, Tokens, join_scopes
from pi_sandbox.host.mcp.oauth.web import Web
from pi_sandbox.packages.servers import OAuth, Server
from pi_sandbox.trust.permissions import join_address

# Sends the user to a URL. It may give the address at which their browser ended, for one on another machine.
Visit = Callable[[str], Awaitable[str | None]]
_METHODS = ("none", "client_secret_basic", "client_secret_post")


class _Registration(Struct):
    client_id: str
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None


async def sign_in(
    server: Server, client_secret: str | None, challenge: dict[str, str], tokens: Tokens, web: Web, visit: Visit
) -> None:
    """Raises UserError."""
    found = await discover(server, challenge, web)
    authority, before = found.authority, tokens.login()
    if before and before.token_endpoint != authority.token_endpoint:
        before = None
    listener, redirect_uri = _listen(server.oauth, before)
    with closing(listener):
        if server.oauth.client_id:
            method = _method(authority, _METHODS[1:]) if client_secret else "none"
            client = Client(server.oauth.client_id, client_secret, method)
        elif before and before.access_token and before.redirect_uri == redirect_uri:
            client = before.client
        else:
            client = await _register(server.oauth, authority, redirect_uri, web)
        scope = _scope(server.oauth, found, challenge, before)
        state, verifier = secrets.token_urlsafe(32), secrets.token_urlsafe(48)
        query = {
            "response_type": "code",
            "client_id": client.id,
            "redirect_uri": redirect_uri,
            "state": state,
            "code_challenge": urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode(),
            "code_challenge_method": "S256",
            "resource": found.resource.resource,
        } | ({"scope": scope} if scope else {})
        endpoint = authority.authorization_endpoint
        answer = await _answer(listener, state, visit, f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}")
    login = Login(
        token_endpoint=authority.token_endpoint,
        resource=found.resource.resource,
        client=client,
        redirect_uri=redirect_uri,
        scope=scope,
    )
    form = {"code": _code(answer, authority), "code_verifier": verifier, "redirect_uri": redirect_uri}
    login = await tokens.exchange(login, grant_type="authorization_code", **form)
    async with tokens.stored.locked():
        tokens.stored.save(login)


def _scope(settings: OAuth, found: Discovery, challenge: dict[str, str], before: Login | None) -> str:
    """The least that the server says it needs, and nothing less than last time."""
    scope = join_scopes(settings.scope, before.scope if before else None, challenge.get("scope"))
    scope = scope or join_scopes(*found.resource.scopes_supported or ())
    renews = scope and not settings.scope and "offline_access" in (found.authority.scopes_supported or ())
    return join_scopes(scope, "offline_access") if renews else scope


async def _register(settings: OAuth, authority: Authority, redirect_uri: str, web: Web) -> Client:
    if settings.client_registration == "cimd":
        raise UserError("pi-sandbox publishes no client document. Put the URL of your own in oauth.clientId.")
    if not authority.registration_endpoint:
        raise UserError("Its authorization server registers no new clients. Get one, and set oauth.clientId.")
    method = _method(authority, _METHODS)
    description = {
        "client_name": settings.client_name or "pi-sandbox",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    }
    headers, body = {"content-type": "application/json"}, msgspec.json.encode(description)
    given = await web.post(authority.registration_endpoint, headers, body, _Registration)
    return Client(given.client_id, given.client_secret, given.token_endpoint_auth_method or method)


def _method(authority: Authority, ours: tuple[str, ...]) -> str:
    return next((one for one in ours if one in (authority.token_endpoint_auth_methods_supported or ours)), ours[0])


def _listen(settings: OAuth, before: Login | None) -> tuple[socket.socket, str]:
    """Without a port in the settings, last time's is tried first: a registered client is tied to it."""
    wanted: SplitResult = urlsplit(settings.callback_url or "http://127.0.0.1/callback")
    fixed = wanted.port or settings.callback_port
    family, address = (socket.AF_INET6, "::1") if wanted.hostname == "::1" else (socket.AF_INET, "127.0.0.1")
    for port in [fixed] if fixed else [urlsplit(before.redirect_uri).port if before else 0, 0]:
        with suppress(OSError):
            listener = socket.create_server((address, port or 0), family=family)
            place = join_address(wanted.hostname or "", listener.getsockname()[1])
            return listener, wanted._replace(netloc=place).geturl()
    raise UserError(f"Cannot listen on port {fixed or 0} for the browser's answer. Close the program that uses it.")


async def _answer(listener: socket.socket, state: str, visit: Visit, url: str) -> dict[str, str]:
    """The parameters that the browser brings back."""
    answer: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    def take(address: str) -> bool:
        parameters = dict(parse_qsl(address.strip().partition("?")[2].partition("#")[0]))
        is_ours = secrets.compare_digest(parameters.get("state", "").encode(), state.encode())
        if is_ours and not answer.done():
            answer.set_result(parameters)
        return is_ours

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError, IndexError):
            head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 10)
            is_ours = take(head.decode("latin-1").split(" ", 2)[1])
            status, text = ("200 OK", "You can go back to pi-sandbox.") if is_ours else ("404 Not Found", "Not found.")
            writer.write(f"HTTP/1.0 {status}\r\nContent-Type: text/plain\r\n\r\n{text}\n".encode())

    async def send_user() -> None:
        try:
            if (pasted := await visit(url)) is not None and not take(pasted):
                raise UserError("That is not the address that this sign-in ended at. Try again.")
        except UserError as error:
            if not answer.done():
                answer.set_exception(error)

    with closing(await asyncio.start_server(serve, sock=listener)):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(send_user)
            await asyncio.wait([answer])
            tasks.cancel_scope.cancel()
    return answer.result()


def _code(answer: dict[str, str], authority: Authority) -> str:
    # RFC 9207: the code of one authority must not be sent to another.
    issuer = answer.get("iss", "" if authority.authorization_response_iss_parameter_supported else authority.issuer)
    if issuer.rstrip("/") != authority.issuer.rstrip("/"):
        raise UserError(f"The answer did not come from {one_line(authority.issuer)}, so it was not used.")
    if "code" not in answer:
        raise UserError(
            f"Signing in failed: {one_line(answer.get('error_description') or answer.get('error', ''), 300)}."
        )
    return answer["code"]
