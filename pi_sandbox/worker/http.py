"""`pi.http`: an httpx client whose transport asks the host, which does all the checking."""

import sys
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio

from pi_sandbox.wire.requests import HttpHead, HttpOpen, Request, StreamClose, StreamRead
from pi_sandbox.worker.link import stream_numbers

# httpx would import rich and click for its command line.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
import httpx  # noqa: E402

Call = Callable[[Request, Any], Awaitable[Any]]
# The host refuses more, so further requests wait their turn here.
_AT_ONCE = 32


def make_client(call: Call) -> httpx.AsyncClient:
    return httpx.AsyncClient(transport=_Transport(call), trust_env=False, timeout=30)


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, call: Call) -> None:
        self._call = call
        self._slots = anyio.Semaphore(_AT_ONCE)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        content = b64encode(await request.aread()).decode()
        url = str(request.url.copy_with(userinfo=b"", fragment=None))
        timeouts = request.extensions.get("timeout", {})
        with anyio.move_on_after(timeouts.get("pool")) as waiting:
            await self._slots.acquire()
        if waiting.cancelled_caught:
            raise httpx.PoolTimeout(f"{_AT_ONCE} HTTP requests are still open. Read or close one first.")
        body = _Body(self._call, timeouts.get("read"), self._slots.release)
        opening = HttpOpen(body.number, request.method, url, request.headers.multi_items(), content)
        head: HttpHead = await body.request(opening, HttpHead, httpx.ConnectError)
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in head.headers]
        return httpx.Response(head.status, headers=headers, stream=body)


class _Body(httpx.AsyncByteStream):
    def __init__(self, call: Call, timeout: float | None, release: Callable[[], None]) -> None:
        self.number = next(stream_numbers)
        self._call, self._timeout, self._release = call, timeout, release
        self._open = True

    async def request(self, request: Request, reply_type: type, failure: type[httpx.TransportError]) -> Any:
        """A refusal stays a PermissionError. Other failures become httpx's."""
        try:
            with anyio.move_on_after(self._timeout):
                return await self._call(request, reply_type)
            raise httpx.ReadTimeout(f"The server sent nothing for {self._timeout} seconds.")
        except BaseException as error:
            await self.aclose()
            if isinstance(error, RuntimeError):
                raise failure(str(error)) from None
            raise

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.request(StreamRead(self.number), bytes, httpx.ReadError):
            yield data

    async def aclose(self) -> None:
        if self._open:
            self._open = False
            try:
                with anyio.move_on_after(0.5, shield=True), suppress(RuntimeError):
                    await self._call(StreamClose(self.number), None)
            finally:
                self._release()
