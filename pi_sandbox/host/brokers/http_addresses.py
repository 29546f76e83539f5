"""Connects only to an address that was checked, so that a granted name cannot lead into the user's network."""

from contextlib import suppress

from pi_core.net.connection import Connection, connect
from pi_core.net.errors import ConnectError
from pi_core.net.pool import Origin
from pi_core.net.proxy import DEFAULT_PORTS
from pi_sandbox.host.caller.grants import Grants
from pi_sandbox.host.caller.need import Need
from pi_sandbox.host.network.addresses import Resolver, literal, permitted
from pi_sandbox.trust.permissions import join_address

_SECONDS_PER_ADDRESS = 5


def authority(host: str, port: int, scheme: str) -> str:
    """As written in a Host header, and in a grant."""
    return join_address(host, None if port == DEFAULT_PORTS[scheme] else port)


class CheckedNetwork:
    """Sits beneath the connection pool, which still has the name for TLS."""

    def __init__(self, grants: Grants, resolve: Resolver) -> None:
        self._grants, self._resolve = grants, resolve

    async def check(self, origin: Origin, answers: list[str]) -> list[str]:
        """Those of a name's addresses that may be used."""
        scheme, host, port = origin

        async def ask(address: str) -> None:
            what = f"A request to {host}, which leads to the non-public address {address},"
            await self._grants.require(Need(f"net:{authority(address, port, scheme)}", what, lasting=True))

        return await permitted(answers, lambda address: self._grants.held.allows_host(address, port, scheme), ask)

    async def dial(self, origin: Origin) -> Connection:
        _, host, port = origin
        # An address in the URL itself has been checked with the request.
        allowed = [host]
        if not literal(host):
            if not (answers := await self._resolve(host, port)):
                raise ConnectError(f"{host} has no address")
            allowed = await self.check(origin, answers)
        *earlier, last = allowed
        for address in earlier:
            with suppress(ConnectError):
                return await connect(address, port, _SECONDS_PER_ADDRESS)
        return await connect(last, port)
