// Gives handlers their events in Pi's shape, and turns what they return or change in place into results.
"use strict";
const conversation = require("./conversation.cjs");
const { notSupported, refuseOptions, report, withoutEffect } = require("./failures.cjs");
const { settings } = require("./settings.cjs");
const { state } = require("./state.cjs");
const { askSync } = require("./wire.cjs");

/** @typedef {import("./context.cjs").Context} Context */

// Fields of Pi's results that change nothing here.
const WITHOUT_EFFECT = ["skipConversationRestore", "structuredContent", "usage"];
/** @type {any[]} The content of the reply that is streaming in. */
const streaming = [];

/** @type {(call: {handler: number, event: any, history?: any[]}, ctx: Context) => Promise<unknown>} */
async function handle({ handler: number, event, history }, ctx) {
  // Before anything can fail, since the next patch builds on this one.
  const round = history && conversation.advance(history);
  const handler = state.registry.handlers.get(event.type)?.[number];
  if (!handler) return null;
  if (round) {
    event.messages = round.messages;
    const result = resultOf(event, await handler(event, ctx), ["messages"]);
    const messages = typeof result === "object" && (result?.messages ?? event.messages);
    return Array.isArray(messages) ? { ...result, messages: round.patchTo(messages) } : result;
  }
  const { result: fields, inPlace } = settings.events[event.type];
  const before = inPlace.map((name) => JSON.stringify(event[name]));
  const returned = await (ADAPTERS[event.type] ?? plainly)(handler, event, ctx);
  if (!fields) return null;
  let result = resultOf(event, returned, fields);
  inPlace.forEach((name, position) => {
    const changed = typeof result === "object" && JSON.stringify(event[name]) !== before[position];
    if (changed) result = { [name]: event[name], ...result };
  });
  return result;
}

/**
 * A wrong shape or an unknown field is passed on for the host to refuse. Pi's idioms are not wrong:
 * `condition && {...}`, `{...event, content}`, and fields that are null.
 * @type {(event: object, returned: any, fields: string[]) => any}
 */
function resultOf(event, returned, fields) {
  if (!returned) return null;
  if (typeof returned !== "object" || Array.isArray(returned)) return returned;
  const matters = (/** @type {string} */ name) =>
    fields.includes(name) || !(name in event || WITHOUT_EFFECT.includes(name));
  return Object.fromEntries(Object.entries(returned).filter(([name, value]) => value != null && matters(name)));
}

/** @typedef {(handler: Function, event: any, ctx: Context) => unknown} Adapter */
/** @type {Adapter} */
const plainly = (handler, event, ctx) => handler(event, ctx);
/** @type {Adapter} */
const withSignal = (handler, event, ctx) => handler(Object.assign(event, { signal: ctx.signal }), ctx);

/** @type {Record<string, Adapter>} The events whose payload or result differs from Pi's. */
const ADAPTERS = {
  session_before_compact: withSignal,
  async session_before_tree(handler, event, ctx) {
    const returned = await withSignal(handler, event, ctx);
    refuseOptions("a session_before_tree result", returned, ["replaceInstructions", "label"]);
    return returned;
  },
  async before_provider_headers(handler, event, ctx) {
    await handler(event, ctx);
  },
  before_provider_request: async (handler, event, ctx) => ({ payload: await handler(event, ctx) }),
  async before_agent_start(handler, event, ctx) {
    const options = (event.systemPromptOptions ??= {});
    const fixed = () => JSON.stringify({ ...options, sections: null });
    const before = fixed();
    const returned = await handler(event, ctx);
    if (fixed() !== before)
      throw notSupported("Changing event.systemPromptOptions", "add to its `sections`, or return `systemPrompt`");
    if (returned && typeof returned !== "object") return returned;
    const sections = Object.entries(options.sections ?? {}).map(([name, text]) =>
      text ? `\n\n<${name}>\n${text}\n</${name}>` : "",
    );
    return {
      ...returned,
      systemPrompt: returned?.systemPrompt ?? (sections.length ? event.systemPrompt + sections.join("") : null),
      message: returned?.message && customMessage(returned.message),
    };
  },
  async user_bash(handler, event, ctx) {
    const returned = await handler(event, ctx);
    if (!returned?.operations) return returned;
    /** @type {Buffer[]} */
    const output = [];
    const onData = (/** @type {Buffer} */ data) => output.push(Buffer.from(data));
    const { exitCode } = await returned.operations.exec(event.command, event.cwd, { onData, signal: ctx.signal });
    return { result: { output: Buffer.concat(output).toString(), exitCode } };
  },
};

/**
 * Makes a `context` handler of one for `context_with_system`, which may read the prompt and tools but not change them.
 * @type {(handler: Function) => (event: any, ctx: Context) => Promise<unknown>}
 */
const withSystem = (handler) => async (event, ctx) => {
  const { activeTools } = askSync("GetActivity");
  const toolsAdded = askSync("GetAllTools").filter((/** @type {any} */ tool) => activeTools.includes(tool.name));
  const system = { role: "system", content: ctx.getSystemPrompt(), toolsAdded, timestamp: 0 };
  const before = JSON.stringify([system]);
  const whole = { type: "context_with_system", messages: [system, ...event.messages] };
  /** @type {{role: string}[]} */
  const messages = (await handler(whole, ctx))?.messages ?? whole.messages;
  if (JSON.stringify(messages.filter(({ role }) => role === "system")) !== before)
    throw notSupported("Changing a system message", "return `systemPrompt` from before_agent_start");
  return { messages: messages.filter(({ role }) => role !== "system") };
};

/** @type {(message: {customType: string, content: unknown, display?: boolean, details?: unknown}) => object} */
const customMessage = ({ customType, content, display, details }) => ({
  customType,
  content,
  display: Boolean(display),
  details,
});

/** @type {(call: {events: any[]}, ctx: Context) => Promise<void>} */
async function deliver({ events }, ctx) {
  for (const event of events) {
    if (event.type === "message_update") fill(streaming, event);
    for (const handler of [...(state.registry.handlers.get(event.type) ?? [])]) {
      if (ctx.signal.aborted) return;
      try {
        const result = await handler?.(event, ctx);
        if (event.type === "turn_end" && (result?.entries?.length || result?.continue))
          withoutEffect("The result of a turn_end handler", "use pi.sendMessage or pi.appendEntry", "warning");
      } catch (error) {
        report(event.type, error);
      }
    }
  }
}

/**
 * Rebuild the message so far from its updates, as pi_core/updates.py does.
 * @param {any[]} blocks Its content so far.
 * @param {{message: any, assistantMessageEvent: any}} event
 */
function fill(blocks, { message, assistantMessageEvent: update }) {
  const [kind, step] = update.type.split("_");
  const index = update.contentIndex;
  if (index === 0 && step === "start") blocks.length = 0;
  if (kind !== "toolcall")
    blocks[index] = { type: kind, [kind]: update.content ?? (blocks[index]?.[kind] ?? "") + (update.delta ?? "") };
  else if (step !== "delta")
    blocks[index] = update.toolCall ?? { type: "toolCall", id: update.id, name: update.toolName, arguments: {} };
  message.content = blocks.filter(Boolean);
  update.partial = message;
}

module.exports = { handle, deliver, fill, withSystem, customMessage };
