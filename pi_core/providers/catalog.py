"""The providers that need only a key, and their models. scripts/generate_catalog.py writes the data."""

import os
from functools import cache
from typing import TypeVar

import msgspec

from pi_core.providers.config import ModelConfig

T = TypeVar("T")

ALIASES = {"gemini": "google"}
# Pi reaches these only through a subscription's sign-in.
SUBSCRIPTIONS = ("github-copilot", "openai-codex", "google-ai-ultra")
# People hold these credentials for other work too, so having one is no wish to send prompts there.
GENERAL_PURPOSE = ("huggingface", "amazon-bedrock", "google-vertex", "cloudflare-workers-ai", "cloudflare-ai-gateway")


class Builtin(msgspec.Struct, frozen=True):
    title: str
    # Where the key is looked for, in order.
    variables: tuple[str, ...]


@cache
def builtins() -> dict[str, Builtin]:
    return _read("index", dict[str, Builtin])


@cache
def models(provider: str) -> dict[str, msgspec.Raw]:
    """By id, the default first. Each stays undecoded until it is needed."""
    return _read(provider, dict[str, msgspec.Raw]) if provider in builtins() else {}


def model(provider: str, model_id: str) -> ModelConfig:
    """Empty for one that is not listed."""
    config: ModelConfig = msgspec.json.decode(models(provider).get(model_id, b"{}"))
    return config


def _read(name: str, shape: type[T]) -> T:
    with open(os.path.join(os.path.dirname(__file__), "data", f"{name}.json"), "rb") as file:
        return msgspec.json.decode(file.read(), type=shape)
