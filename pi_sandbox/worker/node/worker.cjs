// A confined Node worker's life: load the extension, then answer the host's calls until the pipe closes.
//
// This adapter only translates between Pi's API and the wire. The host trusts none of it and makes every check.
"use strict";
const { makeApi } = require("./api.cjs");
const { beginEra, inCurrentEra, setLastingTimeout } = require("./background.cjs");
const { adaptNode } = require("./builtins.cjs");
const bus = require("./bus.cjs");
const { saveBytecode } = require("./cache.cjs");
const { makeContext } = require("./context.cjs");
const events = require("./events.cjs");
const { explain, report } = require("./failures.cjs");
const { importFactory, prepare } = require("./loader.cjs");
const { Registry, state } = require("./state.cjs");
const wire = require("./wire.cjs");

// Between `ctx.signal` and giving the call up, so that a handler that watches the signal can end by itself.
const SIGNAL_LEAD_MS = 100;

/** @type {Map<number, {controller: AbortController, ended: Promise<unknown>, giveUp(): void}>} */
const serving = new Map();
/** @type {Function[]} One for each entry of a package. */
const factories = [];
let endEra = () => {};

async function setUp() {
  const registry = new Registry();
  endEra = beginEra();
  for (const factory of factories) await inCurrentEra(() => factory(makeApi(registry)));
  state.registry = registry;
  registry.live = true;
  registry.changed();
}

/** @type {<V>(table: Map<string, V>, name: string) => V} */
function registered(table, name) {
  const found = table.get(name);
  if (!found) throw new Error(`${name} is no longer registered`);
  return found;
}

/** @type {Record<string, (call: any, ctx: import("./context.cjs").Context) => unknown>} The calls of wire/calls.py. */
const CALLS = {
  Prepare: (call) => prepare(call.entries),
  async Load(call) {
    state.load = call;
    adaptNode();
    for (const entry of call.entries) factories.push(await importFactory(entry));
    await setUp();
    saveBytecode();
  },
  Renew() {
    state.registry.live = false;
    for (const view of state.views.values()) view.close();
    // A command that is still running, such as the one that asked for the new session, keeps its timers until it ends.
    Promise.all([...serving.values()].map((call) => call.ended)).then(endEra);
    return setUp();
  },
  Facts(call) {
    state.facts = call;
    for (const view of state.views.values()) view.draw();
  },
  Keys: (call) => state.views.get(`screen ${call.screen}`)?.keys(call.data),
  Handle: events.handle,
  Deliver: events.deliver,
  RunTool: (call, ctx) => require("./tools.cjs").runTool(registered(state.registry.tools, call.name), call, ctx),
  RunCommand: async (call, ctx) => void (await registered(state.registry.commands, call.name).handler(call.args, ctx)),
  RunShortcut: async (call, ctx) => void (await registered(state.registry.shortcuts, call.key).handler(ctx)),
  async Complete({ name, prefix }, ctx) {
    if (!name) return require("./editor.cjs").suggest(prefix, ctx.signal);
    return (await registered(state.registry.commands, name).getArgumentCompletions?.(prefix)) ?? [];
  },
  StreamModel: (call, ctx) => require("./providers.cjs").streamModel(call, ctx.signal),
  Edit: (call) => require("./editor.cjs").edit(call),
  Render: (call) => require("./renderers.cjs").render(call),
  BusMessage: bus.receive,
};

/** @type {(id: number, name: string, body: any) => void} */
function serve(id, name, body) {
  const controller = new AbortController();
  const work = inCurrentEra(async () => CALLS[name](body, makeContext(controller)));
  if (!id) return void work.catch((error) => report(name, error));
  let giveUp = () => {};
  const ended = new Promise((resolve, reject) => {
    work.then(resolve, reject);
    giveUp = () => reject(new Error("was cancelled"));
  })
    .finally(() => state.hearThreads())
    .then((value) => wire.reply(id, value))
    .catch((error) => wire.fail(id, explain(error)))
    .finally(() => serving.delete(id));
  serving.set(id, { controller, ended, giveUp });
}

/**
 * A promise cannot be cancelled, so one that ignores the signal is left to run on, unheard.
 * @param {number} id
 */
function cancel(id) {
  const call = serving.get(id);
  if (call) setLastingTimeout(call.giveUp, SIGNAL_LEAD_MS);
  call?.controller.abort();
}

process.on("uncaughtException", (error) => report("background task", error));
process.on("unhandledRejection", (error) => report("background task", error));
wire.listen({ serve, cancel });
