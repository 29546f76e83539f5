"""The parts of Pi's models.json and auth.json that are used here. Other keys are ignored.

These are dicts rather than structs because provider, model and override are merged key by key.
"""

import re
from pathlib import Path
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from pi_core.files import parse_json, read_json, read_text
from pi_core.providers.compat import Compat

_Tokens = Annotated[int, Meta(gt=0)]


class Rates(TypedDict, total=False):
    input: float
    output: float
    cacheRead: float
    cacheWrite: float


class Tier(Rates):
    inputTokensAbove: int


class CostConfig(Rates, total=False):
    tiers: list[Tier]


class _Connection(TypedDict, total=False):
    api: str
    baseUrl: str
    headers: dict[str, str]
    compat: Compat


class ModelConfig(_Connection, total=False):
    name: str
    reasoning: bool
    input: list[str]
    contextWindow: _Tokens
    maxTokens: _Tokens
    cost: CostConfig
    thinkingLevelMap: dict[str, str | None]
    samplingParams: dict[str, Any]
    samplingParamsByThinkingLevel: dict[str, dict[str, Any]]


class _Typed(ModelConfig, total=False):
    type: str


class ModelEntry(_Typed):
    id: str


class ProviderConfig(_Connection, total=False):
    apiKey: str
    authHeader: bool
    models: list[ModelEntry]
    modelOverrides: dict[str, ModelConfig]


class ModelsFile(TypedDict, total=False):
    providers: dict[str, ProviderConfig]


class StoredCredential(TypedDict, total=False):
    type: str
    key: str
    env: dict[str, str]


def read_providers(path: Path) -> dict[str, ProviderConfig]:
    """As in Pi, the file may have `//` comments and trailing commas."""
    if not path.exists():
        return {}
    text = read_text(path)
    for extra in (r"//.*", r",(?=\s*[]}])"):
        text = re.sub(rf'("(?:\\.|[^"\\\n])*+")|{extra}', r"\1", text)
    return parse_json(text, ModelsFile, path).get("providers", {})


def read_credentials(path: Path) -> dict[str, StoredCredential]:
    return read_json(path, dict[str, StoredCredential]) if path.exists() else {}


def merged(*layers: Any) -> Any:
    """Later layers win. Objects, such as `compat` and `cost`, merge key by key."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = result.get(key)
            result[key] = merged(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return result
