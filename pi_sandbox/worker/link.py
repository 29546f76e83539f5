"""The worker's end of the pipes, as the API that authors call needs it."""

import asyncio
import select
from itertools import count
from typing import Any

import msgspec

from pi_core.errors import UserError
from pi_sandbox.wire import frames
from pi_sandbox.wire.calls import Facts, Load
from pi_sandbox.wire.peer import Peer, RemoteError
from pi_sandbox.wire.requests import Request

READ_FD, WRITE_FD = 3, 4
# For what this worker opens in the host.
stream_numbers = count(1)


class Mistake(UserError):
    """The extension uses the API wrongly."""


class Link(Peer):
    load: Load
    facts = Facts(None, 80, 24)

    def __init__(self) -> None:
        super().__init__(READ_FD, WRITE_FD, distrust=False)
        # Open screens, by number: each takes the keys pressed in it, and None after a resize.
        self.screens: dict[int, Any] = {}

    def send(self, request: Request) -> None:
        self.tell(_checked(request))

    async def request(self, request: Request, answer: Any = None) -> Any:
        """Raises PermissionError when the host refuses, and RuntimeError when it fails."""
        try:
            reply = await self.call(_checked(request))
        except RemoteError as error:
            raise _as_builtin(error) from None
        return None if answer is None else frames.decode(reply, answer)

    @property
    def can_block(self) -> bool:
        """Only the loop's own thread reads the pipe."""
        return asyncio._get_running_loop() is self.loop

    def request_blocking(self, request: Request, answer: Any = None) -> Any:
        """The same for synchronous code. Another thread sends it, and goes on without the answer."""
        if not self.can_block:
            return self.send(request)
        reply = self.call_now(_checked(request))
        while not reply.done():
            select.select([READ_FD], [], [], 0.05)
            self.catch_up()
        if isinstance(error := reply.exception(), RemoteError):
            raise _as_builtin(error)
        return None if answer is None else frames.decode(reply.result(), answer)

    def catch_up(self) -> None:
        """Let synchronous code, which holds up the loop, learn of a cancellation."""
        if self.can_block:
            if self._paused:
                self._resume()
            self.poll()

    def _send(self, frame: bytearray) -> None:
        # The host cuts off a worker that sends what is not JSON. Here it is only an exception at the author's line.
        frames.check(memoryview(frame)[4:])
        super()._send(frame)


def _as_builtin(error: RemoteError) -> Exception:
    return (PermissionError if error.problem.kind == "refused" else RuntimeError)(str(error))


def _checked(request: Request) -> Request:
    """Structs do not validate their arguments, and the host's complaint would have no line number."""
    try:
        return msgspec.convert(msgspec.to_builtins(request, str_keys=True), type(request))
    except (msgspec.ValidationError, TypeError) as error:
        raise Mistake(f"wrong argument for {type(request).__name__}: {error}") from None
