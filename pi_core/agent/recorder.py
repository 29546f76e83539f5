"""Every message enters the session here, after the extensions have seen it and perhaps changed it."""

from typing import TypeVar, cast

from msgspec.structs import replace

from pi_core.abort import Signal
from pi_core.agent.bus import EventBus
from pi_core.agent.conversation import Conversation
from pi_core.agent.toolcalls import Answer
from pi_core.dispatch import NOTHING_SENT, Outcome
from pi_core.errors import UserError
from pi_core.events import MessageEndEvent, MessageStartEvent
from pi_core.messages import AssistantMessage, Message, TextContent, ToolResultMessage

M = TypeVar("M", bound=Message)
_NOT_KEPT = "This call ended, but the agent was killed before its output could be checked and stored."


class Recorder:
    """Each method raises UserError when a message cannot be stored."""

    def __init__(self, conversation: Conversation, bus: EventBus) -> None:
        self._conversation, self._bus = conversation, bus

    async def store(self, message: M, signal: Signal | None) -> M:
        await self._bus.emit(MessageStartEvent(message), signal)
        return cast(M, (await self.finish(message, signal)).event.message)

    async def finish(self, message: Message, signal: Signal | None) -> Outcome[MessageEndEvent]:
        """Store a message whose start has been announced."""
        outcome = await self._bus.ask(MessageEndEvent(message), signal)
        if outcome.failure:
            outcome.event = MessageEndEvent(_withheld(message, outcome.failure, bool(signal and signal.aborted)))
        self._conversation.session.append_message(outcome.event.message)
        self._bus.publish(outcome.event)
        return outcome

    def keep_pending(self, reply_id: str, answer: Answer) -> None:
        """Save a result that waits for its siblings. Its output is left out if a redactor may yet change it."""
        result = answer.as_message()
        if any("steer" in one.permissions and one not in answer.reviewers for one in self._bus.handling("message_end")):
            if answer.duration_ms is None:
                return
            result = replace(result, content=[TextContent(_NOT_KEPT)], details=None)
        self._conversation.session.keep_pending(reply_id, result)

    async def recover(self) -> None:
        """Store the tool results that a killed process left pending."""
        session = self._conversation.session
        for result in session.recovered_results():
            await self.store(result, None)
        session.drop_pending()


def _withheld(message: Message, failure: str, aborted: bool) -> Message:
    """What stands in for a message that a redactor could not check."""
    match message:
        case AssistantMessage():
            return replace(message, content=[], stop_reason="aborted" if aborted else "error", error_message=failure)
        case ToolResultMessage():
            return replace(
                message, content=[TextContent(f"The result was withheld. {failure}")], details=None, is_error=True
            )
    raise UserError(f"{NOTHING_SENT} {failure}")
