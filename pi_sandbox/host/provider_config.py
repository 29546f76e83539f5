"""Checks a provider that an extension describes, and writes it as models.json would."""

import msgspec

from pi_core.errors import UserError
from pi_core.providers.config import ModelEntry, ProviderConfig
from pi_core.text import one_line
from pi_sandbox.wire.requests import ProviderSpec

# The clouds' APIs work out an address of their own, which the user would not have seen.
APIS = ("openai-completions", "openai-responses", "anthropic-messages", "google-generative-ai", "mistral-conversations")


def provider_config(spec: ProviderSpec) -> ProviderConfig:
    """Raises UserError."""
    try:
        models = msgspec.convert(spec.models, list[ModelEntry])
    except msgspec.ValidationError as error:
        raise UserError(f"A model of {one_line(spec.name)} is not written as in models.json: {error}.") from None
    for model in models:
        model["id"] = one_line(model["id"])
        model["name"] = one_line(model.get("name", model["id"]))
        model["api"] = one_line(model.get("api", spec.api))
        if model["api"] not in APIS and not spec.streams:
            raise UserError(f'{model["id"]} has the api "{model["api"]}". Use one of: {", ".join(APIS)}.')
    config = ProviderConfig(baseUrl=spec.base_url, api=spec.api, headers=spec.headers, models=models)
    if spec.api_key:
        config |= {"apiKey": spec.api_key, "authHeader": spec.auth_header}
    return config
