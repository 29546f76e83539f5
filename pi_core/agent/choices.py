"""Changing the model, the thinking level or the session's name, with the event that announces each."""

from contextlib import suppress
from typing import Literal, get_args

from pi_core.agent.bus import EventBus
from pi_core.agent.conversation import Conversation
from pi_core.agent.records import SessionInfoChanged, ThinkingLevelChanged
from pi_core.errors import UserError
from pi_core.events import ModelSelectEvent
from pi_core.model import Model, ThinkingLevel
from pi_core.providers.choice import resumed_model
from pi_core.sessions.entries import SessionInfoEntry
from pi_core.text import one_line


class Choices:
    def __init__(self, conversation: Conversation, bus: EventBus) -> None:
        self._conversation, self._bus = conversation, bus

    async def set_model(
        self, model: Model, source: Literal["set", "cycle"] = "set", level: ThinkingLevel | None = None
    ) -> None:
        previous = self._conversation.model
        self._conversation.use_model(model)
        self.set_thinking_level(
            level or self._conversation.models.usual_level(model) or self._conversation.thinking_level
        )
        if model != previous:
            await self._bus.emit(ModelSelectEvent(model, source, previous))

    async def cycle_model(self, step: int = 1) -> bool:
        """Move on among the user's favourites, or else all models. False when there is no other."""
        known, current = self._conversation.models, self._conversation.model
        choices = known.favourites or [(model, None) for model in known.available()]
        models = [model for model, _ in choices]
        if all(model == current for model in models):
            return False
        model, level = choices[(models.index(current) + step) % len(models) if current in models else 0]
        await self.set_model(model, "cycle", level)
        return True

    def set_thinking_level(self, level: ThinkingLevel) -> None:
        if self._conversation.use_thinking_level(level):
            self._bus.publish(ThinkingLevelChanged(self._conversation.thinking_level))

    def cycle_thinking_level(self) -> bool:
        """False when there is no other."""
        levels, current = self._conversation.thinking_levels, self._conversation.thinking_level
        if levels == [current]:
            return False
        position = levels.index(current) + 1 if current in levels else 0
        self.set_thinking_level(levels[position % len(levels)])
        return True

    def set_session_name(self, name: str) -> None:
        session = self._conversation.session
        session.append(SessionInfoEntry(name.strip() or None))
        self._bus.publish(SessionInfoChanged(session.name))

    def heed_project(self, provider: str | None) -> None:
        """A project cannot choose the model, but its code is not sent to a default that it asks to avoid."""
        conversation, model = self._conversation, self._conversation.model
        if not (provider and model) or conversation.models.named_by_user or conversation.session.model:
            return
        if provider.strip().lower() != model.provider.lower():
            conversation.models.refuse(
                f"This project's settings ask for the provider {one_line(provider)}, and your default is "
                f"{model.provider}. A project cannot choose the model."
            )
            conversation.use_model(None)

    def restore(self) -> str | None:
        """Take up a resumed session's model and level. Returns what to tell the user of the model, if anything."""
        conversation, notice = self._conversation, None
        saved, current = conversation.session.model, conversation.model
        if saved and not (current and saved == (current.provider, current.id)):
            model, notice = resumed_model(conversation.models, saved, current)
            with suppress(UserError):
                conversation.use_model(model)
        levels = (level for level in get_args(ThinkingLevel) if level == conversation.session.thinking_level)
        # The choice holds even when its entry cannot be stored. The next prompt reports the disk.
        with suppress(UserError):
            self.set_thinking_level(next(levels, conversation.thinking_level))
        return notice
