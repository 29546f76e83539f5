"""Writes pi_core/providers/data from the model data that Pi's npm package ships.

npm install --ignore-scripts --prefix /tmp/pi @earendil-works/pi-coding-agent
python scripts/generate_catalog.py /tmp/pi/node_modules
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent.parent / "pi_core" / "providers" / "data"
EXPORT = """
const load = (path) => import(new URL(`@earendil-works/${path}`, process.argv[1]));
const { builtinProviders, getBuiltinModels } = await load("pi-ai/dist/providers/all.js");
const { findEnvKeys } = await load("pi-ai/dist/env-api-keys.js");
const { defaultModelPerProvider } = await load("pi-coding-agent/dist/core/model-resolver.js");
const everyVariableSet = new Proxy({}, { get: () => "set" });
console.log(JSON.stringify(builtinProviders().map(({ id, name }) => ({
  id, name,
  variables: findEnvKeys(id, everyVariableSet) ?? [],
  default: defaultModelPerProvider[id],
  models: getBuiltinModels(id),
}))));
"""
# With no other choice, the first provider that has a key is used. The rest follow in Pi's order.
FIRST = ["anthropic", "openai", "google", "openrouter", "groq", "deepseek"]
# Subscriptions, and providers with no chat model in a protocol of ours.
LEFT_OUT = {"github-copilot", "openai-codex", "google-ai-ultra", "radius", "typesafe"}
VARIABLES = {"anthropic": ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"], "amazon-bedrock": ["AWS_BEARER_TOKEN_BEDROCK"]}
UNUSED_FIELDS = {"id", "provider", "type", "inputLimits"}


def entry(model: dict[str, Any]) -> dict[str, Any]:
    fields = {key: value for key, value in model.items() if key not in UNUSED_FIELDS}
    # The data has zeros both for a free model and for one with no published price, such as a router.
    if not any(model["cost"].values()) and "free" not in f"{model['id']} {model['name']}".lower():
        del fields["cost"]
    return fields


def write(path: Path, rows: dict[str, Any]) -> None:
    """A row on each line, so that an update reads well as a diff."""
    lines = (f"{json.dumps(key)}:{json.dumps(row, separators=(',', ':'))}" for key, row in rows.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(node_modules: Path) -> None:
    command = ["node", "--input-type=module", "--eval", EXPORT, f"{node_modules.resolve().as_uri()}/"]
    providers = {provider["id"]: provider for provider in json.loads(subprocess.check_output(command))}
    for stale in DATA.glob("*.json"):
        stale.unlink()
    index = {}
    for name in dict.fromkeys([*FIRST, *providers]):
        if name not in LEFT_OUT:
            provider = providers[name]
            models = {model["id"]: entry(model) for model in provider["models"]}
            write(DATA / f"{name}.json", {provider["default"]: models[provider["default"]]} | models)
            index[name] = {"title": provider["name"], "variables": VARIABLES.get(name, provider["variables"])}
    write(DATA / "index.json", index)


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
