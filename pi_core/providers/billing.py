"""The cost of a reply, where the server says more than its token counts."""

from msgspec import Struct
from msgspec.structs import replace

from pi_core.messages import Cost, Usage
from pi_core.providers.route import Route


class _Upstream(Struct):
    upstream_inference_cost: float | None = None
    upstream_inference_prompt_cost: float | None = None
    upstream_inference_completions_cost: float | None = None


class Bill(Struct):
    """What OpenRouter adds to a report of usage. Other servers put other things under `cost`."""

    cost: object = None
    is_byok: bool | None = None
    cost_details: _Upstream | None = None

    def total(self) -> float | None:
        """Dollars. With the user's own key behind it, OpenRouter bills only a fee, and the vendor the rest."""
        if not isinstance(self.cost, int | float) or not 0 <= self.cost < 1e9 or self.is_byok is None:
            return None
        if not self.is_byok:
            return float(self.cost)
        match self.cost_details:
            case _Upstream(float(whole)) if whole >= 0:
                return self.cost + whole
            case _Upstream(None, float(prompt), float(answer)) if min(prompt, answer) >= 0:
                return self.cost + prompt + answer
        return None


def with_hour_cache(usage: Usage, tokens: int, route: Route) -> Cost:
    """`tokens` of the cache writes are kept for an hour, at twice the price of input."""
    tokens = min(tokens, usage.cache_write)
    if tokens <= 0:
        return usage.cost
    cost = route.cost(replace(usage, input=usage.input + tokens, cache_write=usage.cache_write - tokens))
    as_input = cost.input * tokens / (usage.input + tokens)
    return replace(
        cost, input=cost.input - as_input, cache_write=cost.cache_write + 2 * as_input, total=cost.total + as_input
    )


def at_service_tier(cost: Cost, tier: str | None, model_id: str) -> Cost:
    """OpenAI halves its prices for requests that can wait, and raises them for those that cannot."""
    urgent = 2.5 if model_id == "gpt-5.5" else 2
    factor = {"flex": 0.5, "priority": urgent, "fast": urgent}.get(tier or "", 1)
    names = ("input", "output", "cache_read", "cache_write", "total")
    return replace(cost, **{name: getattr(cost, name) * factor for name in names})
