"""The editor with what surrounds it: the activity label, queued messages, suggestions and widgets."""

import math
import time

from pi_core.agent.agent import Agent
from pi_core.frontends.tui.conversation import Conversation
from pi_core.frontends.tui.decorations import Decorations
from pi_core.frontends.tui.display import Frame
from pi_core.frontends.tui.editor import Editor
from pi_core.frontends.tui.lines import ACCENT, DIM, MUTED, WARNING, Line, clip, rule
from pi_core.text import one_line

TICK_SECONDS = 0.1
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_SHOWN_QUEUED = 4


def editor_frame(
    agent: Agent,
    editor: Editor,
    decorations: Decorations,
    activity: Line,
    flash: str,
    width: int,
    height: int,
    owner: str | None,
) -> Frame:
    """`owner` is the extension whose editor has the draft."""
    shell = editor.field.text.startswith("!") and not editor.pasted
    border = "class:bashMode" if shell else f"class:thinking{agent.thinking_level.capitalize()}"
    rows = editor.field.rows(width + 1, max(height // 3, 1))
    note = [(MUTED, flash or "shell command, outside the sandbox")] if flash or shell else None
    above, below = [rule(width, border, activity)], [rule(width, border, note)]
    if owner and (drawn := decorations.editor_rows(owner, width, max(height // 2, 1))):
        above, rows = [*above, *drawn], 0
    if editor.menu and (room := min(height - rows - len(above) - 1, 8)) > 0:
        below += editor.menu.lines(width, room)

    def share() -> int:
        """Each addition takes at most half of what is left."""
        return max(height - rows - len(above) - len(below), 0) // 2

    queued = _queued(agent, width)[: share()]
    above[:0] = queued
    above[len(queued) : len(queued)] = decorations.widget_rows("aboveEditor", width, share())
    below += decorations.widget_rows("belowEditor", width, share())
    return Frame(above, below, editor.field.buffer if rows else None, rows, ((ACCENT, "> "), ("", "  ")))


def _queued(agent: Agent, width: int) -> list[Line]:
    queued = agent.queues.texts()
    texts = [f"Steer: {one_line(text)}" for text in queued.steering[:_SHOWN_QUEUED]]
    texts += [f"Follow-up: {one_line(text)}" for text in queued.follow_up[:_SHOWN_QUEUED]]
    if count := len(queued.steering) + len(queued.follow_up):
        texts.append(f"{count} queued · alt+up to edit")
    return [clip([(DIM, f" {text}")], width) for text in texts]


def activity_label(agent: Agent, conversation: Conversation, decorations: Decorations, tasks: list[str]) -> Line:
    label = decorations.waiting_label()
    if not label and conversation.retry:
        retry, due = conversation.retry
        seconds = max(math.ceil(due - time.monotonic()), 0)
        label = [(WARNING, f"Retry {retry.attempt} of {retry.max_attempts} in {seconds} s")]
    elif not label and (agent.compacting or not agent.idle or tasks):
        doing = f"Writing a call to {conversation.preparing}" if conversation.preparing else "Working"
        label = [(MUTED, "Compacting" if agent.compacting else tasks[-1] if tasks else doing)]
    spinner = _SPINNER[int(time.monotonic() / TICK_SECONDS) % len(_SPINNER)]
    return [(ACCENT, f"{spinner} "), *label, (DIM, " · esc to stop")] if label else []
