// What the host has said about the run, and what the extension has registered.
"use strict";
const { tell } = require("./wire.cjs");

/** @typedef {import("@earendil-works/pi-coding-agent").ToolDefinition<any, any, any>} Tool */

/** @type {(tool: Tool) => object} A tool as the host knows it. */
const toolSpec = (tool) => ({
  name: tool.name,
  description: tool.description ?? "",
  parameters: tool.parameters,
  label: tool.label,
  promptSnippet: tool.promptSnippet,
  promptGuidelines: tool.promptGuidelines,
  sequential: tool.executionMode === "sequential",
  defaultActive: tool.defaultActive ?? !["hidden", "codemode"].includes(tool.exposure ?? ""),
});

/** What one run of the extension's factory has registered. */
class Registry {
  /** The host hears of nothing until the factory has returned, so a half-loaded extension leaves nothing behind. */
  live = false;
  /** @type {Map<string, (Function | null)[]>} A handler's number is its position, so a removed one leaves a gap. */
  handlers = new Map();
  /** @type {Map<string, Tool>} */
  tools = new Map();
  /** @type {Map<string, {description?: string, handler: Function, getArgumentCompletions?: Function}>} */
  commands = new Map();
  /** @type {Map<string, {description?: string, handler: Function}>} */
  shortcuts = new Map();
  /** @type {Map<string, {description?: string, type: string, default?: boolean | string}>} */
  flags = new Map();
  /** @type {{message: Map<string, Function>, entry: Map<string, Function>}} */
  renderers = { message: new Map(), entry: new Map() };
  /** @type {Map<string, (Function | null)[]>} */
  listeners = new Map();
  /** @type {Map<string, any>} What it does for the prompt editor: "keys" and "suggestions". */
  editing = new Map();

  /** @type {Map<string, {config: any, spec: any}>} Each as the extension gave it, and as the host knows it. */
  providers = new Map();

  /** @type {<K>(table: Map<K, unknown>, name: K) => void} */
  remove(table, name) {
    if (table.delete(name)) this.changed();
  }

  /** @type {<V>(table: Map<string, V>, name: string, value: V) => void} */
  put(table, name, value) {
    table.set(name, value);
    this.changed();
  }

  /** @type {(table: Map<string, (Function | null)[]>, name: string, listener: Function) => () => void} */
  subscribe(table, name, listener) {
    const list = table.get(name) ?? [];
    const number = list.push(listener) - 1;
    this.put(table, name, list);
    return () => {
      list[number] = null;
      this.changed();
    };
  }

  changed() {
    if (!this.live) return;
    const tools = [...this.tools.values()];
    const numbers = (/** @type {unknown[]} */ list) => [...list.keys()].filter((number) => list[number]);
    tell("Register", {
      handlers: Object.fromEntries([...this.handlers].map(([event, list]) => [event, numbers(list)])),
      tools: tools.map(toolSpec),
      commands: [...this.commands].map(([name, { description, getArgumentCompletions }]) => ({
        name,
        description,
        completes: Boolean(getArgumentCompletions),
      })),
      shortcuts: [...this.shortcuts].map(([key, { description }]) => ({ key, description })),
      flags: [...this.flags].map(([name, flag]) => ({ ...flag, name })),
      renderers: [
        ...Object.entries(this.renderers).flatMap(([kind, table]) => [...table.keys()].map((name) => [kind, name])),
        ...tools.filter((tool) => tool.renderCall).map((tool) => ["tool_call", tool.name]),
        ...tools.filter((tool) => tool.renderResult).map((tool) => ["tool_result", tool.name]),
      ],
      editing: [...this.editing.keys()],
      providers: [...this.providers.values()].map(({ spec }) => spec),
      topics: [...this.listeners].filter(([, list]) => list.some(Boolean)).map(([topic]) => topic),
    });
  }
}

/**
 * @typedef {object} Load As in wire/calls.py.
 * @property {string} name
 * @property {string} cwd
 * @property {string} dataDir
 * @property {any} mode
 * @property {boolean} hasUi
 * @property {boolean} asks It has no manifest.
 * @property {boolean} confined
 * @property {string} home The private one.
 * @property {string} userHome
 * @property {string} agentDir The user's.
 * @property {string[]} writable
 * @property {object | null} settings
 */

/** @type {Map<number, (signal: string) => void>} How to signal each running program, by its process id. */
const children = new Map();

const state = {
  /** @type {Load} */
  load: /** @type {any} */ (undefined),
  /** @type {{model: any, columns: number, rows: number}} */
  facts: { model: null, columns: 80, rows: 24 },
  registry: new Registry(),
  /** @type {{theme: any, keybindings: any} | undefined} Made on first use. */
  look: undefined,
  /** @type {Map<string, {draw(): void, keys(data: string): void, close(): void}>} Open screens and live widgets. */
  views: new Map(),
  /** Tells the host what threads have been refused, which it must know before it takes a guard's answer. */
  hearThreads() {},
};

module.exports = { Registry, children, state, toolSpec };
