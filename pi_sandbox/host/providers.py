"""Keeps the model providers that extensions have registered in step with the user's list of models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pi_core.agent.conversation import Conversation
from pi_core.errors import UserError
from pi_core.model import Model, ThinkingLevel

if TYPE_CHECKING:
    from pi_sandbox.host.extension.sandboxed import SandboxedExtension
    from pi_sandbox.wire.requests import ProviderSpec

Choose = Callable[[], tuple[Model | None, ThinkingLevel]]


class ExtensionProviders:
    def __init__(self, conversation: Conversation, choose_later: Choose | None) -> None:
        """`choose_later` is given when the command line names a provider that only an extension can bring."""
        self._conversation, self._choose_later = conversation, choose_later
        self._offered: list[tuple[SandboxedExtension, ProviderSpec]] = []
        self._added: list[str] = []
        self._is_frozen = False

    def freeze(self) -> None:
        """At exit, when the session is closed and the model must stay as it was."""
        self._is_frozen = True

    def update(self, extensions: Sequence[SandboxedExtension]) -> None:
        """They are in load order. Of two with one name the later wins, as it is the more trusted."""
        offered = [(one, spec) for one in reversed(extensions) for spec in one.caller.registrations.providers]
        if offered == self._offered or self._is_frozen:
            return
        from pi_sandbox.host.provider_config import provider_config

        conversation, models = self._conversation, self._conversation.models
        current = conversation.model if conversation.model and conversation.model.provider in self._added else None
        if current:
            conversation.use_model(None)
        while self._added:
            models.remove_provider(self._added.pop())
        self._offered = offered
        for extension, spec in offered:
            try:
                models.add_provider(spec.name, provider_config(spec), extension.stream_model if spec.streams else None)
                self._added.append(spec.name)
            except UserError as error:
                extension.caller.reporter.report("setup", f"a provider was left out: {error}")
        if current:
            conversation.use_model(models.restore(current.provider, current.id, "The model"))
        elif not conversation.model:
            conversation.use_model(models.recover())

    def finish_choosing(self) -> None:
        """Once the first extensions have loaded. Raises UserError."""
        if choose := self._choose_later:
            self._choose_later = None
            model, level = choose()
            self._conversation.use_model(model)
            self._conversation.use_thinking_level(level)
