"""Keeps the model providers that extensions have registered in step with the user's list of models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pi_core.agent.conversation import Conversation
from pi_core.errors import UserError

if TYPE_CHECKING:
    from pi_sandbox.host.caller.caller import Caller
    from pi_sandbox.wire.requests import ProviderSpec


class ExtensionProviders:
    def __init__(self) -> None:
        self._offered: list[tuple[Caller, ProviderSpec]] = []
        self._added: list[str] = []
        self._is_frozen = False

    def freeze(self) -> None:
        """At exit, when the session is closed and the model must stay as it was."""
        self._is_frozen = True

    def update(self, conversation: Conversation, callers: Sequence[Caller]) -> None:
        """`callers` are in load order. Of two with one name the later wins, as it is the more trusted."""
        offered = [(caller, spec) for caller in reversed(callers) for spec in caller.registrations.providers]
        if offered == self._offered or self._is_frozen:
            return
        from pi_sandbox.host.provider_config import provider_config

        models = conversation.models
        current = conversation.model if conversation.model and conversation.model.provider in self._added else None
        if current:
            conversation.use_model(None)
        while self._added:
            models.remove_provider(self._added.pop())
        self._offered = offered
        for caller, spec in offered:
            try:
                models.add_provider(spec.name, provider_config(spec))
                self._added.append(spec.name)
            except UserError as error:
                caller.reporter.report("setup", f"a provider was left out: {error}")
        if current:
            conversation.use_model(models.restore(current.provider, current.id, "The model"))
        elif not conversation.model:
            conversation.use_model(models.recover())
