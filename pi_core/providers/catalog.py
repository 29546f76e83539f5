"""The providers that need only a key, with their current models. Each one's first model is its default."""

from typing import NamedTuple

from pi_core.providers.compat import Compat
from pi_core.providers.config import ModelConfig


class Builtin(NamedTuple):
    variable: str | None
    connection: ModelConfig
    models: dict[str, ModelConfig]


def _model(
    context: int,
    output: int,
    prices: tuple[float, float, float, float],
    levels: str = "",
    *,
    dearer_above: int | None = None,
    images: bool = True,
    compat: Compat | None = None,
) -> ModelConfig:
    """`levels` are the thinking levels on offer. Past `dearer_above` tokens, input costs 2x and output 1.5x."""
    fresh, out, read, write = prices
    config: ModelConfig = {
        "contextWindow": context,
        "maxTokens": output,
        "input": ["text", "image"] if images else ["text"],
        "cost": {"input": fresh, "output": out, "cacheRead": read, "cacheWrite": write},
        "compat": compat or {},
    }
    if dearer_above:
        config["cost"]["tiers"] = [
            {
                "inputTokensAbove": dearer_above,
                "input": fresh * 2,
                "output": out * 1.5,
                "cacheRead": read * 2,
                "cacheWrite": write * 2,
            }
        ]
    if offered := levels.split():
        config["reasoning"] = True
        config["thinkingLevelMap"] = dict.fromkeys(("off", "minimal", "low", "medium", "high"))
        config["thinkingLevelMap"] |= {level: "none" if level == "off" else level for level in offered}
    return config


_THREE = "low medium high"
_FIVE = "low medium high xhigh max"
_ADAPTIVE: Compat = {"forceAdaptiveThinking": True}
_BOUND: Compat = {"forceAdaptiveThinking": True, "supportsMidConvoEffort": True}
_CHAT = "openai-completions"

BUILTIN = {
    "anthropic": Builtin(
        "ANTHROPIC_API_KEY",
        {"api": "anthropic-messages", "baseUrl": "https://api.anthropic.com", "input": ["text", "image"]},
        {
            "claude-opus-5-5": _model(1_000_000, 128_000, (4, 20, 0.2, 5), _FIVE, compat=_BOUND),
            "claude-opus-5-6": _model(1_000_000, 128_000, (4, 20, 0.2, 5), _FIVE, compat=_BOUND),
            "claude-sonnet-5-6": _model(1_000_000, 128_000, (2, 10, 0.1, 2.5), _FIVE, compat=_BOUND),
            "claude-sonnet-5-5": _model(1_000_000, 128_000, (2, 10, 0.1, 2.5), _FIVE, compat=_BOUND),
            "claude-fable-5-2": _model(1_000_000, 128_000, (8, 40, 0.2, 10), _FIVE, compat=_BOUND),
            "claude-opus-4-8": _model(1_000_000, 128_000, (5, 25, 0.5, 6.25), f"off {_FIVE}", compat=_ADAPTIVE),
            "claude-sonnet-4-6": _model(1_000_000, 128_000, (3, 15, 0.3, 3.75), f"off {_THREE} max", compat=_ADAPTIVE),
            "claude-haiku-4-5": _model(200_000, 64_000, (1, 5, 0.1, 1.25), f"off minimal {_THREE}"),
        },
    ),
    "openai": Builtin(
        "OPENAI_API_KEY",
        {"api": "openai-responses", "baseUrl": "https://api.openai.com/v1", "input": ["text", "image"]},
        {
            "gpt-6.2-sol": _model(272_000, 128_000, (2, 10, 0.1, 2.5), _FIVE, dearer_above=272_000),
            "gpt-6.3-astra": _model(272_000, 128_000, (8, 40, 0.4, 10), _FIVE, dearer_above=272_000),
            "gpt-6.1-terra": _model(272_000, 128_000, (1, 5, 0.05, 1.25), f"off {_FIVE}", dearer_above=272_000),
            "gpt-6-luna": _model(272_000, 128_000, (0.1, 0.5, 0.01, 0.125), f"off {_FIVE}", dearer_above=272_000),
            "gpt-5.5": _model(272_000, 128_000, (5, 30, 0.5, 0), f"off {_THREE} xhigh", dearer_above=272_000),
            "gpt-5.4-mini": _model(400_000, 128_000, (0.75, 4.5, 0.075, 0), f"off {_THREE} xhigh"),
            "gpt-4.1": _model(1_047_576, 32_768, (2, 8, 0.5, 0)),
        },
    ),
    "google": Builtin(
        "GEMINI_API_KEY",
        {
            "api": _CHAT,
            "baseUrl": "https://generativelanguage.googleapis.com/v1beta/openai",
            "input": ["text", "image"],
        },
        {
            "gemini-4-argon": _model(1_048_576, 32_768, (4, 20, 0.2, 0), _THREE),
            "gemini-3.8-flash": _model(1_048_576, 65_536, (1.5, 7.5, 0.15, 0), _THREE),
            "gemini-3.5-flash-lite": _model(1_048_576, 65_536, (0.3, 2.5, 0.03, 0), f"minimal {_THREE}"),
            "gemini-3.1-pro-preview": _model(1_048_576, 65_536, (2, 12, 0.2, 0), _THREE, dearer_above=200_000),
        },
    ),
    "openrouter": Builtin(
        "OPENROUTER_API_KEY",
        {"api": _CHAT, "baseUrl": "https://openrouter.ai/api/v1"},
        {
            "moonshotai/kimi-k2.7-code": _model(262_144, 65_536, (0.63, 3.5, 0.15, 0), _THREE),
            "anthropic/claude-opus-5.5": _model(1_000_000, 128_000, (4, 20, 0.2, 5), _THREE),
            "anthropic/claude-sonnet-5.5": _model(1_000_000, 128_000, (2, 10, 0.1, 2.5), _THREE),
        },
    ),
    "groq": Builtin(
        "GROQ_API_KEY",
        {"api": _CHAT, "baseUrl": "https://api.groq.com/openai/v1"},
        {
            "openai/gpt-oss-120b": _model(131_072, 65_536, (0.33, 0.71, 0.17, 0), _THREE, images=False),
            "openai/gpt-oss-20b": _model(131_072, 65_536, (0.17, 0.36, 0.09, 0), _THREE, images=False),
        },
    ),
    "deepseek": Builtin(
        "DEEPSEEK_API_KEY",
        {"api": _CHAT, "baseUrl": "https://api.deepseek.com"},
        {
            "deepseek-v4-pro": _model(1_000_000, 384_000, (1.32, 3.96, 0.044, 0), "off high max", images=False),
            "deepseek-flash": _model(1_000_000, 384_000, (0.3, 1.2, 0.006, 0), "off low high max"),
        },
    ),
    "ollama": Builtin(None, {"api": _CHAT, "baseUrl": "http://localhost:11434/v1"}, {}),
}
ALIASES = {"gemini": "google"}
