"""The requests of an MCP server's worker. The program, the URL and every secret come from the entry, not from it."""

import os

from pi_core.errors import UserError
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.requests.brokers import BrokerRequests
from pi_sandbox.kernel.paths import absolute
from pi_sandbox.packages.servers import expand_home, working_folder
from pi_sandbox.places import Places
from pi_sandbox.trust import servers
from pi_sandbox.wire import mcp
from pi_sandbox.wire.requests import HttpHead, HttpOpen, Spawn

_WORKERS_HEADERS = ("accept", "content-type", "last-event-id", "mcp-")
# Where a company's certificate authority is named. One outside these folders could not be read in the jail.
_AUTHORITIES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")
_OPEN = ("/etc/ssl/cert", "/etc/pki/tls/certs", "/etc/pki/ca-trust/", "/usr/share/", "/usr/local/share/")


class ServerRequests:
    def __init__(self, caller: Caller, brokers: BrokerRequests, places: Places) -> None:
        if not caller.server:
            raise UserError("only an MCP server's worker can ask that")
        self._caller, self._state, self._brokers, self._places = caller, caller.server, brokers, places
        self._server, self._credentials = caller.server.server, caller.server.credentials

    def facts(self, request: mcp.GetServer) -> mcp.ServerFacts:
        server, held, project = self._server, self._caller.grants.held, self._places.project
        granted = {absolute(path, project) for path in (*held.values("read"), *held.values("write"))}
        roots = granted - set(servers.program_files(server, self._places)) if server.command else ()
        stateless = server.protocol != "auto"
        return mcp.ServerFacts(server.name, bool(server.url), stateless, sorted(filter(os.path.isdir, roots)))

    async def start(self, request: mcp.StartServer) -> None:
        server, places = self._server, self._places
        self._check_unchanged()
        arguments = [expand_home(argument, places.home) for argument in server.args]
        # Node exits if it cannot read the system's OpenSSL settings.
        variables = {"OPENSSL_CONF": os.devnull}
        variables |= {name: os.environ[name] for name in _AUTHORITIES if os.environ.get(name, "").startswith(_OPEN)}
        # These look in the working folder first, where the project could put its own code in the server's place.
        if self._caller.plan.own and not server.cwd:
            if (name := os.path.basename(server.command)) == "npx":
                arguments.insert(0, f"--prefix={self._caller.plan.home}")
            elif name.startswith("python") and "-m" in arguments:
                variables["PYTHONSAFEPATH"] = "1"
        spawn = Spawn(
            program=servers.command(server, places),
            args=arguments,
            cwd=working_folder(server, places.home, places.project),
            env=variables | await self._credentials.variables(),
            child=request.child,
            stdin=request.stdin,
            stdout=request.stdout,
            stderr=request.stderr,
        )
        await self._brokers.spawn(spawn)

    def _check_unchanged(self) -> None:
        """A project's script runs where it lies, and tools may have changed it since the server last started."""
        plan = self._caller.plan
        try:
            is_same = plan.own or servers.digest(self._server, self._places, in_project=True) == plan.digest
        except OSError:
            is_same = False
        if not is_same:
            raise UserError("its script has changed since you approved it. Use /reload to review it.")

    async def call(self, request: mcp.CallServer) -> HttpHead:
        """A token that is turned down is refreshed once. The server has not acted, so the request can go again."""
        token = await self._credentials.token()
        head = await self._send(request, token)
        if head.status == 401 and token and (fresh := await self._credentials.token(stale=token)):
            await self._brokers.streams.close(request.stream)
            head = await self._send(request, fresh)
        if self._server.uses_oauth and head.status in (401, 403):
            challenge = " ".join(value for name, value in head.headers if name == "www-authenticate")
            if head.status == 401 or "insufficient_scope" in challenge:
                await self._brokers.streams.close(request.stream)
                await self._credentials.note_challenge(challenge)
                name = self._server.name
                raise UserError(f"it needs you to sign in. Use /mcp login {name}, or `pi-sandbox mcp login {name}`.")
        return head

    async def _send(self, request: mcp.CallServer, token: str | None) -> HttpHead:
        headers = {name: value for name, value in request.headers if name.startswith(_WORKERS_HEADERS)}
        headers = {"user-agent": "pi-sandbox"} | await self._credentials.headers() | headers
        headers |= {"authorization": f"Bearer {token}"} if token else {}
        opening = HttpOpen(request.stream, request.method, self._server.url, list(headers.items()), request.body)
        return await self._brokers.http_open(opening, self._credentials.secrets.known())

    async def offer_tools(self, request: mcp.OfferTools) -> None:
        await self._state.take(request)

    def disconnected(self, request: mcp.ReportDisconnection) -> None:
        self._state.note_disconnection(request.cause)
