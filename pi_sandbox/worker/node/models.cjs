// `ctx.modelRegistry`, and pi-ai's `complete` and `stream`. The host makes the request, so the extension holds no key.
"use strict";
const { library } = require("./cache.cjs");
const { unsupported, withoutEffect } = require("./failures.cjs");
const { state } = require("./state.cjs");
const { ask, askSync } = require("./wire.cjs");

/** @typedef {import("@earendil-works/pi-ai").Model<any>} Model */
/** @typedef {import("@earendil-works/pi-ai").AssistantMessage} Reply */
/** @typedef {import("@earendil-works/pi-ai").Context} Context */
/** @typedef {import("@earendil-works/pi-coding-agent").ModelRegistry} Registry */

// Extensions fetch a key only to hand it back to `complete`, and give up without one.
const NO_KEY = "pi-sandbox-keeps-the-key";

/** @type {() => Model[]} */
const available = () => askSync("ListModels");
/** @type {(provider: string, id: string) => Model | undefined} */
const find = (provider, id) => available().find((model) => model.provider === provider && model.id === id);
/** @type {(provider: string) => boolean} */
const isSetUp = (provider) => available().some((model) => model.provider === provider);

/** @type {(model: Model, stopReason: "aborted" | "error", errorMessage?: string) => Reply} */
function noReply({ api, provider, id }, stopReason, errorMessage) {
  const nothing = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  const usage = { ...nothing, totalTokens: 0, cost: { ...nothing, total: 0 } };
  return {
    role: "assistant",
    content: [],
    api,
    provider,
    model: id,
    usage,
    stopReason,
    errorMessage,
    timestamp: Date.now(),
  };
}

/** @type {(model: Model, context: Context, options?: any) => Promise<Reply>} */
async function complete(model, context, { signal, maxTokens, reasoning, reasoningEffort } = {}) {
  const ai = context.messages.some(({ role }) => role === "system") && library("ai-light");
  const tools = ai ? [...(context.tools ?? []), ...ai.getCurrentTools(context.messages)] : context.tools;
  const request = {
    model: `${model.provider}/${model.id}`,
    messages: context.messages.filter(({ role }) => role !== "system"),
    systemPrompt: [context.systemPrompt, ai && ai.getCurrentSystemPrompt(context.messages)]
      .filter(Boolean)
      .join("\n\n"),
    tools: tools?.map((/** @type {any} */ { name, description, parameters }) => ({ name, description, parameters })),
    maxTokens,
    thinkingLevel: reasoning ?? reasoningEffort,
  };
  try {
    return await ask("CallModel", request, signal);
  } catch (error) {
    if (!signal?.aborted) throw error;
    return noReply(model, "aborted");
  }
}

/**
 * The events of a reply, sent together once it is whole.
 * @type {(model: Model, context: Context, options?: any) => import("@earendil-works/pi-ai").AssistantMessageEventStream}
 */
function stream(model, context, options) {
  const events = library("ai-light").createAssistantMessageEventStream();
  /** @param {Reply} partial */
  function tell(partial) {
    const reason = partial.stopReason;
    if (reason === "error" || reason === "aborted") return events.push({ type: "error", reason, error: partial });
    events.push({ type: "start", partial });
    partial.content.forEach((block, contentIndex) => {
      const kind = block.type.toLowerCase();
      const text =
        block.type === "toolCall"
          ? JSON.stringify(block.arguments)
          : block.type === "text"
            ? block.text
            : block.thinking;
      const whole = block.type === "toolCall" ? { toolCall: block } : { content: text };
      events.push({ type: `${kind}_start`, contentIndex, partial });
      events.push({ type: `${kind}_delta`, contentIndex, partial, delta: text });
      events.push({ type: `${kind}_end`, contentIndex, partial, ...whole });
    });
    events.push({ type: "done", reason, message: partial });
  }
  complete(model, context, options).then(tell, (error) => tell(noReply(model, "error", error.message)));
  return events;
}

/** @type {(type: string, provider?: string) => any[]} */
const ofType = (type, provider) =>
  type === "chat" ? available().filter((model) => !provider || model.provider === provider) : [];
/** @type {(type: string, provider: string, id: string) => any} */
const findOfType = (type, provider, id) => ofType(type, provider).find((model) => model.id === id);

/** @type {Pick<Registry, keyof Registry> & {completeSimple: unknown}} */
const modelRegistry = {
  getAll: available,
  getAvailable: available,
  find,
  findOfType,
  getModelOfType: findOfType,
  getModelsOfType: ofType,
  getAvailableOfType: async (type, provider) => ofType(type, provider),
  refresh: async () => ({ aborted: false, errors: new Map() }),
  getError: () => undefined,
  getProvider: () => undefined,
  getProviderDisplayName: (provider) => provider,

  hasConfiguredAuth: (model) => isSetUp(model.provider),
  isUsingOAuth: () => false,
  getProviderAuthStatus: (provider) => ({ configured: isSetUp(provider) }),
  getApiKeyAndHeaders: async ({ provider }) =>
    isSetUp(provider) ? { ok: true, apiKey: NO_KEY, headers: {} } : { ok: false, error: `${provider} is not set up` },
  getApiKeyForProvider: async (provider) => (isSetUp(provider) ? NO_KEY : undefined),
  getProviderAuth: async (provider) => (isSetUp(provider) ? { auth: { apiKey: NO_KEY } } : undefined),

  complete,
  completeSimple: complete,
  stream,
  streamSimple: stream,
  ...unsupported("ctx.modelRegistry", ["classify", "generateImages"], "there are only chat models"),

  registerProvider: (/** @type {any} */ name, /** @type {any} */ config = undefined) =>
    require("./providers.cjs").register(state.registry, name, config),
  unregisterProvider: (name) => state.registry.remove(state.registry.providers, name),
  registerVirtualModel: () => withoutEffect("registerVirtualModel", "an extension cannot route requests"),
  unregisterVirtualModel() {},
  getRegisteredProviderConfig: (name) => state.registry.providers.get(name)?.config,
  getRegisteredNativeProvider: () => undefined,
  getRegisteredProviderIds: () => [...state.registry.providers.keys()],
};
// Its name before Pi had `getApiKeyAndHeaders`.
Object.assign(modelRegistry, {
  getApiKey: (/** @type {Model} */ model) => modelRegistry.getApiKeyForProvider(model.provider),
});

/**
 * With a key of the extension's own, Pi's code makes the request, through `fetch`.
 * @type {(name: string, throughHost: Function) => (model: Model, context: Context, options?: any) => unknown}
 */
const eitherWay = (name, throughHost) => (model, context, options) =>
  (options?.apiKey && options.apiKey !== NO_KEY ? library("ai")[name] : throughHost)(model, context, options);

/** What replaces pi-ai's own. */
const aiMembers = {
  complete: eitherWay("complete", complete),
  completeSimple: eitherWay("completeSimple", complete),
  stream: eitherWay("stream", stream),
  streamSimple: eitherWay("streamSimple", stream),
  getEnvApiKey: (/** @type {string} */ provider) => (isSetUp(provider) ? NO_KEY : undefined),
};

module.exports = { NO_KEY, modelRegistry, aiMembers };
