"""Takes trapped calls one at a time and answers them.

One thread waits for calls. Another runs the event loop, for the host's channel and for calls that have to wait.
Both hold `lock` while they decide and act, and a file lock, so that no other gate moves a folder in between.
"""

import asyncio
import errno
import fcntl
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Raw

from pi_sandbox.gate import calls
from pi_sandbox.gate.approvals import Approvals
from pi_sandbox.gate.call import PROCEED, Call, Handover, Result, Unresolved, Wait
from pi_sandbox.gate.drafts import Drafts
from pi_sandbox.gate.files import Files
from pi_sandbox.gate.guards import Guards
from pi_sandbox.gate.metadata import Metadata
from pi_sandbox.gate.network.network import Network
from pi_sandbox.gate.rules import Rules
from pi_sandbox.gate.undelivered import Undelivered
from pi_sandbox.kernel.notify import Listener
from pi_sandbox.undo.journal import Journal
from pi_sandbox.undo.writers import held_files
from pi_sandbox.wire import frames
from pi_sandbox.wire.gate import FLUSH_SECONDS, Begin, Refusal, Run, Settle, Started
from pi_sandbox.wire.jobs import GateSpec
from pi_sandbox.wire.peer import Peer

Notification = tuple[int, ...]
# The running command waits for no more of a checkpoint than this many paths.
_SEALED_AT_ONCE = 32


def start(spec: GateSpec, listener: Listener, job: int, from_host: int, to_host: int) -> "Gate":
    async def connect() -> Gate:
        return Gate(spec, listener, from_host, to_host)

    loop = asyncio.new_event_loop()
    gate = loop.run_until_complete(connect())
    gate.tell(Started(job))
    threading.Thread(target=_or_exit, args=[loop.run_forever], daemon=True).start()
    return gate


def _or_exit(work: Callable[[], object]) -> None:
    """A gate that has lost a thread would leave calls waiting for ever. A dead one takes its job with it."""
    try:
        work()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)


class Gate(Peer):
    def __init__(self, spec: GateSpec, listener: Listener, from_host: int, to_host: int) -> None:
        super().__init__(from_host, to_host, distrust=False)
        self.lock = threading.Lock()
        self._listener = listener
        self._run: Run | None = None
        self._receiver = threading.Thread(target=_or_exit, args=[self._receive_calls], daemon=True)
        self._file_lock = os.open(spec.lock or os.devnull, os.O_RDONLY)
        self._approvals = Approvals(self)
        self._journal = Journal(os.fsdecode(spec.journal), lambda why: self._approvals.report(Refusal("journal", why)))
        self._guards = Guards(spec, self._approvals.note_unsettled)
        rules = Rules(self._guards, self._approvals, self._journal)
        self._drafts = Drafts(rules)
        self._network = Network(spec.jail, self, self.lock, self._approvals, rules)
        self._rows = calls.table(Files(rules, self._drafts), Metadata(rules), self._network)
        self._undelivered = Undelivered()
        self._tasks: set[asyncio.Task[None]] = set()

    # The host's calls.

    def serve(self, call_id: int, name: str, body: Raw) -> Any:
        if name == "ListListeners":
            with self.lock:
                return [listening for listening in self._network.listeners.all() if listening.port or listening.file]
        if name == "Checkpoint":
            return self._checkpoint()
        if name != "Begin":
            return self._settle(frames.decode(body, Settle).is_running)
        with self.lock:
            if (run := frames.decode(body, Begin).run) != self._run:
                self._journal.seal(self._guards.reviewed)
                self._forget_command()
                self._journal.begin(run)
                self._approvals.written.clear()
                self._run = run
        if not self._receiver.ident:
            self._receiver.start()

    async def _checkpoint(self) -> None:
        with self.lock:
            quiet = self._journal.checkpoint()
        if quiet and (held := held_files()):
            for start in range(0, len(quiet), _SEALED_AT_ONCE):
                with self.lock:
                    self._journal.seal_quiet(quiet[start : start + _SEALED_AT_ONCE], held, self._guards.reviewed)
                await asyncio.sleep(0)

    async def _settle(self, is_running: bool) -> None:
        await self._until_done(self._drafts.publish_finished)
        with self.lock:
            self._forget_command()
            if self._journal.settle(self._guards.reviewed, is_running=is_running):
                self._approvals.note_unsettled()

    def finish(self, was_killed: bool) -> None:
        """Once the job and its descendants are gone."""
        with suppress(Wait):
            self._locked(self._drafts.publish_finished)
        with self.lock:
            self._journal.seal(self._guards.reviewed)
        # Without the lock, which open connections and the loop that serves them still need.
        self._network.relay.uploads.flush(0 if was_killed else FLUSH_SECONDS)

    def _forget_command(self) -> None:
        """What holds for one command only."""
        self._guards.forget()
        self._network.routes.forget()
        self._approvals.settle()

    # The job's calls.

    def _receive_calls(self) -> None:
        receive, locked, handle = self._listener.receive, self._locked, self._handle
        while True:
            try:
                notification = receive()
            except (FileNotFoundError, InterruptedError):  # The caller was interrupted, or no process is left.
                self._listener.wait()
                continue
            try:
                locked(handle, notification)
            except Wait as wait:
                self._later(partial(self._retry, notification), wait)

    def _locked(self, act: Callable[..., None], *arguments: object) -> None:
        with self.lock:
            fcntl.flock(self._file_lock, fcntl.LOCK_EX)
            try:
                act(*arguments)
            finally:
                fcntl.flock(self._file_lock, fcntl.LOCK_UN)

    def _later(self, act: Callable[[], None], wait: Wait) -> None:
        def spawn(work: Coroutine[Any, Any, None]) -> None:
            self._tasks.add(task := self.loop.create_task(work))
            task.add_done_callback(self._tasks.discard)

        self.loop.call_soon_threadsafe(spawn, self._until_done(act, wait))

    async def _until_done(self, act: Callable[[], None], wait: Wait | None = None) -> None:
        while True:
            if wait:
                await wait.until()
            try:
                return self._locked(act)
            except Wait as again:
                wait = again

    def _retry(self, notification: Notification) -> None:
        if self._listener.is_waiting(notification[0]):
            self._handle(notification)

    def _handle(self, notification: Notification) -> None:
        if self._drafts.open:
            try:
                self._drafts.publish_finished()
            except Wait as wait:
                self._later(self._drafts.publish_finished, wait)
        call_id, thread, number, *arguments = notification
        row, call = self._rows[number], Call(call_id, thread, self._listener)
        result: Result
        try:
            earlier = self._undelivered.take(call, notification[2:]) if self._undelivered.by_thread else None
            result = row.handler(call, *arguments) if earlier is None else earlier
        except Unresolved as error:
            result = PROCEED if row.landlocked else -(error.errno or errno.EIO)
        except OSError as error:
            result = -(error.errno or errno.EIO)
        except (ValueError, OverflowError):
            result = -errno.EINVAL
        finally:
            call.close()
        self._respond(call, notification, result)

    def _respond(self, call: Call, notification: Notification, result: Result) -> None:
        listener, call_id = self._listener, notification[0]
        try:
            if isinstance(result, Handover):
                number = listener.hand_over(call_id, call.thread, result.fd, result.flags, result.number)
                # Before the answer, as a program cannot be run while the gate has it open for writing.
                os.close(result.fd)
                result = number
            if result is PROCEED:
                listener.proceed(call_id)
            else:
                listener.answer(call_id, result)
        except OSError:
            if listener.is_interruptible:
                self._undelivered.keep(call, notification[2:], result)
            elif isinstance(result, Handover):
                os.close(result.fd)
