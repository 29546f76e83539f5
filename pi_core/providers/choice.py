"""Which model a session starts with. One that is named and cannot be used is never swapped for another."""

from typing import NamedTuple, get_args

from pi_core.model import Model, ThinkingLevel
from pi_core.providers.models import Models
from pi_core.sessions.session import Session
from pi_core.settings import Settings
from pi_core.text import one_line
from pi_core.ui import Ui

Chosen = tuple[Model | None, ThinkingLevel | None]


class Asked(NamedTuple):
    """What the command line says."""

    model: str | None = None
    provider: str | None = None
    models: list[str] | None = None
    thinking: ThinkingLevel | None = None


def choose_model(
    models: Models, asked: Asked, settings: Settings, session: Session, ui: Ui
) -> tuple[Model | None, ThinkingLevel]:
    """The command line's choice, else the session's, else the settings'. With none, `models.why_none` says why."""
    model, level = None, None
    models.usual_levels, models.default_level = settings.model_thinking_levels, settings.default_thinking_level
    if asked.model or asked.provider:
        model, level = models.resolve(asked.model, asked.provider, asked.thinking)
        models.named_by_user = True
    for pattern in asked.models or settings.enabled_models:
        if not models.favour(pattern):
            ui.notify(None, f'No model with a key matches "{one_line(pattern)}". See --list-models.', "warning")
    if not model and session.model:
        model, _ = resumed_model(models, session.model, None)
    elif not model:
        model, level = _usual(models, asked, settings)
    if model and (caveat := models.caveat(model)):
        ui.notify(None, caveat, "warning")
    stored = next((known for known in get_args(ThinkingLevel) if known == session.thinking_level), None)
    preferred = models.usual_level(model) if model else models.default_level
    return model, asked.thinking or level or stored or preferred or "medium"


def resumed_model(models: Models, saved: tuple[str, str], current: Model | None) -> tuple[Model | None, str | None]:
    """The session's own, and a notice. Its history goes to another only if the command line named one."""
    if model := models.restore(*saved, "The session's model"):
        return model, models.caveat(model)
    if current and models.named_by_user:
        kept = f"{current.provider}/{current.id}"
        return current, f"The session's model {one_line('/'.join(saved))} is not available, so it goes on with {kept}."
    return None, models.why_none


def _usual(models: Models, asked: Asked, settings: Settings) -> Chosen:
    provider, model_id = settings.default_provider, settings.default_model
    patterns, default = asked.models or settings.enabled_models, None
    if provider or model_id:
        default = models.restore(provider, model_id, "In settings.json, the default")
        if not (default or asked.models):
            return None, None
    if not patterns:
        return default or models.first_usable(), None
    if not models.favourites:
        models.refuse(
            f"No model with a key matches {'--models' if asked.models else 'enabledModels in settings.json'}."
        )
        return None, None
    same = [pair for pair in models.favourites if model_id and pair[0] == default]
    kin = [pair for pair in models.favourites if default and not asked.models and pair[0].provider == default.provider]
    model, level = [*same, *kin, *models.favourites][0]
    return models.restore(model.provider, model.id, "The model"), level
