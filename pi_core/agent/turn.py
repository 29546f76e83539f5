"""The two halves of a turn: the model's reply to the conversation, and the answers to its tool calls."""

from typing import cast

from msgspec import Struct

from pi_core.abort import Signal
from pi_core.agent.conversation import Conversation
from pi_core.agent.recorder import Recorder
from pi_core.agent.reply import Requests
from pi_core.agent.toolcalls import Answer, ToolCalls
from pi_core.messages import AssistantMessage, ToolResultMessage, failed
from pi_core.model import ModelRequest, ProviderError

_CUT_OFF = (
    "The reply reached its token limit, so this call may be incomplete and was not run. "
    "Make it again, in smaller parts if it is long."
)


class Reply(Struct):
    """A stored reply."""

    message: AssistantMessage
    entry_id: str
    # Why it is no answer, and the provider's error if that was the cause.
    failure: str | None
    problem: ProviderError | None
    # Why its tool calls must not run.
    veto: str | None


class Results(Struct):
    """The stored results of a reply's calls."""

    messages: list[ToolResultMessage]
    entry_ids: list[str]
    need_reply: bool


class Turns:
    """Each method raises UserError when the session cannot be written."""

    def __init__(self, conversation: Conversation, requests: Requests, calls: ToolCalls, recorder: Recorder) -> None:
        self._conversation, self._requests, self._calls, self._recorder = conversation, requests, calls, recorder

    async def reply(self, system_prompt: str, signal: Signal) -> Reply:
        conversation = self._conversation
        request = ModelRequest(
            model=conversation.require_model(),
            system_prompt=system_prompt,
            messages=conversation.session.messages,
            tools=self._calls.specs(),
            thinking_level=conversation.thinking_level,
            session_id=conversation.session.id,
        )
        received, problem = await self._requests.stream(request, signal)
        outcome = await self._recorder.finish(received, signal)
        stored = cast(AssistantMessage, outcome.event.message)
        # An extension can make a reply fail, but not make a broken one good.
        broken = next(filter(failed, (received, stored)), None)
        failure = (broken.error_message or "The request failed") if broken else None
        veto = _CUT_OFF if received.stop_reason == "length" else outcome.veto
        return Reply(stored, conversation.session.context.sources[-1].id, failure, problem, veto)

    async def answer_calls(self, reply: Reply, signal: Signal) -> Results:
        calls = [] if reply.failure else reply.message.tool_calls
        if not calls:
            return Results([], [], False)
        session, several = self._conversation.session, len(calls) > 1

        def keep(answer: Answer) -> None:
            self._recorder.keep_pending(reply.entry_id, answer)

        answers = await self._calls.answer(calls, signal, reply.veto, keep if several else None)
        results = Results([], [], not all(answer.result.terminate for answer in answers))
        for answer in answers:
            results.messages.append(await self._recorder.store(answer.as_message(), signal))
            results.entry_ids.append(session.context.sources[-1].id)
        if several:
            session.drop_pending()
        return results
