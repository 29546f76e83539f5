"""`/settings`: change the common settings, at once and in the user's settings.json."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

from msgspec import to_builtins

from pi_core.agent.agent import Agent
from pi_core.frontends.tui.dialogs import Picker
from pi_core.frontends.tui.menu import Choice
from pi_core.frontends.tui.view import View
from pi_core.model import ThinkingLevel
from pi_core.settings import QueueMode, load_settings


class _Setting(NamedTuple):
    key: str
    help: str
    values: Sequence[object] = (True, False)


def _settings(agent: Agent) -> list[_Setting]:
    models = [f"{model.provider}/{model.id}" for model in agent.models.available()]
    return [
        _Setting("theme", "The colours", list(agent.resources.themes)),
        _Setting("defaultModel", "The model at start-up", models),
        _Setting("defaultThinkingLevel", "The thinking level at start-up", get_args(ThinkingLevel)),
        _Setting("hideThinkingBlock", "Hide the model's thinking"),
        _Setting("images.blockImages", "Keep images from the model"),
        _Setting("compaction.enabled", "Summarise when the context is full"),
        _Setting("retry.enabled", "Retry a request that failed"),
        _Setting("steeringMode", "How steering messages are sent", get_args(QueueMode)),
        _Setting("followUpMode", "How follow-up messages are sent", get_args(QueueMode)),
        _Setting("doubleEscapeAction", "What Escape twice opens", ("tree", "fork", "none")),
        _Setting("quietStartup", "Hide the banner and the list of resources", (False, True, "header")),
    ]


async def choose(view: View, _: str) -> None:
    from pi_core.settings_file import unused_settings

    agent, position = view.agent, 0
    note = f"Saved in {agent.agent_dir / 'settings.json'}."
    if unused_settings(agent.agent_dir):
        note += " Some of its keys have no effect here: `pi-sandbox doctor` lists them."
    while True:
        settings = _settings(agent)
        rows = [Choice(one, f"{one.key}: {_shown(_value(agent, one.key))}", one.help) for one in settings]
        setting = await view.panels.show(Picker("Settings", rows, position, note))
        if setting is None:
            return
        position, values, current = settings.index(setting), setting.values, _value(agent, setting.key)
        choices = [Choice(value, _shown(value)) for value in values]
        value = await view.panels.show(Picker(setting.help, choices, values.index(current) if current in values else 0))
        if value is not None:
            _change(view, setting.key, value)


def _change(view: View, key: str, value: object) -> None:
    from pi_core.settings_file import save_settings

    agent, changes = view.agent, {key: value}
    if key == "defaultModel":
        changes["defaultProvider"], _, changes[key] = str(value).partition("/")
    save_settings(agent.agent_dir, changes)
    settings = load_settings(agent.agent_dir, agent.cwd if agent.extensions.project_trusted else None)
    agent.project.use_settings(settings)
    agent.queues.set_mode("steer", settings.steering_mode)
    agent.queues.set_mode("followUp", settings.follow_up_mode)
    if key == "hideThinkingBlock":
        view.restyle(hide_thinking=settings.hide_thinking_block)
    if _value(agent, key) != value:
        view.notify(None, f"{key} is saved, but this project's .pi/settings.json sets it too, and wins.", "warning")


def _value(agent: Agent, key: str) -> object:
    settings = agent.settings
    if key == "defaultModel" and settings.default_provider and settings.default_model:
        return f"{settings.default_provider}/{settings.default_model}"
    value = to_builtins(settings)
    for name in key.split("."):
        value = value[name]
    return value


def _shown(value: object) -> str:
    return "not set" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
