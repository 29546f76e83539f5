"""Requests that list, choose or call the user's models."""

from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Struct

from pi_core.abort import Signal
from pi_core.agent.conversation import Conversation
from pi_core.agent.work import Work
from pi_core.errors import UserError
from pi_core.messages import AssistantMessage
from pi_core.model import Model, ModelRequest, ThinkingLevel
from pi_core.sessions.entries import UsageEntry
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.caller.roster import Roster
from pi_sandbox.wire import requests as r


class ModelRequests(Struct, frozen=True, kw_only=True):
    caller: Caller
    roster: Roster
    conversation: Conversation
    work: Work
    complete: Callable[[ModelRequest, Signal], Awaitable[AssistantMessage]]
    use_model: Callable[[Model], Awaitable[None]]
    use_thinking_level: Callable[[ThinkingLevel], None]
    send_facts: Callable[[], None]

    def list_models(self, request: r.ListModels) -> list[Model]:
        return self.conversation.models.available()

    def update_reply(self, request: r.ModelUpdate) -> None:
        if take := self.caller.model_streams.get(request.stream):
            take(request.update)

    async def set_model(self, request: r.SetModel) -> bool:
        if model := self._find(request.provider, request.id):
            self.caller.quota.spend_session_space(request)
            await self.use_model(model)
            self.send_facts()  # Ahead of the answer, so that `ctx.model` is right in the same handler.
        return model is not None

    def set_thinking_level(self, request: r.SetThinkingLevel) -> None:
        self.caller.quota.spend_session_space(request)
        self.use_thinking_level(request.level)

    def choose(self, name: str | None) -> Model:
        """The model for a request of the extension's: "provider/id", or else the session's."""
        if self.caller not in self.roster.active:
            # The other extensions' request handlers, which may be redactors, are not in place yet.
            raise UserError("the model cannot be called while extensions load; call it from a handler")
        model = self._find(*name.partition("/")[::2]) if name else self.conversation.model
        if not model:
            raise UserError(f"there is no model {name or 'in use'}; ctx.list_models() gives the choices")
        return model

    async def call_model(self, request: r.CallModel) -> AssistantMessage:
        caller, model = self.caller, self.choose(request.model)
        prompt_tokens = len(msgspec.json.encode(request)) // 4
        room = caller.quota.reserve_tokens(prompt_tokens, min(request.max_tokens or model.max_tokens, model.max_tokens))
        caller.reporter.record("model", f"{model.provider}/{model.id}", estimated_prompt_tokens=prompt_tokens)
        side = ModelRequest(
            model=model,
            system_prompt=request.system_prompt,
            messages=request.messages,
            tools=request.tools,
            thinking_level=request.thinking_level,
            max_tokens=room,
        )
        with self.work.operation() as signal:
            reply = await self.complete(side, signal)
        if reply.stop_reason in ("error", "aborted"):
            raise UserError(f"the model gave no answer: {reply.error_message}")
        if reply.usage.total_tokens:
            caller.quota.settle_tokens(prompt_tokens + room, reply.usage.total_tokens)
            usage = UsageEntry(f"extension:{caller.name}", model.provider, model.id, reply.usage)
            self.conversation.session.append(usage)
        return reply

    def _find(self, provider: str, model_id: str) -> Model | None:
        """Only among those that the user has set up."""
        models = [*filter(None, [self.conversation.model]), *self.conversation.models.available()]
        return next((model for model in models if (model.provider, model.id) == (provider, model_id)), None)
