"""Takes events to the extensions, which may answer, and to the front ends, which only listen."""

from collections.abc import Callable

from pi_core.abort import Signal
from pi_core.agent.state import SessionState
from pi_core.agent.work import Work
from pi_core.dispatch import E, Outcome, dispatch
from pi_core.events import RULES, Event
from pi_core.extension import Extension, Extensions

Listener = Callable[[Event], None]
_NO_GUARDS = "Nothing runs while extensions load or a session starts or ends. Try again once it has started."


class EventBus:
    def __init__(self, extensions: Extensions, session_state: SessionState, work: Work) -> None:
        self._extensions, self._session_state, self._work = extensions, session_state, work
        # Replaced, never changed, so that a listener may unsubscribe while it is called.
        self._listeners: tuple[Listener, ...] = ()

    @property
    def has_listeners(self) -> bool:
        return bool(self._listeners)

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Returns the function that ends the subscription."""

        def unsubscribe() -> None:
            self._listeners = tuple(other for other in self._listeners if other is not listener)

        self._listeners += (listener,)
        return unsubscribe

    def publish(self, event: Event) -> None:
        """Tell the front ends."""
        for listener in self._listeners:
            listener(event)

    def handling(self, event_type: str) -> list[Extension]:
        """The extensions that get this type of event."""
        return self._extensions.handling(event_type)

    async def ask(self, event: E, signal: Signal | None = None) -> Outcome[E]:
        """Take the event through the extensions. Without a signal, any abort ends the waiting."""
        if not signal:
            with self._work.operation() as signal:
                return await self.ask(event, signal)
        period = self._session_state.guard_period
        outcome = await dispatch(self.handling(event.type), event, signal)
        # Between sessions a guard may not be loaded yet, or not know its rules, so its silence is no consent.
        unsteady = period is None or period != self._session_state.guard_period
        if unsteady and RULES[event.type].kind == "guard" and not outcome.decision:
            outcome.failure = outcome.failure or _NO_GUARDS
        return outcome

    async def emit(self, event: E, signal: Signal | None = None) -> Outcome[E]:
        """Ask the extensions, then tell the front ends."""
        outcome = await self.ask(event, signal)
        self.publish(outcome.event)
        return outcome
