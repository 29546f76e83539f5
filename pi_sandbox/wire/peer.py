"""Calls in both directions over two pipes. One class serves both ends.

Late answers are dropped, and closing fails every call in flight. The pipes are watched on the asyncio
loop itself, since a stream and a reader task would double the cost of a round trip.
"""

import asyncio
import fcntl
import os
import threading
import time
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from types import CoroutineType
from typing import Any

from msgspec import Raw, Struct

from pi_sandbox.wire import frames
from pi_sandbox.wire.budget import Budget
from pi_sandbox.wire.frames import CALL, CANCEL, ERROR, REPLY, Frame, Problem, WireError

# What a distrusted peer may send unasked. A frame costs one, plus one per 100 values and per 64 KB.
FRAME_BURST, FRAMES_PER_SECOND = 20_000, 5_000
# The CPU seconds that its requests may cost. Past that they are read more slowly.
CPU_BURST, CPU_PER_SECOND = 1.0, 0.2
MAX_SERVED_AT_ONCE = 256
_FRAMES_PER_TURN, _SECONDS_PER_TURN = 64, 0.002
# What a frame that waits to be written takes beside its bytes.
_FRAME_OVERHEAD = 300
_SMALL_READ, _LARGE_PIPE = 1 << 16, 1 << 20


class RemoteError(Exception):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.message)
        self.problem = problem


class PeerClosed(Exception):
    """The other end is gone, or was cut off."""


class Peer:
    """Owns both descriptors. With `distrust` it checks every frame and never blocks; without, any thread may write."""

    def __init__(self, read_fd: int, write_fd: int, *, distrust: bool) -> None:
        self.loop = asyncio.get_running_loop()
        self.is_closed = False
        # Calls that were cancelled here and that the other end has not yet let go of.
        self.abandoned: set[int] = set()
        self._read_fd, self._write_fd = read_fd, write_fd
        self._budget = Budget(FRAME_BURST, FRAMES_PER_SECOND) if distrust else None
        self._cpu = Budget(CPU_BURST, CPU_PER_SECOND)
        self._splitter = frames.Splitter()
        self._paused = False
        self._unsent: deque[memoryview] = deque()
        self._unsent_bytes = 0
        self._write_lock = threading.RLock()
        self._last_id = self._last_unanswered = 0
        self._waiting: dict[int, asyncio.Future[Raw]] = {}
        # By call id. Calls that want no answer get negative ones.
        self.serving: dict[int, asyncio.Task[None]] = {}
        os.set_blocking(read_fd, False)
        os.set_blocking(write_fd, not distrust)
        self.loop.add_reader(read_fd, self.poll)

    # What each end defines.

    def serve(self, call_id: int, name: str, body: Raw) -> Any:
        """The answer, or a coroutine for it. Called in the order the calls came."""
        raise WireError(f"unknown call {name[:100]!r}")

    def describe(self, name: str, error: BaseException, answered: bool) -> Problem:
        """Put a failure of `serve` into words. Unless `answered`, the caller will not hear of it."""
        return Problem(str(error))

    def on_cancel(self, call_id: int, task: asyncio.Task[None]) -> None:
        task.cancel()

    def on_abandoned(self, call_id: int) -> None:
        """The call has joined or left `abandoned`."""

    def on_close(self, violation: str | None) -> None:
        """`violation` says why the other end was cut off."""

    # Calling.

    def tell(self, request: Struct) -> None:
        """Call without wanting an answer. Raises WireError."""
        self._send(frames.pack(CALL, 0, type(request).__name__, request))

    def call(self, request: Struct) -> Coroutine[Any, Any, Raw]:
        """Sends at once, raising WireError or PeerClosed. Awaiting raises RemoteError or PeerClosed."""
        answer = self.call_now(request)
        return self._answer(self._last_id, answer)

    def call_now(self, request: Struct) -> asyncio.Future[Raw]:
        """The same, for a caller that cannot await, and so cannot cancel."""
        if self.is_closed:
            raise PeerClosed
        frame = frames.pack(CALL, self._last_id + 1, type(request).__name__, request)
        call_id = self._last_id = self._last_id + 1
        answer = self._waiting[call_id] = self.loop.create_future()
        self._send(frame)
        return answer

    async def _answer(self, call_id: int, answer: asyncio.Future[Raw]) -> Raw:
        try:
            return await answer
        except asyncio.CancelledError:
            if self._waiting.pop(call_id, None):
                self.abandoned.add(call_id)
                self._send(frames.pack(CANCEL, call_id, "", None))
                self.on_abandoned(call_id)
            raise
        finally:
            del answer  # Or its exception's traceback would tie the request into a cycle.

    def close(self, violation: str | None = None) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        self.loop.remove_reader(self._read_fd)
        if self._unsent:
            self.loop.remove_writer(self._write_fd)
            self._unsent.clear()
        self._splitter = frames.Splitter()  # It may hold most of a large frame.
        os.close(self._read_fd)
        os.close(self._write_fd)
        self.on_close(violation)
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_exception(PeerClosed())
        self._waiting.clear()
        self.abandoned.clear()
        for task in self.serving.values():
            task.cancel()

    # Writing.

    def _send(self, frame: bytearray) -> None:
        with self._write_lock:
            if self.is_closed:
                return
            if len(frame) > _SMALL_READ and hasattr(fcntl, "F_SETPIPE_SZ"):
                with suppress(OSError):
                    fcntl.fcntl(self._write_fd, fcntl.F_SETPIPE_SZ, _LARGE_PIPE)
            self._unsent.append(memoryview(frame))
            self._unsent_bytes += len(frame)
            if len(self._unsent) == 1:
                if not self._flush():
                    self.loop.add_writer(self._write_fd, self._writable)
            elif self._unsent_bytes + _FRAME_OVERHEAD * len(self._unsent) > 2 * frames.MAX_BYTES:
                self.close("does not read what it is sent")

    def _flush(self) -> bool:
        unsent = self._unsent
        try:
            while unsent:
                written = os.write(self._write_fd, unsent[0])
                self._unsent_bytes -= written
                if written == len(unsent[0]):
                    unsent.popleft()
                else:
                    unsent[0] = unsent[0][written:]
        except BlockingIOError:
            return False
        except BrokenPipeError:
            unsent.clear()  # The reading side will meet the end, after any last words.
            self._unsent_bytes = 0
        return True

    def _writable(self) -> None:
        if self._flush():
            self.loop.remove_writer(self._write_fd)

    # Reading.

    def poll(self) -> None:
        """Take in whatever has arrived, without waiting."""
        if self.is_closed or self._paused:
            return
        try:
            data = os.read(self._read_fd, _LARGE_PIPE if self._splitter.missing > _SMALL_READ else _SMALL_READ)
        except BlockingIOError:
            return
        if data:
            self._splitter.feed(data)
            self._take_frames()
        else:
            self.close()

    def _take_frames(self) -> None:
        spent = 0.0
        try:
            for _ in range(_FRAMES_PER_TURN):
                if self.is_closed or (data := self._splitter.take()) is None:
                    break
                spent += self._receive(data)
                if spent > _SECONDS_PER_TURN:
                    self._paused = True
                    break
            else:
                self._paused = True
        except WireError as error:
            self.close(f"sent a malformed frame: {error}")
        rest = spent and self._cpu.overdraw(spent)
        # Let the rest of the loop run, so that a flood cannot hold up an abort.
        if (rest or self._paused) and not self.is_closed:
            self._paused = True
            self.loop.remove_reader(self._read_fd)
            self.loop.call_later(rest, self._resume)

    def _resume(self) -> None:
        if not self.is_closed:
            self._paused = False
            self.loop.add_reader(self._read_fd, self.poll)
            self._take_frames()

    def _receive(self, data: frames.Data) -> float:
        """Gives the CPU seconds that a distrusted peer's request cost."""
        values = frames.check(data) if self._budget else 0
        frame: Frame = frames.decode(data, Frame)
        if frame.kind in (REPLY, ERROR) and frame.id in self._waiting:
            problem = frames.decode(frame.body, Problem) if frame.kind == ERROR else None
            answer = self._waiting.pop(frame.id)
            if answer.done():
                pass
            elif problem:
                answer.set_exception(RemoteError(problem))
            else:
                answer.set_result(frame.body)
        elif not self._afford(1 + values / 100, len(data)):
            pass
        elif frame.kind == CALL:
            started = time.thread_time() if self._budget else None
            self._start(frame)
            return 0.0 if started is None else time.thread_time() - started
        elif frame.kind == CANCEL:
            if frame.id > 0 and (task := self.serving.get(frame.id)):
                self.on_cancel(frame.id, task)
        elif frame.id in self.abandoned:
            self.abandoned.remove(frame.id)
            self.on_abandoned(frame.id)
        return 0.0

    def _afford(self, cost: float, size: int) -> bool:
        if self._budget and not self._budget.spend(cost + size / _SMALL_READ):
            self.close(f"flooded the host, past {FRAME_BURST:,} frames at once or {FRAMES_PER_SECOND:,} a second")
        return not self.is_closed

    # Serving.

    def _start(self, frame: Frame) -> None:
        call_id, name = frame.id, frame.name
        if call_id < 0 or call_id in self.serving:
            raise WireError(f"call id {call_id} is negative or in use")
        try:
            answer = self.serve(call_id, name, frame.body)
            if not isinstance(answer, CoroutineType):
                return self._reply(call_id, answer)
            if self._budget and len(self.serving) >= MAX_SERVED_AT_ONCE:
                answer.close()
                raise WireError(f"more than {MAX_SERVED_AT_ONCE} requests are open at once; await some first")
        except Exception as error:
            return self._fail(call_id, name, error)
        if not call_id:
            call_id = self._last_unanswered = self._last_unanswered - 1
        task = self.serving[call_id] = self.loop.create_task(self._finish(call_id, name, answer))
        task.add_done_callback(lambda _: self._forget(call_id, task, answer))

    async def _finish(self, call_id: int, name: str, answer: Coroutine[Any, Any, Any]) -> None:
        try:
            self._reply(call_id, await answer)
        except (Exception, BaseExceptionGroup) as error:
            self._fail(call_id, name, error)

    def _forget(self, call_id: int, task: asyncio.Task[None], answer: Coroutine[Any, Any, Any]) -> None:
        del self.serving[call_id]
        if task.cancelled():
            answer.close()  # It may never have started.
            if call_id > 0:
                self._send(frames.pack(ERROR, call_id, "", Problem("was cancelled", "cancelled")))

    def _reply(self, call_id: int, value: Any) -> None:
        if call_id > 0:
            frame = frames.pack(REPLY, call_id, "", value)
            if self._afford(0, len(frame)):
                self._send(frame)

    def _fail(self, call_id: int, name: str, error: BaseException) -> None:
        problem = self.describe(name, error, call_id > 0)
        if call_id > 0:
            # A path in it may hold bytes that are not UTF-8.
            problem.message = problem.message.encode(errors="replace").decode()
            self._send(frames.pack(ERROR, call_id, "", problem))
