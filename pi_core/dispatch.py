"""The one loop that takes an event through the extensions. What results mean is declared in `events.RULES`."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from pi_core.abort import Signal
from pi_core.errors import UserError
from pi_core.events import RULES, Event, Rule
from pi_core.extension import Extension, ExtensionError

E = TypeVar("E", bound=Event)
ABORTED = "Operation aborted"
NOTHING_SENT = "Nothing was sent."


class Outcome(Generic[E]):
    __slots__ = ("decision", "event", "failure", "results", "veto")

    def __init__(self, event: E) -> None:
        # The event after every change.
        self.event = event
        # Without the fields that have gone into the event, which may be large.
        self.results: list[tuple[Extension, Any]] = []
        # The result that ended the chain.
        self.decision: Any = None
        # Why the step must not go ahead.
        self.failure: str | None = None
        # Why the tool calls in the event's message must not run.
        self.veto: str | None = None

    def check_before_sending(self, signal: Signal) -> None:
        if self.failure or signal.aborted:
            raise UserError(f"{NOTHING_SENT} {self.failure or ABORTED}")


async def dispatch(extensions: Sequence[Extension], event: E, signal: Signal) -> Outcome[E]:
    """Ask each handler in load order. An abort ends the waiting, and never lets a guard be skipped."""
    outcome, name = Outcome(event), event.type
    waiting = [extension for extension in extensions if name in extension.handlers]
    if not waiting:
        return outcome
    rule = RULES[name]
    changes = rule.kind == "change"
    if changes or not signal.aborted:
        with signal.grace() if signal.aborted else signal.scope():
            while waiting and await _ask(waiting[0], rule, outcome):
                del waiting[0]
            return outcome
        if rule.result is None:
            del waiting[0]
    if rule.result is None:
        for extension in waiting:
            extension.post(event)
    elif not changes or any(extension.must_answer for extension in waiting):
        outcome.failure = ABORTED
    return outcome


async def _ask(extension: Extension, rule: Rule, outcome: Outcome[Any]) -> bool:
    """Run one extension's handlers. False when the chain ends here."""
    for handler in extension.handlers.get(outcome.event.type, ()):
        try:
            result = await extension.handle(handler, outcome.event)
            if result is None:
                continue
            if rule.objection and (objection := rule.objection(outcome.event, result)):
                raise extension.reject(outcome.event, objection)
        except ExtensionError as error:
            if rule.kind == "guard" or (rule.kind == "change" and error.stops):
                outcome.failure = str(error)
                return False
            if error.vetoes:
                outcome.veto = str(error)
            continue
        changes = {name: value for name in rule.chained if (value := getattr(result, name)) is not None}
        if changes:
            outcome.event = replace(outcome.event, **changes)
            for name in changes:
                setattr(result, name, None)
        outcome.results.append((extension, result))
        if rule.decides and rule.decides(result):
            outcome.decision = result
            return False
    return True
