"""Every model the user can reach: choosing one, and streaming a reply from it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pi_core.errors import UserError
from pi_core.manual import docs_page
from pi_core.messages import AssistantMessage
from pi_core.model import Exchange, Model, ModelRequest, ProviderError, ThinkingLevel
from pi_core.providers import catalog, matching
from pi_core.providers.config import ProviderConfig, read_credentials, read_providers
from pi_core.providers.credentials import Secrets
from pi_core.providers.matching import Match
from pi_core.providers.ollama import Ollama, is_ollama
from pi_core.providers.provider import Provider
from pi_core.providers.remote import (
    NO_SUBSCRIPTIONS,
    ExtensionProvider,
    Network,
    RemoteProvider,
    Streamer,
    StreamingProvider,
)
from pi_core.providers.route import Route
from pi_core.text import one_line

if TYPE_CHECKING:
    from pi_core.providers.replay import Replay

NO_MODEL_HELP = f"""\
No model is set up yet. Do one of these:
  Hosted model    type /login in the terminal session, and give it an API key
                  or start with ANTHROPIC_API_KEY, OPENAI_API_KEY or the like set
  Ollama          pi-sandbox --model ollama/MODEL
  Another server  describe it in ~/.pi/agent/models.json
                  see {docs_page("models")}
To look around with no key, run: pi-sandbox demo"""


class Models:
    def __init__(self, agent_dir: Path, environ: Mapping[str, str], api_key: str | None = None) -> None:
        self._configs = read_providers(agent_dir / "models.json")
        self._auth_file = agent_dir / "auth.json"
        self._stored = read_credentials(self._auth_file)
        self._api_key = api_key
        self._network = Network(environ, Secrets(agent_dir))
        self._network.secrets.remember([api_key or ""])
        # Apart, since what counts as the user's secret is blanked in the audit log, and no extension may choose that.
        self._extensions_network = Network(environ, Secrets(agent_dir))
        # Those of the user's files and the catalogue, which hold the user's keys.
        self._remote: dict[str, RemoteProvider] = {}
        for name in dict.fromkeys([*self._configs, *catalog.builtins(), "ollama"]):
            config = self._configs.get(name, {})
            kind = Ollama if is_ollama(name, config) else RemoteProvider
            self._remote[name] = kind(name, config, self._stored.get(name, {}), self._network)
            self._network.secrets.remember(self._remote[name].plain_secrets())
        self._providers: dict[str, Provider] = dict(self._remote)
        self._chosen: Match | None = None
        # What the settings or the session ask for, while it cannot be used.
        self._awaited: tuple[str, str | None] | None = None
        # Whether the command line named a model, which then holds for sessions whose own cannot be used.
        self.named_by_user = False
        # What to say while there is no model.
        self.why_none = NO_MODEL_HELP
        # The script that `replay:FILE` last named, for tests to inspect.
        self.replay: Replay | None = None
        # The user's thinking level for each model, by "provider/id", and for the others.
        self.usual_levels: Mapping[str, ThinkingLevel] = {}
        self.default_level: ThinkingLevel | None = None
        self._patterns: list[str] = []
        self._favourites: dict[Match, ThinkingLevel | None] = {}

    @property
    def favourites(self) -> list[tuple[Model, ThinkingLevel | None]]:
        """The models to cycle through, each with the thinking level that its pattern gave."""
        return [(model, level) for match, level in self._favourites.items() for model in _ready([match])]

    @property
    def replayed(self) -> list[ModelRequest]:
        """The requests that the replay script has received."""
        return self.replay.requests if self.replay else []

    # Choosing.

    def resolve(
        self, pattern: str | None, provider: str | None = None, thinking: ThinkingLevel | None = None
    ) -> tuple[Model, ThinkingLevel | None]:
        """The model that the user named. Only the user's own words may come here, as `replay:FILE` opens a file."""
        # --api-key goes with the first model named, and never follows the user to another provider.
        api_key, self._api_key = self._api_key, None
        if pattern and pattern.startswith("replay:"):
            from pi_core.providers.replay import Replay

            path = Path(os.path.expanduser(pattern.removeprefix("replay:")))
            self._providers[Replay.name] = self.replay = Replay(path)
            return self._choose(matching.default_of(self.replay)), None
        name, level = matching.split_level(pattern or "")
        found = matching.match(self._providers, name, provider, one_provider=bool(api_key))
        if api_key and found.provider.name in self._remote:
            self._remote[found.provider.name].use_key(api_key)
        try:
            return self._choose(found, reasoning=(thinking or level or "off") != "off"), level
        except UserError as error:
            raise UserError(f"{error}{matching.elsewhere(self._providers, name)}") from None

    def restore(self, provider: str | None, model_id: str | None, source: str) -> Model | None:
        """The model that `source`, a setting or a session, names. If it cannot be used, `why_none` says why."""
        self._refuse_unplaced_key()
        try:
            if provider:
                named = matching.require_provider(self._providers, provider)
                return self._choose(Match(named, model_id) if model_id else matching.default_of(named))
            return self._choose(matching.match(self._providers, model_id or ""))
        except UserError as error:
            self.refuse(f"{source} {one_line('/'.join(filter(None, (provider, model_id))))} cannot be used. {error}")
            self._awaited = (provider, model_id) if provider else None
            return None

    def recover(self) -> Model | None:
        """The model that `restore` could not give, if a new key or provider has made it usable."""
        if not self._awaited:
            return None
        reason, model = self.why_none, self.restore(*self._awaited, "The model")
        self.why_none = reason
        return model

    def first_usable(self) -> Model | None:
        """For a user who names no model. It never passes over a provider that they set up and we cannot use."""
        self._refuse_unplaced_key()
        subscriptions = [name for name, entry in self._stored.items() if entry.get("type") == "oauth"]
        lapsed = [name for name in subscriptions if name not in self._remote or self._remote[name].key_problem()]
        for name, provider in self._remote.items():
            # A stored key is a choice made here, while a variable may be set for some other program.
            if lapsed and not provider.stored_key:
                continue
            written = provider.own_ids or "baseUrl" in self._configs.get(name, {}) or provider.stored_key
            if (written or (provider.automatic and not provider.key_problem())) and provider.ids:
                return self.restore(name, None, "The provider")
        if lapsed:
            self.refuse(f"auth.json has only a subscription for {one_line(lapsed[0])}. {NO_SUBSCRIPTIONS}")
        return None

    def refuse(self, reason: str) -> None:
        self.why_none = f"{reason}\nNothing is sent to another provider. Choose a model with --model, /model or /login."

    def find(self, provider: str, model_id: str) -> Model | None:
        """A model that is ready to use. Opens no file and runs no command, so the arguments can be anyone's."""
        self._refuse_unplaced_key()
        source = self._providers.get(provider)
        if source is None or not (model_id and model_id.isprintable()):
            return None
        route = source.route(model_id)
        return None if source.problem(route) else route.model

    def available(self) -> list[Model]:
        usable = [provider for provider in self._providers.values() if not provider.key_problem()]
        return _ready([Match(provider, model_id) for provider in usable for model_id in provider.ids])

    def favour(self, pattern: str) -> bool:
        """Add the usable models that a glob matches, or the one that a name does. False when there is none."""
        self._patterns.append(pattern)
        name, level = matching.split_level(pattern)
        found = matching.expand(self._providers, name)
        for match in found:
            self._favourites.setdefault(match, level)
        return bool(_ready(found))

    def caveat(self, model: Model) -> str | None:
        """What to tell a user who has chosen this model."""
        return self._provider(model).caveat(model.id)

    def current(self, model: Model) -> Model:
        """The model with what has been learned since it was chosen, such as its server's context window."""
        return self._route(model).model if model.provider in self._providers else model

    def usual_level(self, model: Model) -> ThinkingLevel | None:
        return self.usual_levels.get(f"{model.provider}/{model.id}", self.default_level)

    def thinking_levels(self, model: Model) -> list[ThinkingLevel]:
        return self._route(model).thinking_levels if model.provider in self._providers else ["off"]

    def nearest_level(self, model: Model, wanted: ThinkingLevel) -> ThinkingLevel:
        return self._route(model).nearest_level(wanted) if model.provider in self._providers else "off"

    # Extensions' providers.

    def add_provider(self, name: str, config: ProviderConfig, streamer: Streamer | None = None) -> None:
        """`config` is untrusted. It is given none of the user's keys, and is used only when it is named."""
        taken = {*self._remote, *self._stored, *catalog.ALIASES, *catalog.SUBSCRIPTIONS, "replay"}
        if not name.isprintable() or "/" in name or name != name.strip() or not name:
            raise UserError(f'"{one_line(name)}" cannot name a provider. Use one word, with no slash.')
        if name.lower() in map(str.lower, taken) or matching.find_provider(self._providers, name):
            raise UserError(f'There is already a provider "{one_line(name)}". Choose another name.')
        if streamer:
            self._providers[name] = StreamingProvider(name, config, self._extensions_network, streamer)
        else:
            self._providers[name] = ExtensionProvider(name, config, self._extensions_network)

    def remove_provider(self, name: str) -> None:
        if isinstance(self._providers.get(name), ExtensionProvider):
            del self._providers[name]
            self._favourites = {m: level for m, level in self._favourites.items() if m.provider.name != name}

    # Keys.

    @property
    def key_holders(self) -> Mapping[str, RemoteProvider]:
        """The providers that a stored key can belong to."""
        return self._remote

    async def store_key(self, name: str, key: str | None) -> None:
        """Put a key in auth.json, or with None take it out. It counts from the next request."""
        from pi_core.providers.auth_file import set_key

        await set_key(self._auth_file, name, key)
        self._stored = read_credentials(self._auth_file)
        self._remote[name].use_stored(self._stored.get(name, {}))
        self._network.secrets.remember(self._remote[name].plain_secrets())
        patterns, self._patterns = self._patterns, []
        for pattern in patterns:
            self.favour(pattern)

    def base_urls(self) -> Iterator[str]:
        """Where requests, and with them keys, may be sent."""
        for name, provider in self._providers.items():
            if isinstance(provider, RemoteProvider) and (name in self._configs or not provider.key_problem()):
                with suppress(UserError):
                    yield from provider.base_urls()

    def credential_variables(self) -> frozenset[str]:
        return self._credential_variables

    @cached_property
    def _credential_variables(self) -> frozenset[str]:
        return frozenset(name for provider in self._remote.values() for name in provider.variables())

    def secrets(self) -> list[str]:
        return self._network.secrets.known()

    # Requests.

    async def stream(self, request: ModelRequest, reply: AssistantMessage, exchange: Exchange) -> None:
        """Fill the empty `reply`, which keeps what had arrived if this is cancelled or raises ProviderError."""
        provider, route = self._provider(request.model), self._route(request.model)
        reply.api, reply.provider, reply.model = route.model.api, route.model.provider, route.model.id
        if problem := provider.problem(route):
            raise ProviderError(problem)
        await provider.stream(route, request, reply, exchange)

    async def encode_ahead(self, request: ModelRequest) -> None:
        """Encode a long history while something else is waited for. Nothing is sent."""
        await self._provider(request.model).encode_ahead(self._route(request.model), request)

    def load_certificates_ahead(self) -> None:
        """In a thread, if the first request will need them."""
        chosen = self._chosen
        if chosen and chosen.provider.route(chosen.id).config.get("baseUrl", "").startswith("https:"):
            from pi_core.net.tls import load_ahead

            load_ahead()

    def warm_up(self) -> None:
        """Do the first request's imports now, while there is something else to wait for."""
        if chosen := self._chosen:
            chosen.provider.warm_up(chosen.provider.route(chosen.id))

    def close(self) -> None:
        self._network.close()
        self._extensions_network.close()

    def _choose(self, found: Match, *, reasoning: bool = False) -> Model:
        if not found.id.isprintable():
            raise UserError("A model's id cannot hold a control character.")
        if problem := found.provider.problem(found.provider.route(found.id)):
            raise UserError(problem)
        self._chosen, self._awaited = found, None
        return found.provider.adopt(found.id, reasoning=reasoning).model

    def _refuse_unplaced_key(self) -> None:
        """A stored session or a setting never decides where --api-key goes."""
        if self._api_key:
            raise UserError("--api-key needs --model or --provider, to say where the key may go.")

    def _provider(self, model: Model) -> Provider:
        if model.provider not in self._providers:
            raise ProviderError(f'There is no provider "{model.provider}". Choose another model.')
        return self._providers[model.provider]

    def _route(self, model: Model) -> Route:
        """Only the names are taken from `model`: where a key goes is for the user's own files to say."""
        return self._provider(model).route(model.id)


def _ready(matches: list[Match]) -> list[Model]:
    routes = ((provider, provider.route(model_id)) for provider, model_id in matches)
    return [route.model for provider, route in routes if not provider.problem(route)]
