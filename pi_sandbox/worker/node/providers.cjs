// `pi.registerProvider`. The host takes only a new name, asks about its address, and lends it none of the user's keys.
"use strict";
const { library } = require("./cache.cjs");
const { notSupported, withoutEffect } = require("./failures.cjs");
const { state } = require("./state.cjs");
const { tell } = require("./wire.cjs");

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
  if (!models || !(baseUrl || streamSimple))
    throw notSupported(
      `Changing the provider ${name}`,
      "register a new name with baseUrl and models, or use models.json",
    );
  if (oauth) withoutEffect(`The oauth of the provider ${name}`, "give it a key", "warning");
  const spec = {
    name,
    baseUrl,
    api: api ?? models[0]?.api,
    models: models.map((/** @type {any} */ model) => ({ ...model, headers: allExpanded(model.headers) })),
    apiKey: expanded(apiKey),
    authHeader,
    streams: Boolean(streamSimple),
    headers: allExpanded(headers),
  };
  registry.put(registry.providers, name, { config, spec });
}

/**
 * Answer as one of the extension's models, with its own `streamSimple`.
 * @type {(call: any, signal: AbortSignal) => Promise<unknown>}
 */
async function streamModel({ provider, model, messages, thinkingLevel, stream, ...call }, signal) {
  const { config, spec } = state.registry.providers.get(provider) ?? {};
  if (!config) throw new Error(`${provider} is no longer registered`);
  const { systemPrompt, tools, maxTokens, sessionId } = call;
  const given = config.models.find((/** @type {any} */ { id }) => id === model.id);
  const events = config.streamSimple(
    { ...model, api: config.api, baseUrl: config.baseUrl, ...given, provider },
    library("ai-light").normalizeContext({
      systemPrompt,
      tools,
      messages: library("agent-light").convertToLlm(messages),
    }),
    {
      apiKey: spec.apiKey,
      headers: spec.headers,
      reasoning: thinkingLevel === "off" ? undefined : thinkingLevel,
      maxTokens: maxTokens ?? undefined,
      sessionId,
      signal,
    },
  );
  for await (const { partial, message, error, ...update } of events) {
    if (update.type === "done" || update.type === "error") return message ?? error;
    const { id, name: toolName } = update.type === "toolcall_start" ? partial.content[update.contentIndex] : {};
    if (update.type !== "start") tell("ModelUpdate", { stream, update: { ...update, id, toolName } });
  }
  return events.result();
}

module.exports = { register, streamModel };
