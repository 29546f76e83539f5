"""The session in use, and the model and thinking level that it goes on with."""

from pathlib import Path
from typing import get_args

from pi_core.errors import UserError
from pi_core.model import Model, ThinkingLevel
from pi_core.providers.models import Models
from pi_core.sessions.entries import ModelChangeEntry, ThinkingLevelEntry
from pi_core.sessions.session import Session


class Conversation:
    def __init__(
        self, session: Session, sessions_dir: Path | None, models: Models, model: Model | None, level: ThinkingLevel
    ) -> None:
        """With no `sessions_dir`, new sessions stay in memory."""
        self.session, self.sessions_dir = session, sessions_dir
        self.models, self._model = models, model
        self.thinking_level = self._supported(level)

    @property
    def model(self) -> Model | None:
        return self._model and self.models.current(self._model)

    def use_session(self, session: Session) -> None:
        if session is not self.session:
            self.session.close()
        self.session = session

    def require_model(self) -> Model:
        if not self.model:
            raise UserError(self.models.why_none)
        return self.model

    def use_model(self, model: Model | None) -> None:
        self._model = model
        if model:
            self._record_model()

    @property
    def thinking_levels(self) -> list[ThinkingLevel]:
        """The model's. Without one, any level may be chosen."""
        return self.models.thinking_levels(self.model) if self.model else list(get_args(ThinkingLevel))

    def use_thinking_level(self, level: ThinkingLevel) -> bool:
        """Takes the nearest level that the model has. False when that changes nothing."""
        level = self._supported(level)
        if level == self.thinking_level:
            return False
        self.thinking_level = level
        self.session.append(ThinkingLevelEntry(level))
        return True

    def record_choices(self) -> None:
        """So that resuming restores them, in Pi too."""
        self._record_model()
        if self.session.thinking_level != self.thinking_level:
            self.session.append(ThinkingLevelEntry(self.thinking_level))

    def _record_model(self) -> None:
        model = self.require_model()
        if self.session.model != (model.provider, model.id):
            self.session.append(ModelChangeEntry(model.provider, model.id))

    def _supported(self, level: ThinkingLevel) -> ThinkingLevel:
        return self.models.nearest_level(self.model, level) if self.model else level
