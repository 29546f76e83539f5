// Pi's `DefaultResourceLoader` for a subagent: its system prompt, and the extensions given as inline factories.
//
// No extension is loaded from a file. The agent's own extensions guard the subagent from the host, and the loader
// lists their tools as those of one extension.
"use strict";
const { EventEmitter } = require("node:events");
const { makeApi } = require("./api.cjs");
const { notSupported, unsupported } = require("./failures.cjs");
const { Registry, state } = require("./state.cjs");
const { askSync } = require("./wire.cjs");

const BUILT_IN = ["read", "bash", "edit", "write", "grep", "find", "ls"];
const PARENT = "<parent>";

/** @typedef {{path: string, resolvedPath: string, tools: Map<string, any>, handlers: Map<string, any[]>}} Loaded */

/** @type {() => {name: string}[]} Without this extension's own, so that a subagent starts none unasked. */
function parentTools() {
  const offered = (/** @type {string} */ name) => BUILT_IN.includes(name) || !state.registry.tools.has(name);
  return askSync("GetAllTools").filter((/** @type {any} */ { name }) => offered(name));
}

/** @type {(path: string, tools?: {name: string}[]) => Loaded} */
const loaded = (path, tools = []) => ({
  path,
  resolvedPath: path,
  tools: new Map(tools.map((definition) => [definition.name, { definition }])),
  handlers: new Map(),
});

/**
 * The `pi` of an inline extension. What would act on the agent's session acts on the subagent's.
 * @type {(extension: Loaded, runtime: {session?: any}, bus: EventEmitter) => any}
 */
function inlineApi({ tools, handlers }, runtime, bus) {
  const registry = Object.assign(new Registry(), { handlers });
  return {
    ...makeApi(registry),
    on: (/** @type {string} */ event, /** @type {Function} */ handler) => registry.subscribe(handlers, event, handler),
    registerTool: (/** @type {any} */ definition) => void tools.set(definition.name, { definition }),
    events: {
      emit: (/** @type {string} */ topic, /** @type {unknown} */ data) => void bus.emit(topic, data),
      on(/** @type {string} */ topic, /** @type {any} */ listener) {
        bus.on(topic, listener);
        return () => bus.off(topic, listener);
      },
    },
    getAllTools: () => runtime.session.getAllTools(),
    getActiveTools: () => runtime.session.getActiveToolNames(),
    setActiveTools: (/** @type {string[]} */ names) => runtime.session.setActiveToolsByName(names),
    getThinkingLevel: () => runtime.session.thinkingLevel,
    setThinkingLevel: (/** @type {string} */ level) => runtime.session.setThinkingLevel(level),
    setModel: (/** @type {unknown} */ model) => runtime.session.setModel(model).then(() => true),
    getSessionName: () => runtime.session.sessionName,
    setSessionName: (/** @type {string} */ name) => runtime.session.setSessionName(name),
    appendEntry: (/** @type {any[]} */ ...entry) => void runtime.session.sessionManager.appendCustomEntry(...entry),
    setLabel: (/** @type {any[]} */ ...label) => void runtime.session.sessionManager.appendLabelChange(...label),
    sendMessage: (/** @type {any} */ message, /** @type {any} */ options) =>
      runtime.session.queue(message.content, options?.deliverAs === "followUp" ? "followUp" : "steer"),
    sendUserMessage: (/** @type {unknown} */ content, /** @type {any} */ options) =>
      runtime.session.queue(content, options?.deliverAs ?? "followUp"),
  };
}

class DefaultResourceLoader {
  // Pi's has this field, and a package looks for it.
  loaded = false;
  #options;
  /** @type {{extensions: Loaded[], errors: object[], runtime: {session?: any}}} */
  #result = { extensions: [], errors: [], runtime: {} };

  /** @param {any} options */
  constructor(options = {}) {
    if (options.additionalExtensionPaths?.length)
      throw notSupported("Loading an extension's file into a subagent", "install it, and it guards every subagent");
    this.#options = options;
  }

  async reload() {
    const { extensionFactories = [], noExtensions, extensionsOverride } = this.#options;
    const [runtime, bus] = [{}, new EventEmitter()];
    const others = () => parentTools().filter(({ name }) => !BUILT_IN.includes(name));
    const extensions = noExtensions ? [] : [loaded(PARENT, others())];
    for (const [number, inline] of extensionFactories.entries()) {
      const named = typeof inline !== "function";
      const extension = loaded(`<inline:${named ? inline.name : number + 1}>`);
      await (named ? inline.factory : inline)(inlineApi(extension, runtime, bus));
      extensions.push(extension);
    }
    const result = { extensions, errors: [], runtime };
    this.#result = extensionsOverride?.(result) ?? result;
    this.loaded = true;
  }

  getExtensions() {
    return this.#result;
  }

  getSystemPrompt() {
    const { systemPrompt, systemPromptOverride } = this.#options;
    return systemPromptOverride ? systemPromptOverride(systemPrompt) : systemPrompt;
  }

  getAppendSystemPrompt() {
    const { appendSystemPrompt = [], appendSystemPromptOverride } = this.#options;
    return appendSystemPromptOverride ? appendSystemPromptOverride(appendSystemPrompt) : appendSystemPrompt;
  }
}

Object.assign(
  DefaultResourceLoader.prototype,
  unsupported(
    "DefaultResourceLoader",
    ["getSkills", "getPrompts", "getThemes", "getAgentsFiles"],
    "read event.systemPromptOptions in before_agent_start",
  ),
);

module.exports = { BUILT_IN, PARENT, DefaultResourceLoader, parentTools };
