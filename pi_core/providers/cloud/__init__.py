"""Azure, Bedrock and Vertex AI: where a model is, and how to sign in there without an API key."""

from collections.abc import Mapping
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from msgspec import Struct

from pi_core.model import Model
from pi_core.providers.route import Route

_MODULES = {"azure-openai-responses": "azure", "bedrock-converse-stream": "bedrock", "google-vertex": "vertex"}
_PROVIDERS = {"azure": "azure", "amazon-bedrock": "bedrock", "google-vertex": "vertex"}


class Account(NamedTuple):
    """What the user has set up for a provider."""

    environ: Mapping[str, str]
    # An API key, or an Authorization header in models.json.
    has_key: bool = False
    # The `env` of the provider's entry in auth.json, or None without an entry. An entry alone is enough to try the
    # machine's own identity, whose metadata address is otherwise never asked.
    stored: Mapping[str, str] | None = None

    def get(self, *names: str) -> str:
        """The first of these variables that has a value."""
        return next((value for name in names if (value := self.environ.get(name, "").strip())), "")


class Login(Struct, frozen=True):
    """What a vendor's library gave."""

    token: str = ""
    access_key: str = ""
    secret_key: str = ""
    quota_project: str = ""
    # Seconds since 1970.
    expires: float | None = None


class Cloud(Protocol):
    NAME: str
    # The optional extra that brings the vendor's library.
    EXTRA: str
    SIGN_IN_ADVICE: str

    def credentials_problem(self, account: Account) -> str | None:
        """Says so if there is neither a key nor a sign that the user has a login."""

    def locate(self, route: Route, account: Account) -> Route:
        """The route with its real address. Raises UserError for a setting that is missing or wrong."""

    def login_environ(self, route: Route, account: Account) -> dict[str, str] | None:
        """The environment for the vendor's library, or None if no login is needed."""

    def authorize(self, login: Login, route: Route, url: str, body: list[bytes]) -> dict[str, str]:
        """The headers that carry the login. May block."""

    def advice(self, status: int | None, words: str, route: Route, account: Account) -> str:
        """The likely cause of a refusal, given its words in lower case. No status: there was no connection."""


def cloud_named(provider: str) -> Cloud | None:
    return _module(_PROVIDERS.get(provider))


def cloud_of(model: Model) -> Cloud | None:
    """Azure also serves other makers' models, in Chat Completions."""
    return _module(
        "azure" if model.provider == "azure" and model.api.startswith("openai-") else _MODULES.get(model.api)
    )


def _module(name: str | None) -> Cloud | None:
    return cast(Cloud, import_module(f"{__name__}.{name}")) if name else None
