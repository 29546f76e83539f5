"""How messages and notices look. All keep out of the first column, which is the host's."""

import re

from pi_core.frontends.tui.lines import (
    ACCENT,
    DIM,
    ERROR,
    MUTED,
    WARNING,
    Line,
    clip,
    indent,
    rule,
    shade,
    width_of,
    wrap_text,
)
from pi_core.frontends.tui.stream import markdown_blocks
from pi_core.frontends.tui.transcript import Block, Drawn, Look
from pi_core.messages import AssistantContent, AssistantMessage, Content, UserMessage
from pi_core.ui import Level

MAX_ROWS = 2000
_NOTICE_ROWS = 40
_PROMPT_ROWS = 30
_LEVELS = {"info": MUTED, "warning": WARNING, "error": ERROR}


def excerpt(text: str, width: int, limit: int, style: str = "", *, end: bool = False) -> list[Line]:
    """The first or last `limit` rows and a note on the rest. Only what is shown is laid out."""
    text = text.strip("\n")
    size = limit * max(width, 1) * 4
    lines = text[-size:].split("\n")[-limit:] if end else text[:size].split("\n")[:limit]
    rows = wrap_text("\n".join(lines), width, style) if text else []
    hidden = text.count("\n") + 1 - len(lines) + max(len(rows) - limit, 0)
    if not hidden:
        return rows
    note = more(hidden, limit, width, "earlier" if end else "more")
    return [note, *rows[-limit:]] if end else [*rows[:limit], note]


def more(count: int, limit: int, width: int, which: str = "more") -> Line:
    return clip([(DIM, f"… {count} {which} line{'s' * (count != 1)}{' (ctrl+o expands)' * (limit < MAX_ROWS)}")], width)


def row_limit(look: Look, collapsed: int) -> int:
    return MAX_ROWS if look.expanded else collapsed


def box(rows: list[Line], look: Look, background: str) -> list[Line]:
    return [[], *shade(indent(rows), look.width - 1, f"class:{background}")]


def text_with_images(content: str | list[Content]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.text if part.type == "text" else f"[{part.mime_type}]" for part in content)


def notice(source: str | None, message: str, level: Level = "info") -> Block:
    """Every row of an extension's notice starts with its name."""

    def draw(look: Look) -> list[Line]:
        name = clip([("class:customMessageLabel", source)], max(look.width // 2 - 4, 1)) if source else []
        label: Line = [(DIM, "["), *name, (DIM, "] ")] if source else []
        text = message if level == "info" else f"{level.capitalize()}: {message}"
        limit = row_limit(look, _NOTICE_ROWS) if source else MAX_ROWS
        width = look.width - 2 - width_of(label)
        return [[], *indent([*label, *row] for row in excerpt(text, width, limit, _LEVELS[level]))]

    return Drawn(draw)


def output(text: str) -> Block:
    """What a built-in command says."""
    return Drawn(lambda look: [[], *indent(excerpt(text, look.width - 2, MAX_ROWS))])


def table(title: str, rows: list[tuple[str, str]]) -> Block:
    def draw(look: Look) -> list[Line]:
        column = min(max((len(name) for name, _ in rows), default=0) + 2, look.width // 2)
        lines: list[Line] = [clip([(f"{ACCENT} bold", title)], look.width - 2)]
        for name, text in rows:
            label = wrap_text(name.ljust(column), look.width - 2, MUTED)
            values = wrap_text(text, look.width - 2 - column)
            if len(name) < column and len(label) == 1:
                lines.append([*label[0], *values.pop(0)])
            else:
                lines += label
            lines += indent(values, ("", " " * column))
        return [[], *indent(lines)]

    return Drawn(draw)


def user_block(message: UserMessage) -> Block:
    def draw(look: Look) -> list[Line]:
        text = text_with_images(message.content)
        skill = None if look.expanded else re.match(r'<skill name="([^"]*)"', text)
        if skill and "</skill>" in text:
            text = f"/skill:{skill[1]} {text.partition('</skill>')[2].strip()}"
        rows = excerpt(text, look.width - 5, row_limit(look, _PROMPT_ROWS), "class:userMessageText")
        return box(indent(rows, (f"{ACCENT} bold", "› "), ("", "  ")), look, "userMessageBg")

    return Drawn(draw, starts_exchange=True)


def labelled(label: str, text: str, collapsed: int) -> Block:
    """An extension's message, or a summary."""

    def draw(look: Look) -> list[Line]:
        body = excerpt(text, look.width - 5, row_limit(look, collapsed), "class:customMessageText")
        title = clip([("class:customMessageLabel bold", label)], look.width - 3)
        return box([title, *indent(body, ("", "  "))], look, "customMessageBg")

    return Drawn(draw)


def compacted(tokens_before: int, summary: str) -> Block:
    return labelled(f"Compacted from {tokens_before:,} tokens", summary, 3)


def hidden_thinking() -> Block:
    def draw(look: Look) -> list[Line]:
        label = "[{}] {}".format(*look.thinking_label) if look.thinking_label else "Thinking…"
        return [[], clip([("class:thinkingText italic", f" {label}")], look.width)] if look.hide_thinking else []

    return Drawn(draw)


def content_blocks(part: AssistantContent) -> list[Block]:
    if part.type == "thinking" and part.thinking:
        return [hidden_thinking(), *markdown_blocks(part.thinking, thinking=True)]
    return markdown_blocks(part.text) if part.type == "text" else []


def ending(message: AssistantMessage) -> list[Block]:
    """Why a reply stopped short."""
    if message.stop_reason == "aborted":
        return [notice(None, "Stopped.")]
    if message.stop_reason == "error":
        return [notice(None, message.error_message or "The request failed.", "error")]
    if message.stop_reason == "length":
        return [notice(None, "The reply reached its token limit and is cut off.", "warning")]
    return []


def divider(label: str) -> Block:
    return Drawn(lambda look: [[], rule(look.width - 1, DIM, [(ACCENT, label)])], starts_exchange=True)
