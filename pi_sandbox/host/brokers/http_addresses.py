"""Connects only to an address that was checked, so that a granted name cannot lead into the user's network."""

from collections.abc import Iterable
from typing import Any

import httpcore

from pi_sandbox.host.caller.grants import Grants
from pi_sandbox.host.caller.need import Need
from pi_sandbox.host.network.addresses import Resolver, literal, permitted
from pi_sandbox.trust.permissions import DEFAULT_PORTS, join_address

_SECONDS_PER_ADDRESS = 5


def authority(host: str, port: int, scheme: str) -> str:
    """As written in a Host header, and in a grant."""
    return join_address(host, None if port == DEFAULT_PORTS[scheme] else port)


class CheckedNetwork(httpcore.AsyncNetworkBackend):
    """Sits beneath the connection pool, which still has the name for TLS."""

    def __init__(self, grants: Grants, scheme: str, resolve: Resolver) -> None:
        self._grants, self._scheme, self._resolve = grants, scheme, resolve

    async def check(self, host: str, port: int, answers: list[str]) -> list[str]:
        """Those of a name's addresses that may be used."""

        async def ask(address: str) -> None:
            what = f"A request to {host}, which leads to the non-public address {address},"
            await self._grants.require(Need(f"net:{authority(address, port, self._scheme)}", what, lasting=True))

        return await permitted(answers, lambda address: self._grants.held.allows_host(address, port, self._scheme), ask)

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        # An address in the URL itself has been checked with the request.
        allowed = [host]
        if not literal(host):
            if not (answers := await self._resolve(host, port)):
                raise httpcore.ConnectError(f"{host} has no address")
            allowed = await self.check(host, port, answers)
        *earlier, last = allowed
        network: Any = httpcore.AnyIOBackend()
        for address in earlier:
            try:
                return await network.connect_tcp(address, port, _SECONDS_PER_ADDRESS)  # type: ignore[no-any-return]
            except (httpcore.ConnectError, httpcore.ConnectTimeout):
                continue
        return await network.connect_tcp(last, port, timeout)  # type: ignore[no-any-return]
