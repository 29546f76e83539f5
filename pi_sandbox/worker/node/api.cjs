// `pi`, the argument of an extension's factory.
"use strict";
const { makeBus } = require("./bus.cjs");
const { makeContext, messaging } = require("./context.cjs");
const { withSystem } = require("./events.cjs");
const { notSupported, report, withoutEffect } = require("./failures.cjs");
const { settings } = require("./settings.cjs");
const { state } = require("./state.cjs");
const { ask, askSync, tell } = require("./wire.cjs");

// Events of Pi's that never happen here, and whose handlers decide nothing.
const ONLY_WATCHED = `cache_warming_decision mcp_servers_change session_compact_failed
  session_info_changed thinking_level_select ui_prompt_end ui_prompt_start`.split(/\s+/);
const BUILT_IN = ["read", "write", "edit", "bash", "grep", "find", "ls"];
const OWN_DRAWING = "an extension draws only its own tools and messages";

/** @type {(member: string, value: unknown) => void} */
function expectFunction(member, value) {
  if (typeof value !== "function") throw new TypeError(`${member} needs a function, and got ${typeof value}.`);
}

/** @type {(registry: import("./state.cjs").Registry) => import("@earendil-works/pi-coding-agent").ExtensionAPI} */
const makeApi = (registry) => ({
  on(/** @type {string} */ event, /** @type {Function} */ handler) {
    expectFunction(`pi.on("${event}")`, handler);
    if (Object.hasOwn(settings.events, event)) return registry.subscribe(registry.handlers, event, handler);
    if (event === "context_with_system") return registry.subscribe(registry.handlers, "context", withSystem(handler));
    // Pi takes any name, and its packages listen for other agents' events. With a manifest, it may be a misspelt guard.
    if (ONLY_WATCHED.includes(event)) withoutEffect(`pi.on("${event}")`, "that event is never sent");
    else if (state.load.asks) withoutEffect(`pi.on("${event}")`, "there is no such event", "warning");
    else throw notSupported(`pi.on("${event}")`, "there is no such event");
    return () => {};
  },
  registerTool(tool) {
    expectFunction(`The execute of the tool ${tool.name}`, tool.execute);
    registry.put(registry.tools, tool.name, /** @type {any} */ (tool));
  },
  registerCommand(name, options) {
    expectFunction(`The handler of /${name}`, options?.handler);
    registry.put(registry.commands, name, options);
  },
  registerShortcut: (key, options) => registry.put(registry.shortcuts, key, options),
  registerFlag: (name, options) => registry.put(registry.flags, name, options),
  registerMessageRenderer: (type, renderer) => registry.put(registry.renderers.message, type, renderer),
  registerEntryRenderer: (type, renderer) => registry.put(registry.renderers.entry, type, renderer),
  getFlag: (name) => askSync("GetFlag", { name }) ?? registry.flags.get(name)?.default,

  sendMessage: (message, options) => messaging(tell).sendMessage(message, options),
  sendUserMessage(content, options) {
    // The host never takes an extension's text for a command, but its own commands are its own to run.
    const [, name, args = ""] = (options?.expandPromptTemplates && /^\/(\S+)(?: ([^]*))?$/.exec(String(content))) || [];
    const command = name && registry.commands.get(name);
    if (!command) return messaging(tell).sendUserMessage(content, options);
    (async () => command.handler(args, makeContext(new AbortController())))().catch((error) =>
      report(`/${name}`, error),
    );
  },
  appendEntry: (customType, data) => tell("AppendEntry", { customType, data }),
  setSessionName: (name) => tell("SetSessionName", { name }),
  getSessionName: () => askSync("GetSession").name ?? undefined,
  setLabel: (entryId, label) => tell("SetLabel", { entryId, label: label || null }),

  exec: (program, args, options) => require("./programs.cjs").exec(program, args, options),
  getActiveTools: () => askSync("GetActivity").activeTools,
  getAllTools: () =>
    askSync("GetAllTools").map((/** @type {{name: string}} */ tool) => {
      const source = BUILT_IN.includes(tool.name) && !registry.tools.has(tool.name) ? "builtin" : "extension";
      const sourceInfo = { path: `<${source}:${tool.name}>`, source, scope: "temporary", origin: "top-level" };
      return { exposure: "direct", sourceInfo, ...tool };
    }),
  setActiveTools: (names) => tell("SetActiveTools", { names }),
  getCommands: () => askSync("GetCommands"),
  setModel: ({ provider, id }) => ask("SetModel", { provider, id }),
  getThinkingLevel: () => askSync("GetActivity").thinkingLevel,
  setThinkingLevel: (level) => tell("SetThinkingLevel", { level }),
  events: makeBus(registry),
  getSettings() {
    try {
      return JSON.parse(require("node:fs").readFileSync(`${process.env.PI_CODING_AGENT_DIR}/settings.json`, "utf8"));
    } catch {
      return {};
    }
  },

  registerProvider: (/** @type {any} */ name, /** @type {any} */ config = undefined) =>
    require("./providers.cjs").register(registry, name, config),
  unregisterProvider: (name) => registry.remove(registry.providers, name),
  registerVirtualModel: () => withoutEffect("pi.registerVirtualModel", "an extension cannot route requests"),
  unregisterVirtualModel() {},
  registerMcpServer: (name) => withoutEffect(`pi.registerMcpServer("${name}")`, "add it to mcp.json", "warning"),
  unregisterMcpServer() {},
  getMcpServers: () => [],
  registerPendingNamespace: () => withoutEffect("pi.registerPendingNamespace", "tools have no namespaces"),
  getPendingNamespaces: () => [],
  registerMarkdownTransformer: () => withoutEffect("pi.registerMarkdownTransformer", OWN_DRAWING),
  registerToolRenderer: () => withoutEffect("pi.registerToolRenderer", OWN_DRAWING),
  appendUsage: () => withoutEffect("pi.appendUsage", "the usage of the calls that it makes is recorded anyway"),
});

module.exports = { makeApi };
