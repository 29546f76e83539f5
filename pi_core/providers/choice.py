"""Which model a session starts with."""

from typing import NamedTuple, get_args

from pi_core.model import Model, ThinkingLevel
from pi_core.providers.models import Models
from pi_core.sessions.session import Session
from pi_core.settings import Settings
from pi_core.text import one_line
from pi_core.ui import Ui


class Asked(NamedTuple):
    """What the command line says."""

    model: str | None = None
    provider: str | None = None
    models: list[str] | None = None
    thinking: ThinkingLevel | None = None


def choose_model(
    models: Models, asked: Asked, settings: Settings, session: Session, ui: Ui
) -> tuple[Model | None, ThinkingLevel]:
    """The command line's choice, else the session's, else the settings'."""
    model, level = None, None
    if asked.model or asked.provider:
        model, level = models.resolve(asked.model, asked.provider)
    elif session.model and not (model := models.find(*session.model)):
        ui.notify(None, f"The session's model {one_line('/'.join(session.model))} is not available.", "warning")
    for pattern in asked.models or settings.enabled_models:
        if not models.favour(pattern):
            ui.notify(None, f'No model with a key matches "{one_line(pattern)}". See --list-models.', "warning")
    if not model:
        model = models.default(settings.default_provider, settings.default_model)
        if models.favourites:
            usual = model if settings.default_model else None
            model, level = next((pair for pair in models.favourites if pair[0] == usual), models.favourites[0])
    stored = next((known for known in get_args(ThinkingLevel) if known == session.thinking_level), None)
    return model, asked.thinking or level or stored or settings.default_thinking_level or "medium"
