"""RPC's sub-protocol for notices and dialogs."""

import os
from typing import Any

import anyio

from pi_core.frontends.headless import Headless
from pi_core.frontends.jsonl import present, write_record
from pi_core.messages import Record
from pi_core.ui import Dialog, DisableRequested, ExtensionFailure, Level, Mode, Placement, TextKind


class Answer(Record):
    id: str
    value: str | None = None
    confirmed: bool | None = None
    cancelled: bool | None = None
    disable_extension: bool | None = None


class _Question:
    def __init__(self) -> None:
        self.answer: Answer | None = None
        self.settled = anyio.Event()


class RpcUi(Headless):
    mode: Mode = "rpc"
    has_ui = True

    def __init__(self) -> None:
        self._questions: dict[str, _Question] = {}
        self._client_answers = True
        # Each extension's statuses and widgets that are showing, as "status" or "widget" with a key.
        self._showing: dict[str, set[tuple[str, str]]] = {}

    def notify(self, source: str | None, message: str, level: Level = "info") -> None:
        if source is None:
            super().notify(None, message, level)
        else:
            self._show(source, "notify", message=message, notifyType=level)

    def show(self, text: str, kind: TextKind = "text") -> None:
        self._request(None, "notify", message=text, notifyType="info", kind=kind)

    def emit(self, record: dict[str, object]) -> None:
        write_record(self.output, record)

    def set_footer(self, key: str, text: str | None) -> None:
        self._request(None, "setStatus", statusKey=key, statusText=text)

    def report(self, failure: ExtensionFailure) -> None:
        where = {"extension": failure.name, "extensionPath": failure.path, "event": failure.event}
        if failure.event.startswith("/"):
            where |= {"event": "command", "command": failure.event[1:]}
        write_record(self.output, {"type": "extension_error", **where, "error": failure.cause})

    async def ask(self, source: str | None, dialog: Dialog) -> str | bool | None:
        if not self._client_answers or self.output.lagging:
            return None
        message = "\n\n".join(filter(None, (dialog.message, dialog.diff)))
        # Only a confirmation has a message in Pi's protocol, and a client must not ask without the facts.
        title = dialog.title if dialog.kind == "confirm" else "\n\n".join(filter(None, (dialog.title, message)))
        own_field: dict[str, dict[str, Any]] = {
            "confirm": {"message": message},
            "select": {"options": dialog.options},
            "input": {"placeholder": dialog.text or None, "secret": dialog.secret or None},
            "editor": {"prefill": dialog.text or None},
        }
        timeout = round(dialog.timeout * 1000) if dialog.timeout else None
        name = self._request(source, dialog.kind, title=title, timeout=timeout, **own_field[dialog.kind])
        question = self._questions[name] = _Question()
        try:
            with anyio.move_on_after(dialog.timeout or None):
                await question.settled.wait()
        finally:
            self._questions.pop(name, None)
        answer = question.answer
        if answer and answer.disable_extension and source:
            raise DisableRequested
        if answer is None or answer.cancelled or answer.disable_extension:
            return None
        if dialog.kind == "confirm":
            return answer.confirmed is True
        return answer.value if dialog.kind != "select" or answer.value in dialog.options else None

    def settle(self, name: str, answer: Answer | None) -> None:
        """An answer that comes late, or twice, is dropped."""
        if question := self._questions.pop(name, None):
            question.answer = answer
            question.settled.set()

    def dismiss_dialogs(self) -> None:
        """The client can no longer answer, now or later."""
        self._client_answers = False
        for name in list(self._questions):
            self.settle(name, None)

    def set_status(self, source: str, key: str, text: str | None) -> None:
        if self._track(source, ("status", key), text is not None):
            self._request(source, "setStatus", statusKey=key, statusText=text)

    def set_widget(self, source: str, key: str, lines: list[str] | None, placement: Placement) -> None:
        if self._track(source, ("widget", key), lines is not None):
            self._request(source, "setWidget", widgetKey=key, widgetLines=lines, widgetPlacement=placement)

    def set_title(self, source: str, title: str) -> None:
        self._show(source, "setTitle", title=title)

    def set_editor_text(self, source: str, text: str) -> None:
        self._show(source, "set_editor_text", text=text)

    def clear(self, source: str) -> None:
        for kind, key in sorted(self._showing.pop(source, ())):
            self._request(source, f"set{kind.title()}", **{f"{kind}Key": key})

    def _track(self, source: str, item: tuple[str, str], shown: bool) -> bool:
        """Whether to tell the client. One that lags hears only what is taken down."""
        items = self._showing.setdefault(source, set())
        if self.output.lagging and (shown or item not in items):
            return False
        (items.add if shown else items.discard)(item)
        return True

    def _show(self, source: str, method: str, **fields: Any) -> None:
        """Dropped while the client lags, or an extension could fill the backlog and so end the program."""
        if not self.output.lagging:
            self._request(source, method, **fields)

    def _request(self, source: str | None, method: str, **fields: Any) -> str:
        name = os.urandom(16).hex()
        record = present(type="extension_ui_request", id=name, method=method, extension=source, **fields)
        write_record(self.output, record)
        return name
