"""The slash commands that extensions, templates and skills add."""

from typing import Literal

from pi_core.agent.agent import Agent
from pi_core.messages import Record
from pi_core.resources.source import Scope, SourceInfo
from pi_core.text import one_line

MAX_DESCRIPTION = 1024


class CommandInfo(Record):
    name: str
    description: str
    source: Literal["extension", "prompt", "skill"]
    source_info: SourceInfo


def list_commands(agent: Agent) -> list[CommandInfo]:
    """Each name once, for the command that typing it runs: a later extension's, before any template's."""
    commands: dict[str, CommandInfo] = {}
    for name, (extension, spec) in agent.prompts.extension_commands().items():
        info = SourceInfo(extension.path, "local", _scope(extension.path, agent), "top-level")
        commands[name] = CommandInfo(name, spec.description, "extension", info)
    for name, template in agent.resources.templates.items():
        description = one_line(template.description, MAX_DESCRIPTION)
        commands.setdefault(name, CommandInfo(name, description, "prompt", template.source_info))
    for skill in agent.resources.skills.values():
        name, description = f"skill:{skill.name}", one_line(skill.description, MAX_DESCRIPTION)
        commands.setdefault(name, CommandInfo(name, description, "skill", skill.source_info))
    return [command for name, command in commands.items() if name not in agent.commands]


def _scope(path: str, agent: Agent) -> Scope:
    if path.startswith(f"{agent.agent_dir}/"):
        return "user"
    return "project" if path.startswith(f"{agent.cwd}/.pi/") else "temporary"
