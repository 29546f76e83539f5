"""How tool calls and `!` commands look, while they run and afterwards."""

import time
from typing import Any

import msgspec

from pi_core.frontends.tui.blocks import box, excerpt, more, row_limit, text_with_images
from pi_core.frontends.tui.lines import ACCENT, DIM, ERROR, MUTED, WARNING, Line, clip, indent, wrap
from pi_core.frontends.tui.renderers import Rendering
from pi_core.frontends.tui.transcript import Block, Look
from pi_core.jsontext import portable
from pi_core.messages import BashExecutionMessage, ToolCall, ToolResultMessage
from pi_core.text import plain, visible
from pi_core.tool import ToolResult

_OUTPUT = "class:toolOutput"
_TITLE = "class:toolTitle bold"
_DIFF = {"+": "class:toolDiffAdded", "-": "class:toolDiffRemoved"}
_RUNNING, _DONE, _FAILED = (MUTED, "○ "), ("class:success", "✓ "), (ERROR, "✗ ")
_BACKGROUNDS = {_RUNNING: "toolPendingBg", _DONE: "toolSuccessBg", _FAILED: "toolErrorBg"}
_LIVE_CHARACTERS = 20_000
_LINE_CHARACTERS = 1000


class ToolBlock(Block):
    def __init__(self, call: ToolCall, call_look: Rendering | None = None) -> None:
        self.call, self.call_look = call, call_look
        self.result: ToolResult | ToolResultMessage | None = None
        self.result_look: Rendering | None = None
        self.finished = False
        # When it was taken up, which is before its guards are asked. None in a stored session.
        self.started: float | None = None

    def ready(self, look: Look) -> bool:
        return all([rendering.ready(look) for rendering in (self.call_look, self.result_look) if rendering])  # noqa: C419

    def lines(self, look: Look) -> list[Line]:
        """The first row is always the host's, whatever an extension draws below it."""
        width = look.width - 5
        mark = _RUNNING if not self.finished else _FAILED if self.result and self.result.is_error else _DONE
        call, result = (one.lines(look, width) if one else None for one in (self.call_look, self.result_look))
        rows = _title(self.call, look, width)
        if call and self.call_look:
            rows += [clip(self.call_look.label, width), *call]
        if result is None:
            rows += self._outcome(look, width)
        elif result and self.result_look:
            labelled = call and self.call_look and self.call_look.label == self.result_look.label
            rows += result if labelled else [clip(self.result_look.label, width), *result]
        if self.call.name == "bash":
            took = self.result.duration_ms if isinstance(self.result, ToolResultMessage) else None
            rows += _timing(None if self.finished else self.started, None if took is None else took / 1000, width)
        return box(indent(rows, mark, ("", "  ")), look, _BACKGROUNDS[mark])

    def _outcome(self, look: Look, width: int) -> list[Line]:
        name, arguments, result = self.call.name, self.call.arguments, self.result
        if result is None:
            return []
        if not result.is_error:
            diff = result.details.get("diff") if isinstance(result.details, dict) else None
            if isinstance(diff, str):
                return _diff(diff, width, row_limit(look, 60))
            if name == "write" and isinstance(arguments.get("content"), str):
                return _source(arguments["content"], str(arguments.get("path")), width, row_limit(look, 10))
            if name == "read":
                text = text_with_images(result.content)
                return _source(text, str(arguments.get("path")), width, row_limit(look, 0)) if look.expanded else []
        limit = row_limit(look, 6 if name == "bash" else 10)
        return excerpt(text_with_images(result.content), width, limit, _OUTPUT, end=name == "bash")


class CommandBlock(Block):
    """A command typed with `!`."""

    starts_exchange = True

    def __init__(self, message: BashExecutionMessage, *, finished: bool = True, took: float | None = None) -> None:
        self._message, self._finished, self._took = message, finished, took
        self.command, self.started = message.command, time.monotonic()

    def add_output(self, text: str) -> None:
        self._message.output = (self._message.output + text)[-_LIVE_CHARACTERS:]

    def lines(self, look: Look) -> list[Line]:
        message, width = self._message, look.width - 5
        prefix = "!!" if message.exclude_from_context else "!"
        rows = excerpt(prefix + visible(message.command), width, row_limit(look, 10), "class:bashMode bold")
        rows += excerpt(message.output, width, row_limit(look, 20), _OUTPUT, end=True)
        failed = message.cancelled or bool(message.exit_code)
        if failed:
            rows += wrap([(WARNING, "Stopped." if message.cancelled else f"Exit status {message.exit_code}")], width)
        if message.full_output_path:
            rows += wrap([(DIM, f"All of the output: {message.full_output_path}")], width)
        rows += _timing(None if self._finished else self.started, self._took, width)
        mark = _RUNNING if not self._finished else _FAILED if failed else _DONE
        return box(indent(rows, mark, ("", "  ")), look, "toolPendingBg")


def _timing(running_since: float | None, took: float | None, width: int) -> list[Line]:
    seconds = took if running_since is None else time.monotonic() - running_since
    if seconds is None or (took is None and seconds < 1):
        return []
    minutes, rest = divmod(round(seconds), 60)
    amount = f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"
    return [clip([(DIM, f"{'Took' if running_since is None else 'Elapsed'} {amount}")], width)]


def _title(call: ToolCall, look: Look, width: int) -> list[Line]:
    arguments = dict(call.arguments)
    limit = row_limit(look, 10)
    if call.name == "bash" and isinstance(command := arguments.get("command"), str):
        outside = wrap([(WARNING, "asks to run outside the sandbox")], width) if arguments.get("outsideSandbox") else []
        return excerpt(f"$ {visible(command)}", width, limit, _TITLE) + outside
    subjects = [arguments.pop(key) for key in ("pattern", "path") if isinstance(arguments.get(key), str)]
    rest = "" if call.name in ("edit", "write") else " ".join(f"{k}={_short(v)}" for k, v in arguments.items())
    size = limit * width
    title = [(_TITLE, call.name[:size]), (ACCENT, visible(" " + " ".join(subjects)[:size]) if subjects else "")]
    return wrap([*title, (MUTED, f" {rest[:size]}".rstrip())], width)[:limit]


def _short(value: Any) -> str:
    text = msgspec.json.encode(portable(value)).decode()
    return text if len(text) <= 200 else text[:199] + "…"


def _diff(diff: str, width: int, limit: int) -> list[Line]:
    lines = diff.rstrip("\n").split("\n")
    coloured = [[(_DIFF.get(line[:1], "class:toolDiffContext"), line[:_LINE_CHARACTERS])] for line in lines[:limit]]
    return _shown(coloured, len(lines), width, limit)


def _source(text: str, path: str, width: int, limit: int) -> list[Line]:
    from pi_core.frontends.tui.highlight import highlight, language_of

    lines = text.rstrip("\n").split("\n")
    coloured, _ = highlight([plain(line[:_LINE_CHARACTERS]) for line in lines[:limit]], language_of(path), [])
    return _shown(coloured, len(lines), width, limit)


def _shown(lines: list[Line], total: int, width: int, limit: int) -> list[Line]:
    rows = [row for line in lines for row in wrap(line, width)]
    return [*rows, more(total - limit, limit, width)] if total > limit else rows
