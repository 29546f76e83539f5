"""The host's decisions about sockets. Each is kept for a while, so that most connections need no round trip."""

import asyncio
import errno
import time
from functools import partial

from pi_sandbox.gate.approvals import MAX_MESSAGES, Approvals
from pi_sandbox.gate.call import Wait, failure
from pi_sandbox.wire import frames
from pi_sandbox.wire.gate import Route, RouteRequest
from pi_sandbox.wire.peer import Peer, PeerClosed, RemoteError

_REFUSED = Route(error=errno.EACCES)
_MAX_KEPT = 4096
# Time for an aborted command to be killed. A caller that is still there after it asks again.
_WITHDRAWN_SECONDS = 1


class Routes:
    def __init__(self, host: Peer, approvals: Approvals) -> None:
        self._host, self._approvals = host, approvals
        # With the time at which each expires.
        self._known: dict[RouteRequest, tuple[Route, float]] = {}
        self._asking: dict[RouteRequest, asyncio.Task[Route]] = {}
        self._refusals = 0

    def forget(self) -> None:
        """A command has ended, and what was allowed once ends with it."""
        self._known, self._refusals = {}, 0

    def knows(self, request: RouteRequest) -> bool:
        return time.monotonic() < self._known.get(request, (None, 0))[1]

    def require(self, request: RouteRequest) -> Route:
        """For a trapped call. Raises Wait until the host has answered, and OSError for a no."""
        if not (route := self._recall(request)):
            raise Wait(partial(self._answer, request))
        if route.error:
            raise failure(route.error)
        return route

    def wait_for(self, request: RouteRequest) -> Route:
        """For a connection's own thread."""
        return (
            self._recall(request) or asyncio.run_coroutine_threadsafe(self._answer(request), self._host.loop).result()
        )

    def _recall(self, request: RouteRequest) -> Route | None:
        route, expires = self._known.get(request, (None, 0))
        if time.monotonic() < expires:
            return route
        return _REFUSED if self._refusals >= MAX_MESSAGES else None

    async def _answer(self, request: RouteRequest) -> Route:
        while request not in self._asking and len(self._asking) >= MAX_MESSAGES:
            await asyncio.wait(self._asking.values(), return_when=asyncio.FIRST_COMPLETED)
        if route := self._recall(request):
            return route
        if request not in self._asking:
            self._asking[request] = asyncio.create_task(self._ask(request))
        return await asyncio.shield(self._asking[request])

    async def _ask(self, request: RouteRequest) -> Route:
        route = _REFUSED
        try:
            route = frames.decode(await self._host.call(request), Route)
        except (PeerClosed, RemoteError) as error:
            if isinstance(error, RemoteError) and error.problem.kind == "cancelled":
                # Nobody has said no, so the next command must not be refused for it.
                del self._asking[request]
                await asyncio.sleep(_WITHDRAWN_SECONDS)
                return route
        if len(self._known) >= _MAX_KEPT:
            self._known = {}
        self._known[request] = route, time.monotonic() + route.seconds
        self._refusals += route.error == errno.EACCES
        del self._asking[request]
        self._approvals.note_unsettled()
        return route
