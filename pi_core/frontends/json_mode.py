"""`--mode json`: print mode with the session's header and events in place of the answer."""

from functools import partial

from pi_core.frontends.base import Start
from pi_core.frontends.jsonl import write_event, write_record
from pi_core.frontends.print_mode import PrintMode
from pi_core.messages import AssistantMessage
from pi_core.ui import Mode, TextKind


class JsonMode(PrintMode):
    mode: Mode = "json"

    async def serve(self, start: Start) -> int:
        write_record(self.output, self.agent.session.header)
        self.agent.subscribe(partial(write_event, self.output))
        return await super().serve(start)

    def show_answer(self, reply: AssistantMessage) -> None:
        """It has gone out as `message_end`."""

    def show(self, text: str, kind: TextKind = "text") -> None:
        write_record(self.output, {"type": "command_output", "kind": kind, "text": text})

    def emit(self, record: dict[str, object]) -> None:
        write_record(self.output, record)
