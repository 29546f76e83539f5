// The modules that Pi gives to extensions. Each library is loaded only when a member is first used.
"use strict";
const { library } = require("./cache.cjs");

/**
 * A module that takes each member from the first of its layers to have it.
 * @param {(() => any)[]} layers
 */
function layered(...layers) {
  /** @type {(name: string | symbol) => any} */
  const holder = (name) => {
    // Loaders probe every module for these, which must not load the heavy layers.
    if (typeof name === "symbol" || name === "default" || name === "then") return undefined;
    return layers.find((layer) => name in layer())?.();
  };
  return new Proxy(
    {},
    {
      get: (_, name) => (name === "__esModule" ? true : holder(name)?.[name]),
      has: (_, name) => Boolean(holder(name)),
      ownKeys: () => [...new Set(layers.flatMap((layer) => Object.keys(layer())))],
      getOwnPropertyDescriptor: (_, name) =>
        holder(name) && { get: () => holder(name)[name], enumerable: true, configurable: true },
    },
  );
}

/** @type {(name: string) => () => any} */
const bundle = (name) => () => library(name);

// Pi's `StringEnum` for extensions is a typebox schema, which `Type.Optional` and the like need.
const typeboxMembers = {
  get Type() {
    return library("typebox").Type;
  },
  StringEnum: (/** @type {string[]} */ values, options = {}) =>
    library("typebox").Type.Unsafe({ type: "string", enum: values, ...options }),
};

const subagentMembers = {
  createAgentSession: (/** @type {object} */ options) => require("./subagents.cjs").createAgentSession(options),
  get DefaultResourceLoader() {
    return require("./subagent_loader.cjs").DefaultResourceLoader;
  },
  ModelRuntime: { create: async () => require("./subagents.cjs").modelRuntime },
};

function virtualModules() {
  const ai = layered(
    () => typeboxMembers,
    () => require("./models.cjs").aiMembers,
    bundle("ai-light"),
    bundle("ai"),
  );
  const pi = {
    "pi-coding-agent": layered(
      () => require("./tools.cjs").builtinFactories,
      () => subagentMembers,
      bundle("agent-light"),
      bundle("agent"),
    ),
    "pi-agent-core": layered(bundle("agent-core")),
    "pi-tui": layered(bundle("tui")),
    ...Object.fromEntries(["", "/compat", "/models", "/oauth", "/providers/all"].map((part) => [`pi-ai${part}`, ai])),
  };
  /** @type {Record<string, unknown>} */
  const modules = Object.create(null);
  for (const [name, module] of Object.entries(pi))
    modules[`@earendil-works/${name}`] = modules[`@mariozechner/${name}`] = module;
  for (const name of ["typebox", "typebox/value", "typebox/compile"]) {
    const get = bundle(name.replace("/", "-"));
    Object.defineProperties(modules, { [name]: { get }, [`@sinclair/${name}`]: { get } });
  }
  return modules;
}

module.exports = { provided: virtualModules() };
