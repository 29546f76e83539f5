"""One worker process, from its fork to the words for how it ended."""

import os
import re
import signal
from collections.abc import Callable
from typing import Any

import anyio
from msgspec import Raw

from pi_core.errors import UserError
from pi_core.messages import Message
from pi_core.text import one_line
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.caller.clock import Countdown
from pi_sandbox.host.requests.table import Server
from pi_sandbox.host.services import Services
from pi_sandbox.launcher.client import Stream
from pi_sandbox.trust.permissions import Refused
from pi_sandbox.wire.calls import OUT_OF_MEMORY, Facts
from pi_sandbox.wire.frames import Problem, WireError
from pi_sandbox.wire.jobs import NOT_STARTED, Job
from pi_sandbox.wire.peer import Peer

# How long a worker has to let go of a cancelled call.
YIELD_SECONDS = 1.0
# A process that waits for a dead disk outlasts its kill, and its callers must not wait with it.
_REAP_SECONDS = 5.0
# V8's last words. It then ends by a signal that says nothing of the cause.
_NODE_OUT_OF_MEMORY = "(?im)^(# )?fatal .*(out of memory|OOM)"


class Process(Peer):
    def __init__(
        self,
        job: Job,
        caller: Caller,
        services: Services,
        make_server: Callable[["Process"], Server],
        on_ended: Callable[["Process"], None],
    ) -> None:
        """Raises OSError."""
        self._caller, self._memory_mb, self._on_ended = caller, services.limits.memory_mb, on_ended
        log = caller.log.open()
        try:
            streams = (Stream.NULL, log, log, Stream.IN, Stream.OUT)
            self.child, (writing, reading) = services.gates.start(job, caller.gate_owner, *streams)
        finally:
            os.close(log)
        super().__init__(reading, writing, distrust=True)
        self.server = make_server(self)
        # What this process has been sent, so that only changes follow.
        self.conversation: list[Message] = []
        self._facts: Facts | None = None
        self.violation: str | None = None
        # Killed for holding on to a cancelled call, which has already been counted or was the user's doing.
        self.excused = False
        # Ended to make way for a worker with more grants.
        self.replaced = False
        self.had_callers = False
        self.ending = self.loop.create_future()

    def send_facts(self, facts: Facts) -> None:
        if facts != self._facts:
            self._facts = facts
            self.tell(facts)

    def make_way(self) -> None:
        self.replaced = True
        self.close()

    def serve(self, call_id: int, name: str, body: Raw) -> Any:
        return self.server.serve(name, body)

    def describe(self, name: str, error: BaseException, answered: bool) -> Problem:
        name = one_line(name, 40)
        if isinstance(error, Refused):
            return Problem(self._caller.refuse(name, error), "refused")
        expected = isinstance(error, UserError | WireError)
        cause = one_line(str(error) if expected else f"{type(error).__name__}: {error}", 2000)
        if not answered:
            self._caller.reporter.report(name, cause)
        return Problem(cause)

    def on_abandoned(self, call_id: int) -> None:
        if call_id in self.abandoned:
            Countdown(YIELD_SECONDS, lambda: self._kill_if_holding(call_id)).start()
            if not self._waiting:
                # Nobody waits for this worker now, so its dialogs go without its help.
                self._caller.display.close_dialogs()
        self._caller.status.notify()

    def _kill_if_holding(self, call_id: int) -> None:
        if call_id in self.abandoned:
            self.excused = True
            self.close("did not stop when cancelled")

    def on_close(self, violation: str | None) -> None:
        self.violation, self.had_callers, self.conversation = violation, bool(self._waiting), []
        self.child.kill()
        self._on_ended(self)

    async def reap(self) -> str:
        """Free what the process held, and say how it ended. `ending` then holds the same."""
        status = None
        with anyio.move_on_after(_REAP_SECONDS):
            status = await self.child.wait()
        if self.violation:
            cause = f"was killed: it {self.violation}"
        elif status is None:
            cause = "closed its pipe, and has not ended yet"
        elif status == OUT_OF_MEMORY or (
            status < 0 and re.search(_NODE_OUT_OF_MEMORY, self._caller.log.text()[-8000:])
        ):
            cause = f"ran out of memory (the limit is {self._memory_mb} MB)"
        elif status == NOT_STARTED or self.child.failure:
            cause = f"could not be started: {one_line((self.child.failure or self._caller.log.text())[-600:], 600)}"
        elif status < 0:
            cause = f"died of signal {-status} ({signal.strsignal(-status)})"
        else:
            cause = f"exited with status {status}"
        self.ending.set_result(cause)
        await self.server.aclose()
        return cause
