"""`--mode rpc`: commands on standard input, responses and events on standard output.

Commands start in the order they came and then run side by side, so none can hold up `abort`. Each gets one response.
"""

from functools import partial
from typing import Any

import anyio
import msgspec

from pi_core import jsontext
from pi_core.abort import Signal
from pi_core.dispatch import ABORTED
from pi_core.errors import UserError
from pi_core.files import MEGABYTE
from pi_core.frontends.base import Start
from pi_core.frontends.jsonl import present, write_event, write_record
from pi_core.frontends.rpc_commands import WORK, Call, perform
from pi_core.frontends.rpc_ui import Answer, RpcUi
from pi_core.frontends.stdio import MAX_LINE_BYTES, input_lines


class _Head(msgspec.Struct):
    type: str
    id: str | int | float | None = None


_HEAD = msgspec.json.Decoder(_Head)


class RpcMode(RpcUi):
    sigint_ends = False

    def __init__(self) -> None:
        super().__init__()
        # Commands that came during start-up, when only dialogs are answered. None once it is over.
        self._early: list[tuple[_Head, bytes]] | None = []
        self._in_progress = 0
        self._closing = False
        self._shells: set[Signal] = set()

    def quit(self) -> None:
        self.tasks.start_soon(self._stop_when_idle)

    async def serve(self, start: Start) -> int:
        self.agent.subscribe(partial(write_event, self.output))
        input_ended = anyio.Event()
        self.tasks.start_soon(self._read, input_ended)
        await start()
        early, self._early = self._early or [], None
        self.agent.work.note_change()
        for head, line in early:
            self._begin(head, line)
        await input_ended.wait()
        return 0

    async def wind_down(self) -> None:
        self._closing = True
        self.dismiss_dialogs()
        for head, _ in self._early or ():
            self._respond(head, error="The agent stopped before it had started.")
        while self._in_progress:
            # Queued behind commands that have yet to take their first step, so that it reaches those too.
            self.tasks.start_soon(self._abort)
            with anyio.move_on_after(1):
                await self.agent.work.until(lambda: not self._in_progress)

    async def _abort(self) -> None:
        self.agent.abort()

    async def _stop_when_idle(self) -> None:
        await self.agent.work.until(lambda: self.agent.idle and self._early is None and not self._in_progress)
        if not self._closing:
            self.stop(0)

    async def _read(self, ended: anyio.Event) -> None:
        async for line in input_lines():
            if line is None:
                self._reject(f"the line is over {MAX_LINE_BYTES // MEGABYTE} MB. Send less in one command.")
            elif line := line.removeprefix(b"\xef\xbb\xbf").strip():
                self._receive(line)
        self.dismiss_dialogs()
        ended.set()

    def _receive(self, line: bytes) -> None:
        try:
            head: _Head = jsontext.decode(_HEAD, line)
        except ValueError as error:
            return self._reject(f'{error}. Send one JSON object with a "type" on each line.')
        if head.type == "extension_ui_response":
            self._answer(head, line)
        elif self._closing:
            self._respond(head, error="The agent is shutting down.")
        elif self._early is None:
            self._begin(head, line)
        elif head.type == "abort":
            for other, _ in self._early:
                if other.type in WORK:
                    self._respond(other, error=ABORTED)
            self._early = [command for command in self._early if command[0].type not in WORK]
            self._begin(head, line)
        else:
            self._early.append((head, line))

    def _answer(self, head: _Head, line: bytes) -> None:
        try:
            answer = jsontext.decode(msgspec.json.Decoder(Answer), line)
        except ValueError as error:
            self._reject(f"{error}. The dialog counts as cancelled.")
            answer = None
        self.settle(str(head.id), answer)

    def _begin(self, head: _Head, line: bytes) -> None:
        self._in_progress += 1
        self.tasks.start_soon(self._perform, head, line)

    async def _perform(self, head: _Head, line: bytes) -> None:
        try:
            self._respond(head, await perform(Call(self.agent, head.id, self.output, self._shells), head.type, line))
        except UserError as error:
            self._respond(head, error=str(error))
        except Exception as error:
            import traceback

            # A fault in one command must not cost the client its session.
            self.notify(None, traceback.format_exc(), "error")
            self._respond(head, error=f"Internal error, detailed on standard error: {error!r}")
        finally:
            self._in_progress -= 1
            self.agent.work.note_change()

    def _reject(self, cause: str) -> None:
        self._respond(_Head("parse"), error=f"Failed to parse command: {cause}")

    def _respond(self, head: _Head, data: Any = None, error: str | None = None) -> None:
        response = present(id=head.id, type="response", command=head.type, success=error is None)
        write_record(self.output, response | present(data=data, error=error))
