"""What the host says when a session starts, changes and ends."""

import shlex

from pi_core.agent.agent import Agent
from pi_core.frontends.tui import blocks
from pi_core.frontends.tui.footer import short_path
from pi_core.frontends.tui.lines import ACCENT, DIM, indent, wrap
from pi_core.frontends.tui.transcript import Block, Drawn
from pi_core.sessions.store import sessions_folder

_HINTS = "  / commands · @ files · ! shell · esc stop · ctrl+d quit · /help"
_CHANGES = {"new": "New session", "resume": "Resumed", "fork": "Forked into a new session", "tree": "Moved in the tree"}


def banner() -> Block:
    return Drawn(lambda look: indent(wrap([(f"{ACCENT} bold", "pi-sandbox"), (DIM, _HINTS)], look.width - 2)))


def loaded(agent: Agent) -> list[Block]:
    resources = agent.resources
    found = {
        "Context": [short_path(file.path.removeprefix(f"{agent.cwd}/")) for file in resources.context_files],
        "Extensions": [extension.name for extension in agent.extensions.active],
        "Skills": list(resources.skills),
        "Prompts": [f"/{name}" for name in resources.templates],
    }
    summary = "\n".join(f"{kind}: {', '.join(names)}" for kind, names in found.items() if names)
    shown = [blocks.notice(None, summary)] if summary and not agent.settings.quiet_startup else []
    return shown if agent.model else [*shown, blocks.notice(None, agent.models.why_none, "warning")]


def session_change(reason: str, agent: Agent) -> str:
    return _CHANGES[reason] + (f": {agent.session.name}" if agent.session.name else "")


def farewell(agent: Agent) -> list[Block]:
    path = agent.session.path
    if not (path and path.exists()):
        return []
    name = agent.session.id if path.parent == sessions_folder(agent.agent_dir, agent.cwd) else str(path)
    return [blocks.notice(None, f"To go on: pi-sandbox --session {shlex.quote(name)}")]
