"""What every source of models has: a vendor's servers, the user's own, or a replay script."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from pi_core.messages import AssistantMessage
from pi_core.model import Exchange, ModelRequest
from pi_core.providers.route import Route

# The protocols that we speak, by the names that Pi gives them, each with its module.
APIS = {
    "openai-completions": "completions",
    "openai-responses": "responses",
    "azure-openai-responses": "responses",
    "mistral-conversations": "mistral",
    "anthropic-messages": "anthropic",
    "google-generative-ai": "gemini",
    "google-vertex": "gemini",
    "bedrock-converse-stream": "converse",
}


class Provider(ABC):
    name: str

    @property
    @abstractmethod
    def ids(self) -> Collection[str]:
        """The listed models, the default first."""

    @abstractmethod
    def route(self, model_id: str) -> Route:
        """Also for an id that is not listed."""

    @abstractmethod
    async def stream(self, route: Route, request: ModelRequest, reply: AssistantMessage, exchange: Exchange) -> None:
        """Fill `reply`. Raises ProviderError."""

    @property
    def own_ids(self) -> Collection[str]:
        """The models that the user wrote down, which a bare name means before any other."""
        return ()

    @property
    def automatic(self) -> bool:
        """Whether it may be chosen without being named."""
        return False

    def title(self, model_id: str) -> str:
        return self.route(model_id).model.name

    def key_problem(self) -> str | None:
        """Why none of its models can be used, and the remedy. Loads no model."""
        return None

    def problem(self, route: Route) -> str | None:
        """Why this model cannot be used, and the remedy."""
        return self.key_problem()

    def adopt(self, model_id: str, *, reasoning: bool = False) -> Route:
        """List a model that the user chose. `reasoning` says that they asked it to think."""
        return self.route(model_id)

    def caveat(self, model_id: str) -> str | None:
        """What the user should know on choosing this model."""
        return None

    def warm_up(self, route: Route) -> None:
        """Do the first request's imports now."""
        return

    async def encode_ahead(self, route: Route, request: ModelRequest) -> None:
        """Encode a long history while something else is waited for. Nothing is sent."""
        return
