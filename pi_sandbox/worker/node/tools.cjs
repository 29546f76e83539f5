// Runs an extension's tools, and lends it the agent's built-in ones to wrap.
"use strict";
const { notSupported, refuseOptions } = require("./failures.cjs");
const { library } = require("./cache.cjs");
const { state } = require("./state.cjs");
const { ask, askSync, tell } = require("./wire.cjs");

/** @typedef {import("./state.cjs").Tool} Tool */

/** @type {(result: any) => object} */
function toolResult(result) {
  if (typeof result !== "object" || !result) {
    throw new TypeError(
      `a tool must return {content: [{type: "text", text}]}, not ${result === null ? null : typeof result}.`,
    );
  }
  const { content = [], details, isError, terminate, usage } = result;
  return { content, details, isError, terminate, usage };
}

/** @type {(tool: Tool, call: {name: string, toolCallId: string, arguments: any}, ctx: import("./context.cjs").Context) => Promise<object>} */
async function runTool(tool, { name, toolCallId, arguments: given }, ctx) {
  /** @type {(name: string, args: unknown, options?: {signal?: AbortSignal}) => Promise<object>} */
  async function executeTool(name, args, { signal = ctx.signal } = {}) {
    const result = await ask("CallTool", { name, arguments: args }, signal);
    return { result, isError: Boolean(result.isError) };
  }
  const onUpdate = (/** @type {unknown} */ partial) =>
    tell("ReportProgress", { toolCallId, partialResult: toolResult(partial) });
  const toolContext = Object.defineProperties(Object.assign(ctx, { executeTool }), {
    tools: { get: () => askSync("GetAllTools") },
  });
  try {
    const prepared = tool.prepareArguments ? tool.prepareArguments(given) : given;
    const args = library("validation").validateToolArguments(tool, { name, arguments: prepared });
    return toolResult(await tool.execute(toolCallId, args, ctx.signal, onUpdate, /** @type {any} */ (toolContext)));
  } catch (error) {
    // Throwing is how a tool of Pi's tells the model that it failed. It is no fault of the extension.
    const text = error instanceof Error ? error.message : String(error);
    return { content: [{ type: "text", text }], details: {}, isError: true };
  }
}

/** @type {(word: string) => string} */
const quoted = (word) => `'${word.replaceAll("'", `'\\''`)}'`;

/**
 * The host runs the command, so what a hook changes becomes part of it, where guards can see it.
 * @type {(command: string, options: any) => string}
 */
function hooked(command, { commandPrefix, spawnHook }) {
  const { cwd } = state.load;
  const given = { command: commandPrefix ? `${commandPrefix}\n${command}` : command, cwd, env: { ...process.env } };
  const wanted = spawnHook ? spawnHook(given) : given;
  const changed = Object.entries(wanted.env).filter(
    ([name, value]) => value !== undefined && value !== process.env[name],
  );
  const exports = changed.map(([name, value]) => `export ${quoted(`${name}=${value}`)}\n`);
  return [wanted.cwd === cwd ? "" : `cd ${quoted(wanted.cwd)} || exit\n`, ...exports, wanted.command].join("");
}

/**
 * Stands in for Pi's `createReadTool` and the like. The tool runs in the agent's tool jail, not in this one,
 * unless the extension brings its own `operations`.
 * @type {(member: string, name: string) => (cwd: string, options?: any) => Tool}
 */
const builtinFactory =
  (member, name) =>
  (cwd, options = {}) => {
    if (options.operations) return library("agent")[member](cwd, options);
    if (cwd !== state.load.cwd)
      throw notSupported(`${member} for another folder`, "the built-in tools work in the project");
    refuseOptions(member, options, ["shellPath"]);
    return {
      label: name,
      ...askSync("GetBuiltinTool", { name }),
      async execute(toolCallId, /** @type {any} */ args, signal) {
        const changed = name === "bash" ? { ...args, command: hooked(args.command, options) } : args;
        const result = await ask("RunBuiltinTool", { name, toolCallId, arguments: changed }, signal);
        if (result.isError) throw new Error(result.content[0]?.text);
        return result;
      },
    };
  };

/** What replaces pi-coding-agent's own. */
const builtinFactories = Object.fromEntries(
  ["Read", "Write", "Edit", "Bash", "Grep", "Find", "Ls"].flatMap((name) =>
    [`create${name}Tool`, `create${name}ToolDefinition`].map((member) => [
      member,
      builtinFactory(member, name.toLowerCase()),
    ]),
  ),
);

module.exports = { runTool, builtinFactories };
