// `pi.registerProvider`. The host takes only a new name, asks about its address, and lends it none of the user's keys.
"use strict";
const { notSupported, withoutEffect } = require("./failures.cjs");

/**
 * A key or a header, with the variables that it names filled in. Nothing, if one is not set.
 * @type {(value: string | undefined) => string | undefined}
 */
function expanded(value) {
  if (value === undefined) return;
  if (value.startsWith("!")) throw notSupported("A command as a provider's key or header", "use $VARIABLE");
  let isWhole = true;
  const text = value.replace(/\$(?:([$!])|\{(\w+)\}|(\w+))/g, (_, escaped, braced, bare) => {
    const found = escaped ?? process.env[braced ?? bare];
    isWhole &&= found !== undefined;
    return found;
  });
  // Before Pi had `$`, a variable's bare name meant its value.
  return isWhole ? (/^[A-Z][A-Z\d_]*$/.test(value) && process.env[value]) || text : undefined;
}

/** @type {(headers?: Record<string, string>) => Record<string, string | undefined> | undefined} */
const allExpanded = (headers) =>
  headers && Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, expanded(value)]));

/** @type {(registry: import("./state.cjs").Registry, name: string, config: import("@earendil-works/pi-coding-agent").ProviderConfig) => void} */
function register(registry, name, given) {
  if (typeof name !== "string")
    throw notSupported("pi.registerProvider with an object", "give a name and its settings");
  const config = { ...registry.providers.get(name)?.config, ...given };
  const { baseUrl, api, models, apiKey, authHeader, headers, oauth, streamSimple } = config;
  if (!models || !baseUrl)
    throw notSupported(
      `Changing the provider ${name}`,
      "register a new name with baseUrl and models, or use models.json",
    );
  if (streamSimple) throw notSupported("pi.registerProvider with streamSimple", "name one of the built-in APIs");
  if (oauth) withoutEffect(`The oauth of the provider ${name}`, "give it a key", "warning");
  const spec = {
    name,
    baseUrl,
    api: api ?? models[0]?.api,
    models: models.map((/** @type {any} */ model) => ({ ...model, headers: allExpanded(model.headers) })),
    apiKey: expanded(apiKey),
    authHeader,
    headers: allExpanded(headers),
  };
  registry.put(registry.providers, name, { config, spec });
}

module.exports = { register };
