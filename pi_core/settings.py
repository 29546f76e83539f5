"""Pi's settings.json. Unknown keys are ignored."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from pi_core.files import MEGABYTE, read_json
from pi_core.model import ThinkingLevel

Count = Annotated[int, Meta(ge=0)]
ShortList = Annotated[list[Annotated[str, Meta(max_length=1_000)]], Meta(max_length=100)]
QueueMode = Literal["all", "one-at-a-time"]


class CompactionSettings(Struct, rename="camel"):
    enabled: bool = True
    reserve_tokens: Count = 16_384
    keep_recent_tokens: Count = 20_000


class RetrySettings(Struct, rename="camel"):
    enabled: bool = True
    max_retries: Count = 3
    base_delay_ms: Count = 2_000
    max_delay_ms: Count = field(default=60_000, name="maxAgentDelayMs")


class ImageSettings(Struct, rename="camel"):
    block_images: bool = False


class Settings(Struct, rename="camel"):
    """The lists are the user's own, as written: relative paths start at the agent folder."""

    default_provider: str | None = None
    default_model: str | None = None
    default_thinking_level: ThinkingLevel | None = None
    model_thinking_levels: dict[str, ThinkingLevel] = {}
    http_proxy: str | None = None
    thinking_budgets: dict[str, Count] = {}
    enabled_models: list[str] = []
    default_tools: list[str] | None = None
    session_dir: str | None = None
    shell_path: str | None = None
    shell_command_prefix: str | None = None
    steering_mode: QueueMode = "one-at-a-time"
    follow_up_mode: QueueMode = "one-at-a-time"
    theme: str | None = None
    hide_thinking_block: bool = False
    quiet_startup: bool | Literal["header"] = False
    double_escape_action: Literal["tree", "fork", "none"] = "tree"
    external_editor: str | None = None
    images: ImageSettings = field(default_factory=ImageSettings)
    extensions: list[str] = []
    packages: list[str | dict[str, Any]] = []
    skills: list[str] = []
    prompts: list[str] = []
    themes: list[str] = []
    compaction: CompactionSettings = field(default_factory=CompactionSettings)
    retry: RetrySettings = field(default_factory=RetrySettings)


class ProjectSettings(Struct, rename="camel"):
    """All that a project may set. Its lists stay apart from the user's, as they may not lead out of the project."""

    # Never obeyed. It only keeps prompts from the user's default, if that is another provider.
    default_provider: str | None = None
    steering_mode: QueueMode | None = None
    follow_up_mode: QueueMode | None = None
    theme: str | None = None
    hide_thinking_block: bool | None = None
    images: ImageSettings = field(default_factory=ImageSettings)
    skills: ShortList = []
    prompts: ShortList = []
    themes: ShortList = []


def load_project_settings(project: Path) -> ProjectSettings:
    path = project / ".pi" / "settings.json"
    return read_json(path, ProjectSettings, root=project, limit=MEGABYTE) if os.path.exists(path) else ProjectSettings()


def load_settings(agent_dir: Path, project: Path | None) -> Settings:
    """The user's settings, with the preferences of `project`, which the caller gives only when it is trusted."""
    path = agent_dir / "settings.json"
    settings = read_json(path, Settings) if os.path.lexists(path) else Settings()
    if project:
        preferences = load_project_settings(project)
        for name in ("steering_mode", "follow_up_mode", "theme", "hide_thinking_block"):
            if (value := getattr(preferences, name)) is not None:
                setattr(settings, name, value)
        # A project may keep images from the model, but not lift the user's block.
        settings.images.block_images |= preferences.images.block_images
    return settings
