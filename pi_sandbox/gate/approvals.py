"""What the gate tells the host and asks of it."""

import asyncio
import errno
from contextlib import suppress
from functools import partial

from pi_sandbox.gate.call import Wait, failure
from pi_sandbox.wire import frames
from pi_sandbox.wire.gate import Question, Refusal, Unsettled
from pi_sandbox.wire.peer import Peer, PeerClosed, RemoteError

# Between two settlings. Past it, refusals go unreported and questions count as refused.
MAX_MESSAGES = 100
# A person has to read a question.
MAX_QUESTION = 20_000


class Approvals:
    def __init__(self, host: Peer) -> None:
        self._host = host
        self._is_settled = True
        self._reported: set[Refusal] = set()
        self._answers: dict[Question, bool] = {}
        self._asking: dict[Question, asyncio.Task[None]] = {}
        # Guarded files that this run has been allowed to write. Setting their mode needs no further question.
        self.written: set[str] = set()

    def note_unsettled(self) -> None:
        if self._is_settled:
            self._is_settled = False
            self._host.tell(Unsettled())

    def settle(self) -> None:
        self._is_settled = True
        self._reported.clear()
        self._answers.clear()

    def report(self, refusal: Refusal) -> None:
        if refusal not in self._reported and len(self._reported) < MAX_MESSAGES:
            self.note_unsettled()
            self._reported.add(refusal)
            self._host.tell(Refusal(refusal.kind, _sendable(refusal.value), _sendable(refusal.reason)))

    def require(self, question: Question) -> None:
        """Raises Wait until the host has answered, and then EACCES unless it said yes."""
        if question not in self._answers:
            is_too_long = len(question.value) + len(question.reason) > MAX_QUESTION
            if not is_too_long and len(self._answers) + len(self._asking) < MAX_MESSAGES:
                raise Wait(partial(self._answered, question))
            self.report(Refusal(question.kind, question.value[:1000], "it is too much to ask a person about"))
        if not self._answers.get(question):
            raise failure(errno.EACCES)

    async def _answered(self, question: Question) -> None:
        if question not in self._asking and question not in self._answers:
            self._asking[question] = asyncio.create_task(self._ask(question))
        if task := self._asking.get(question):
            await asyncio.shield(task)

    async def _ask(self, question: Question) -> None:
        answer = False
        with suppress(PeerClosed, RemoteError):
            sent = Question(question.kind, _sendable(question.value), _sendable(question.reason))
            answer = frames.decode(await self._host.call(sent), bool)
        self._answers[question] = answer
        del self._asking[question]
        self.note_unsettled()


def _sendable(text: str) -> str:
    """A path may hold bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
