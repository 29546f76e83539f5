"""An entry's variables and headers with their secrets filled in, and its token. All of it stays in the host."""

import re
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import anyio

from pi_core.errors import UserError
from pi_core.model import ProviderError
from pi_core.providers.credentials import Secrets, interpolate, unset_variables, variables_in
from pi_sandbox.access.secrets import provider_keys
from pi_sandbox.access.worker_jail import check_variable
from pi_sandbox.host.caller.reporter import Reporter
from pi_sandbox.host.services import Services
from pi_sandbox.packages import programs
from pi_sandbox.packages.servers import LOOPBACK, Server
from pi_sandbox.trust import first_need
from pi_sandbox.trust.plan import Plan

if TYPE_CHECKING:
    from pi_sandbox.host.mcp.oauth.tokens import Tokens
    from pi_sandbox.host.mcp.oauth.web import Web

_CREDENTIAL_HEADER = r"(?i)auth|token|secret|password|credential|cookie|key"


class Credentials:
    def __init__(self, plan: Plan, server: Server, services: Services, reporter: Reporter) -> None:
        self._plan, self._server, self._services, self._reporter = plan, server, services, reporter
        # In the agent's folder, a project's `cat auth.json` would look harmless.
        self._commands = Secrets(services.places.agent_dir if plan.own else Path(programs.NEUTRAL_FOLDER))
        # What is masked in the server's answers.
        self.secrets = Secrets(services.places.agent_dir)
        self._headers: dict[str, str] | None = None
        # The parameters of the server's last demand for a sign-in, until one succeeds.
        self.challenge: dict[str, str] | None = None

    async def variables(self) -> dict[str, str]:
        return {name: await self._resolve(value, name) for name, value in self._server.env.items()}

    async def headers(self) -> dict[str, str]:
        if self._headers is None:
            headers = {name.lower(): await self._resolve(value, name) for name, value in self._server.headers.items()}
            for name, value in headers.items():
                if re.search(_CREDENTIAL_HEADER, name):
                    self.secrets.remember([value.rpartition(" ")[2]])
            self._headers = headers
        return self._headers

    async def token(self, stale: str | None = None) -> str | None:
        """The OAuth token, if there is one. With `stale`, another in place of that one."""
        if not self._server.uses_oauth:
            return None
        token = await (self.tokens.replace(stale) if stale else self.tokens.current())
        self.secrets.remember([token or ""])
        return token

    async def note_challenge(self, header: str) -> None:
        from pi_sandbox.host.mcp.oauth.discovery import parse_challenge

        self.challenge = parse_challenge(header)
        if scope := self.challenge.get("scope"):
            await self.tokens.demand_scope(scope)

    async def sign_in(self, visit: Callable[[str], Awaitable[str | None]], seconds: float) -> None:
        """Raises UserError."""
        from pi_sandbox.host.mcp.oauth.sign_in import sign_in

        server, url = self._server, urlsplit(self._server.url)
        if not server.uses_oauth:
            raise UserError(f"{server.name} has no sign-in: it is a program, or its entry says how to authorize.")
        if url.scheme != "https" and url.hostname not in LOOPBACK:
            raise UserError(f"A token would go to {server.name} without TLS. Give it an https URL.")
        secret = server.oauth.client_secret and await self._resolve(server.oauth.client_secret, "clientSecret")
        with anyio.move_on_after(seconds):
            await sign_in(server, secret, self.challenge or {}, self.tokens, self._web, visit)
            self.challenge = None
            return self._reporter.record("grant", "signed in")
        raise UserError(f"Signing in to {server.name} was not finished in {seconds:g} s. Try again.")

    @cached_property
    def tokens(self) -> "Tokens":
        from pi_sandbox.host.mcp.oauth.tokens import Tokens

        return Tokens(self._server, self._services.places, self._web)

    @cached_property
    def _web(self) -> "Web":
        from pi_sandbox.host.mcp.oauth.web import Web

        services = self._services
        why_not = partial(first_need.why_not, self._plan, policy=services.policy, places=services.places)
        return Web(self._server.url, services.proxy_environ, why_not, partial(self._reporter.record, "http"))

    async def _resolve(self, value: str, name: str) -> str:
        """The entry was admitted only with a grant for each variable and command that it names."""
        services, what = self._services, f"{name} of the MCP server {self._server.name}"
        if value.startswith("!"):
            self._reporter.record("exec", f"the command that gives {name}, outside any jail")
            try:
                return await self._commands.resolve(value, self._command_environment(), what, once=True)
            except ProviderError as error:
                raise UserError(str(error)) from None
        if unset := unset_variables(value, services.environ):
            raise UserError(f"{what} needs the variable {unset[0]}, which is not set. Export it and start again.")
        for variable in () if self._plan.own else variables_in(value):
            check_variable(variable, services.environ, services.credential_variables)
        return interpolate(value, services.environ)

    def _command_environment(self) -> dict[str, str]:
        services = self._services
        keys = () if self._plan.own else provider_keys(services.environ, services.credential_variables)
        environ = programs.environment(services.places)
        return {name: value for name, value in environ.items() if not any(key in value for key in keys)}
