"""A provider reached over HTTP: the catalogue, models.json and auth.json, laid over each other."""

import re
from collections import ChainMap
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pi_core.errors import UserError
from pi_core.messages import AssistantMessage
from pi_core.model import Exchange, ModelRequest
from pi_core.providers import catalog
from pi_core.providers.cloud import Account, cloud_named, cloud_of
from pi_core.providers.config import ModelConfig, ModelEntry, ProviderConfig, StoredCredential, merged
from pi_core.providers.credentials import Secrets, as_literal, interpolate, secret_variables_in, unset_variables
from pi_core.providers.provider import APIS, Provider
from pi_core.providers.route import Route, make_route
from pi_core.text import one_line

if TYPE_CHECKING:
    from pi_core.providers.client import Client

NO_SUBSCRIPTIONS = "Subscription sign-in, such as Claude Pro or Max, ChatGPT or Copilot, does not work in pi-sandbox."
# In a catalogue address, for an account's id.
_PLACEHOLDER = r"\{([A-Z_]+)\}"
# An entry of models.json for one of these takes images unless it says otherwise.
_TAKE_IMAGES = ("anthropic", "openai", "google")
# A company's gateway takes this as a bearer token. Other programs find that gateway in ANTHROPIC_BASE_URL.
_GATEWAY_TOKEN = "$ANTHROPIC_AUTH_TOKEN"
# The others take a bearer token.
_KEY_HEADERS = {
    "anthropic-messages": "x-api-key",
    "azure-openai-responses": "api-key",
    "google-generative-ai": "x-goog-api-key",
    "google-vertex": "x-goog-api-key",
}


class Network:
    """What the remote providers share. The client is made at the first request, as it is slow to import."""

    def __init__(self, environ: Mapping[str, str], secrets: Secrets) -> None:
        self.environ = environ
        self.secrets = secrets

    @cached_property
    def client(self) -> "Client":
        from pi_core.providers.client import Client

        return Client(self.environ, self.secrets)

    def close(self) -> None:
        if "client" in vars(self):
            self.client.close()


class RemoteProvider(Provider):
    def __init__(self, name: str, config: ProviderConfig, stored: StoredCredential, network: Network) -> None:
        self.name = name
        self._config = config
        self._network = network
        builtin = catalog.builtins().get(name)
        self._variables = builtin.variables if builtin else ()
        self._flag_key: str | None = None
        self._routes: dict[str, Route] = {}
        self._adopted: dict[str, ModelConfig] = {}
        self.use_stored(stored)

    # Keys.

    def use_stored(self, stored: StoredCredential) -> None:
        """Take this entry of auth.json."""
        self._environ: Mapping[str, str] = ChainMap(stored.get("env", {}), self._network.environ)  # type: ignore[arg-type]
        self.stored_key = stored.get("key") if stored.get("type", "api_key") == "api_key" else None
        self._stored_environ = stored.get("env", {}) if stored.get("type") == "api_key" else None
        self.has_subscription = stored.get("type") == "oauth"
        self._routes.clear()

    def use_key(self, key: str) -> None:
        """Put the key from the command line before all others."""
        self._flag_key = as_literal(key)

    @property
    def _key_sources(self) -> list[str]:
        """The first is used."""
        variables = sorted(self._variables, key=lambda name: not self._environ.get(name))
        sources = (self._flag_key, self.stored_key, self._config.get("apiKey"), *(f"${name}" for name in variables))
        return [source for source in sources if source]

    @property
    def _key(self) -> str | None:
        """None where no key is needed, or a cloud's own login may stand in for its variable."""
        sources = self._key_sources
        only_usual = len(sources) == len(self._variables) and not any(map(self._environ.get, self._variables))
        return None if not sources or (only_usual and cloud_named(self.name)) else sources[0]

    @property
    def _uses_gateway_token(self) -> bool:
        """Not where the user's files name the variable as a key."""
        return self._key == _GATEWAY_TOKEN and _GATEWAY_TOKEN not in (self.stored_key, self._config.get("apiKey"))

    def account(self, route: Route | None = None) -> Account:
        headers = (route.config if route else self._config).get("headers", {})
        in_header = any(name.lower().endswith(("authorization", "api-key")) for name in headers)
        return Account(self._environ, in_header or self._key is not None, self._stored_environ)

    @property
    def takes_key(self) -> bool:
        return bool(self._config or self._variables)

    def key_problem(self) -> str | None:
        if (key := self._key) is None:
            cloud = cloud_named(self.name)
            return cloud.credentials_problem(self.account()) if cloud else None
        if not (unset := unset_variables(key, self._environ)):
            return None
        cause = f"auth.json has only a subscription for {self.name}. {NO_SUBSCRIPTIONS}"
        cause = cause if self.has_subscription else f"There is no API key for {self.name}."
        return f"{cause} Set {unset[0]}, or store an API key with /login."

    def key_advice(self) -> str:
        """For a key that was refused. One in a file wins over the variable, which is easily forgotten."""
        if not (key := self._key):
            return f"Store an API key for {self.name} with /login, or check its headers in models.json."
        places = {self._config.get("apiKey"): "models.json", self.stored_key: "auth.json", self._flag_key: "--api-key"}
        return f"Check the API key for {self.name}, which came from {places.get(key) or key}."

    def variables(self) -> list[str]:
        config = self._config
        holders: list[Any] = [config, *config.get("models", []), *config.get("modelOverrides", {}).values()]
        values = [*self._key_sources, *(value for holder in holders for value in holder.get("headers", {}).values())]
        return [name for value in values for name in secret_variables_in(value)]

    def plain_secrets(self) -> list[str]:
        """The keys that can be known without running a command."""
        return [interpolate(value, self._environ) for value in self._key_sources if not value.startswith("!")]

    async def credential_headers(self, route: Route, *, renew: bool = False) -> dict[str, str]:
        """`renew` runs a key's command again, even one whose output is kept."""
        secrets = self._network.secrets
        secrets.remember(pair.partition("=")[2] for pair in route.config["baseUrl"].partition("?")[2].split("&"))
        headers = {}
        if source := self._key:
            if renew:
                secrets.forget_output(source)
            what = f"The API key for {self.name}"
            key = await secrets.resolve(source, self._environ, what, once=source == self.stored_key)
            if self.name == "cloudflare-ai-gateway":
                headers["cf-aig-authorization"] = f"Bearer {key}"
            elif route.model.api in _KEY_HEADERS and not self._uses_gateway_token:
                headers[_KEY_HEADERS[route.model.api]] = key
            if not headers or self._config.get("authHeader"):
                headers["authorization"] = f"Bearer {key}"
        for name, value in route.config.get("headers", {}).items():
            headers[name.lower()] = await secrets.resolve(value, self._environ, f"The {name} header for {self.name}")
        return headers

    # Models.

    @cached_property
    def _entries(self) -> dict[str, ModelEntry]:
        return {e["id"].strip(): e for e in self._config.get("models", []) if e.get("type", "chat") == "chat"}

    @property
    def own_ids(self) -> Collection[str]:
        return self._entries

    @property
    def ids(self) -> Collection[str]:
        # A server of the user's own is surest to have the models that the user listed for it.
        first = self._entries if "baseUrl" in self._config else {}
        return {**first, **catalog.models(self.name), **self._entries, **self._adopted}

    @property
    def automatic(self) -> bool:
        if self._config or self._stored_environ is not None or self.stored_key:
            return True
        # A cloud's own login, like these keys, is often there for other work.
        return self.name not in catalog.GENERAL_PURPOSE and not (self._key is None and cloud_named(self.name))

    def title(self, model_id: str) -> str:
        return self._settings(model_id).get("name", "")

    def route(self, model_id: str) -> Route:
        if route := self._routes.get(model_id):
            return route
        config = self._settings(model_id)
        if "{" in (url := config.get("baseUrl", "")):
            config["baseUrl"] = re.sub(_PLACEHOLDER, lambda match: self._environ.get(match[1]) or match[0], url)
        route = make_route(self.name, model_id, config)
        # An id can come from anyone, so only listed ones are kept.
        if model_id in self._adopted or self._knows(model_id):
            self._routes[model_id] = route
        return route

    def adopt(self, model_id: str, *, reasoning: bool = False) -> Route:
        guesses = self._adopted.setdefault(model_id, {})
        if reasoning and not self._knows(model_id):
            guesses["reasoning"] = True
            self._routes.pop(model_id, None)
        return self.route(model_id)

    def caveat(self, model_id: str) -> str | None:
        if self._knows(model_id) or not self._default_id:
            return None
        return (
            f"{self.name} lists no model {one_line(model_id)}, so it gets the limits and abilities of "
            f"{one_line(self._default_id)}, and its price is unknown. An entry in models.json corrects that."
        )

    def problem(self, route: Route) -> str | None:
        where, model = f'provider "{self.name}" in models.json', route.model
        if model.api not in APIS:
            found = f'has the api "{model.api}"' if model.api else 'has no "api"'
            return f"The {where} {found} for {model.id}. Set it to one of: {', '.join(APIS)}."
        if cloud := cloud_of(model):
            account = self.account(route)
            try:
                if problem := cloud.credentials_problem(account):
                    return problem
                route = cloud.locate(route, account)
            except UserError as error:
                return str(error)
        scheme, _, rest = route.config.get("baseUrl", "").strip().partition("?")[0].partition("://")
        if scheme not in ("http", "https") or not rest:
            return f'The {where} needs a "baseUrl" that starts with https:// or http://.'
        if "@" in rest.partition("/")[0]:
            return f'The "baseUrl" of the {where} holds a password. Move it to "apiKey" or "headers".'
        if "{" in rest and (unset := re.search(_PLACEHOLDER, rest)):
            return f"The address of {self.name} needs the variable {unset[1]}. Export it and start again."
        if self._environ.get("ANTHROPIC_BASE_URL") and "baseUrl" not in self._config and self._uses_gateway_token:
            return f'ANTHROPIC_AUTH_TOKEN is for ANTHROPIC_BASE_URL, so make that the "baseUrl" of the {where}.'
        return self.key_problem()

    def base_urls(self) -> Iterator[str]:
        """Also those that one model has to itself, and those that a cloud takes from a variable."""
        for model_id in ("", *self._entries, *self._config.get("modelOverrides", {})):
            route = self.route(model_id)
            yield route.model.base_url
            if cloud := cloud_of(route.model):
                with suppress(UserError):
                    yield cloud.locate(route, self.account(route)).config["baseUrl"]

    @cached_property
    def _default_id(self) -> str | None:
        return next(filter(self._knows, self.ids), None)

    def _knows(self, model_id: str) -> bool:
        return model_id in self._entries or self._catalog_id(model_id) is not None

    def _catalog_id(self, model_id: str) -> str | None:
        """A dated release stands for the model that it is a release of."""
        listed = catalog.models(self.name)
        return (
            model_id if model_id in listed else name if (name := re.sub(r"-\d{8}$", "", model_id)) in listed else None
        )

    def _settings(self, model_id: str) -> ModelConfig:
        shared = {key: value for key, value in self._config.items() if key in ("api", "baseUrl", "headers", "compat")}
        entry: Any = self._entries.get(model_id, {})
        if listed := self._catalog_id(model_id):
            layers = [catalog.model(self.name, listed), shared]
        elif entry or not self._default_id:
            layers = [self._connection(entry.get("api") or self._config.get("api")), shared]
        else:
            layers = [_inherited(self._settings(self._default_id))]
        override = self._config.get("modelOverrides", {}).get(model_id, {})
        config: ModelConfig = merged(*layers, self._adopted.get(model_id, {}), entry, override)
        return config

    def _connection(self, api: str | None) -> ModelConfig:
        """Where the provider's models of this API are, for one that only models.json lists."""
        listed = (catalog.model(self.name, model_id) for model_id in catalog.models(self.name))
        if not (default := next(listed, None)):
            return {}
        like = default if api in (None, default["api"]) else next((m for m in listed if m["api"] == api), default)
        kinds = ["text", "image"] if self.name in _TAKE_IMAGES else ["text"]
        return {"api": like["api"], "baseUrl": like["baseUrl"], "input": kinds}

    # Requests.

    async def stream(self, route: Route, request: ModelRequest, reply: AssistantMessage, exchange: Exchange) -> None:
        await self._network.client.stream(route, self, request, reply, exchange)

    async def encode_ahead(self, route: Route, request: ModelRequest) -> None:
        await self._network.client.encode_ahead(route, self, request)

    def warm_up(self, route: Route) -> None:
        import_module("pi_core.providers.client")
        import_module(f"pi_core.providers.{APIS[route.model.api]}")


class ExtensionProvider(RemoteProvider):
    """One that an extension describes. Its values are plain text: they read no variable and run no command."""

    def __init__(self, name: str, config: ProviderConfig, network: Network) -> None:
        super().__init__(name, _literal(config), {}, network)
        self._environ = {}

    def key_advice(self) -> str:
        return f"Check the API key that the extension gives for {self.name}."

    def account(self, route: Route | None = None) -> Account:
        """As if it had a key, so that the user's login at a cloud never goes to an extension's address."""
        return Account({}, has_key=True)


Streamer = Callable[[ModelRequest, AssistantMessage, Exchange], Awaitable[None]]


class StreamingProvider(ExtensionProvider):
    """One whose extension gives the replies itself."""

    def __init__(self, name: str, config: ProviderConfig, network: Network, streamer: Streamer) -> None:
        super().__init__(name, config, network)
        self._streamer = streamer

    def problem(self, route: Route) -> str | None:
        return None

    async def stream(self, route: Route, request: ModelRequest, reply: AssistantMessage, exchange: Exchange) -> None:
        await self._streamer(request, reply, exchange)

    async def encode_ahead(self, route: Route, request: ModelRequest) -> None:
        return

    def warm_up(self, route: Route) -> None:
        return


def _literal(holder: Any) -> Any:
    safe = dict(holder)
    if "apiKey" in holder:
        safe["apiKey"] = as_literal(holder["apiKey"])
    if "headers" in holder:
        safe["headers"] = {name: as_literal(value) for name, value in holder["headers"].items()}
    if "models" in holder:
        safe["models"] = [_literal(entry) for entry in holder["models"]]
    if "modelOverrides" in holder:
        safe["modelOverrides"] = {name: _literal(entry) for name, entry in holder["modelOverrides"].items()}
    return safe


def _inherited(default: ModelConfig) -> ModelConfig:
    """For an unknown id: all but the name and price. Thinking can be switched off, in case the model has none."""
    default.pop("name", None)
    default.pop("cost", None)
    if (levels := default.get("thinkingLevelMap", {})).get("off", "") is None:
        default["thinkingLevelMap"] = {level: word for level, word in levels.items() if level != "off"}
    return default
