"""One server's sign-in, kept current. It goes by the server's name and URL, so its token reaches that URL alone."""

import time
from base64 import b64encode
from typing import Annotated, Literal
from urllib.parse import quote, urlencode

import anyio
from msgspec import Meta, Struct
from msgspec.structs import replace

from pi_sandbox.host.mcp.oauth.web import Rejected, Web
from pi_sandbox.host.mcp.store import Stored
from pi_sandbox.packages.servers import Server
from pi_sandbox.places import Places

_EARLY_SECONDS = 30


class Client(Struct, frozen=True):
    id: str
    secret: str | None = None
    # How it proves itself at the token endpoint.
    method: str = "none"


class Login(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    # Kept, so that no later answer of the server's can send the refresh token elsewhere.
    token_endpoint: str
    resource: str
    client: Client
    redirect_uri: str
    # What was asked for, with what the server has demanded since.
    scope: str
    access_token: str = ""
    refresh_token: str | None = None
    expires_at: float | None = None


class _Grant(Struct):
    access_token: Annotated[str, Meta(pattern=r"\A[!-~]+\Z")]
    refresh_token: str | None = None
    expires_in: float | None = None


def stored_login(server: Server, places: Places) -> Stored[Login]:
    return Stored(places, "logins", f"{server.name}\0{server.url}", Login)


class Tokens:
    def __init__(self, server: Server, places: Places, web: Web) -> None:
        self.stored, self._web = stored_login(server, places), web
        self._version: int | None = None
        self._login: Login | None = None

    def login(self) -> Login | None:
        """As saved now, since another process may have signed in or out."""
        try:
            status = self.stored.path.stat()
        except FileNotFoundError:
            return None
        if (version := hash((status.st_ino, status.st_mtime_ns))) != self._version:
            self._login, self._version = self.stored.load(), version
        return self._login

    async def current(self) -> str | None:
        login = self.login()
        if login and login.refresh_token and login.expires_at and login.expires_at < time.time() + _EARLY_SECONDS:
            return await self.replace(login.access_token)
        return login.access_token or None if login else None

    async def replace(self, stale: str) -> str | None:
        """Another token in place of that one, or None when the user must sign in."""
        async with self.stored.locked():
            login = self.login()
            if not login or login.access_token != stale:
                return login.access_token or None if login else None
            if not login.refresh_token:
                return None
            # A refresh token may be good for one use, so its successor must not be lost to an abort.
            with anyio.CancelScope(shield=True):
                try:
                    login = await self.exchange(login, grant_type="refresh_token", refresh_token=login.refresh_token)
                except Rejected:
                    login = replace(login, access_token="", refresh_token=None)
                self.stored.save(login)
            return login.access_token or None

    async def demand_scope(self, scope: str) -> None:
        """For the next sign-in."""
        async with self.stored.locked():
            if login := self.login():
                self.stored.save(replace(login, scope=join_scopes(login.scope, scope)))

    async def exchange(self, login: Login, **form: str) -> Login:
        client, headers = login.client, {"content-type": "application/x-www-form-urlencoded"}
        form["resource"] = login.resource
        if client.secret and client.method == "client_secret_basic":
            pair = f"{quote(client.id, safe='')}:{quote(client.secret, safe='')}"
            headers["authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        else:
            form["client_id"] = client.id
            form |= {"client_secret": client.secret} if client.secret and client.method != "none" else {}
        grant = await self._web.post(login.token_endpoint, headers, urlencode(form).encode(), _Grant)
        return replace(
            login,
            access_token=grant.access_token,
            refresh_token=grant.refresh_token or login.refresh_token,
            expires_at=time.time() + grant.expires_in if grant.expires_in else None,
        )


def join_scopes(*scopes: str | None) -> str:
    return " ".join(dict.fromkeys(word for scope in scopes for word in (scope or "").split()))[:4000]
