"""A model together with what only the host may know: where requests go, and how they are worded."""

from typing import Any, get_args

from msgspec import UNSET, Struct

from pi_core.messages import Cost, Usage
from pi_core.model import Model, Prices, ThinkingLevel
from pi_core.providers.compat import Compat, detected_compat
from pi_core.providers.config import ModelConfig, Rates
from pi_core.text import one_line


class Route(Struct, frozen=True):
    model: Model
    config: ModelConfig
    compat: Compat

    def url(self, path: str) -> str:
        base, mark, query = self.config["baseUrl"].strip().partition("?")
        base = base.rstrip("/")
        return (base.removesuffix("/v1") if path.startswith("/v1/") else base) + path + mark + query

    @property
    def thinking_levels(self) -> list[ThinkingLevel]:
        if not self.model.reasoning:
            return ["off"]
        names = {"xhigh": None, "max": None} | self.config.get("thinkingLevelMap", {})
        return [level for level in get_args(ThinkingLevel) if names.get(level, level) is not None] or ["off"]

    def nearest_level(self, wanted: ThinkingLevel) -> ThinkingLevel:
        """The wanted level if it is on offer, else the next above it, else the highest."""
        order, offered = get_args(ThinkingLevel), self.thinking_levels
        return next((level for level in offered if order.index(level) >= order.index(wanted)), offered[-1])

    def effort(self, level: ThinkingLevel) -> str | None:
        """The provider's word for a level, if it has one."""
        if not self.model.reasoning:
            return None
        return self.config.get("thinkingLevelMap", {}).get(level, None if level == "off" else level)

    def sampling(self, level: ThinkingLevel) -> dict[str, Any]:
        by_level = self.config.get("samplingParamsByThinkingLevel", {})
        return self.config.get("samplingParams", {}) | by_level.get(level, {})

    def cost(self, usage: Usage) -> Cost:
        prompt = usage.input + usage.cache_read + usage.cache_write
        tiers = [tier for tier in self.config.get("cost", {}).get("tiers", []) if prompt > tier["inputTokensAbove"]]
        prices = _prices(max(tiers, key=lambda tier: tier["inputTokensAbove"])) if tiers else self.model.cost
        parts = (
            usage.input * prices.input / 1e6,
            usage.output * prices.output / 1e6,
            usage.cache_read * prices.cache_read / 1e6,
            usage.cache_write * prices.cache_write / 1e6,
        )
        return Cost(*parts, sum(parts), unknown=prices.unknown if prompt or usage.output else UNSET)


def make_route(provider: str, model_id: str, config: ModelConfig) -> Route:
    base_url = config.get("baseUrl", "").strip()
    model = Model(
        id=model_id,
        name=one_line(config.get("name") or model_id),
        api=config.get("api", ""),
        provider=provider,
        # Some gateways take their key in the query.
        base_url=base_url.partition("?")[0],
        reasoning=config.get("reasoning", False),
        input=tuple(config.get("input", ["text"])),
        context_window=config.get("contextWindow", 128_000),
        max_tokens=config.get("maxTokens", 16_384),
        cost=_prices(config["cost"]) if config.get("cost") else Prices(unknown=True),
    )
    return Route(model, config, detected_compat(provider, base_url, model_id) | config.get("compat", {}))


def _prices(rates: Rates) -> Prices:
    return Prices(rates.get("input", 0), rates.get("output", 0), rates.get("cacheRead", 0), rates.get("cacheWrite", 0))
