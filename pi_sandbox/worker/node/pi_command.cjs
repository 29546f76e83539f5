// Stands in for a second `pi --print`, which would need the user's keys. The "program" is a subagent in the host.
"use strict";
const fs = require("node:fs");
const { PassThrough } = require("node:stream");
const { text } = require("node:stream/consumers");
const { parseArgs } = require("node:util");
const { notSupported } = require("./failures.cjs");
const { modelRegistry } = require("./models.cjs");
const { children } = require("./state.cjs");
const { DefaultResourceLoader } = require("./subagent_loader.cjs");
const { createAgentSession } = require("./subagents.cjs");

const [string, boolean] = /** @type {const} */ ([{ type: "string" }, { type: "boolean" }]);
const OPTIONS = /** @type {const} */ ({
  mode: string,
  print: { ...boolean, short: "p" },
  model: string,
  thinking: string,
  tools: string,
  "no-tools": boolean,
  "no-extensions": boolean,
  "no-session": boolean,
  "system-prompt": string,
  "append-system-prompt": { ...string, multiple: true },
});
// Past the highest process id that Linux gives.
let lastPid = 1 << 22;

/** @type {(value: string) => string} As in Pi, a prompt option takes a file or the text itself. */
const fileOrText = (value) => (fs.existsSync(value) ? fs.readFileSync(value, "utf8") : value);

/** @param {string} name "provider/id", or an id that one provider has. */
function findModel(name) {
  const matches = modelRegistry
    .getAvailable()
    .filter((/** @type {any} */ { provider, id }) => name === id || name === `${provider}/${id}`);
  if (matches.length !== 1) throw new Error(`--model ${name} is not one of your models. Name one as PROVIDER/ID.`);
  return matches[0];
}

/** @param {string[]} args */
function parse(args) {
  try {
    return parseArgs({ args, options: OPTIONS, allowPositionals: true });
  } catch (error) {
    const known = Object.keys(OPTIONS).map((name) => `--${name}`);
    throw notSupported("This pi command", `${String(error).split(". ")[0]}. A subagent takes ${known.join(" ")}`);
  }
}

/** @type {(args: string[], cwd: string | undefined, pipes: PassThrough[], signal: AbortSignal) => Promise<void>} */
async function run(args, cwd, [stdin, stdout], signal) {
  const { values, positionals } = parse(args);
  const isJson = values.mode === "json";
  if (!isJson && (!values.print || values.mode === "rpc"))
    throw notSupported("Starting pi without --print or --mode json", "only those run, as a subagent");
  const resourceLoader = new DefaultResourceLoader({
    noExtensions: values["no-extensions"],
    systemPrompt: values["system-prompt"] && fileOrText(values["system-prompt"]),
    appendSystemPrompt: values["append-system-prompt"]?.map(fileOrText),
  });
  await resourceLoader.reload();
  const { session } = await createAgentSession({
    cwd,
    resourceLoader,
    model: values.model && findModel(values.model),
    thinkingLevel: values.thinking,
    tools: values["no-tools"] ? [] : values.tools?.split(",").map((name) => name.trim()),
  });
  signal.addEventListener("abort", () => session.abort());
  if (isJson) session.subscribe((/** @type {any} */ event) => stdout.write(`${JSON.stringify(asJsonMode(event))}\n`));
  const [first = "", ...later] = positionals;
  for (const prompt of [(await text(stdin)) + first, ...later]) if (!signal.aborted) await session.prompt(prompt);
  const last = session.messages.at(-1);
  if (last?.errorMessage) throw new Error(last.errorMessage);
  if (!isJson) for (const block of last?.content ?? []) if (block.type === "text") stdout.write(`${block.text}\n`);
}

/** @param {any} event JSON mode leaves out the message so far, so that its output stays linear. */
const asJsonMode = (event) =>
  event.type === "message_update"
    ? { type: event.type, assistantMessageEvent: { ...event.assistantMessageEvent, partial: undefined } }
    : event;

/**
 * Makes a `ChildProcess` of one such command.
 * @type {(child: any, args: string[], cwd: string | undefined, isPipe: boolean[]) => void}
 */
function startPi(child, args, cwd, isPipe) {
  const pipes = [new PassThrough(), new PassThrough(), new PassThrough()];
  const [stdin, stdout, stderr] = pipes;
  const controller = new AbortController();
  if (!isPipe[0]) stdin.end();
  child.stdio = [child.stdin, child.stdout, child.stderr] = pipes.map((pipe, n) => (isPipe[n] ? pipe : null));
  Object.assign(child, { pid: ++lastPid, spawnfile: "pi", spawnargs: ["pi", ...args], _handle: null });
  children.set(child.pid, (signal) => (controller.abort(signal), void stdin.end()));
  process.nextTick(() => child.emit("spawn"));
  const ended = run(args, cwd, pipes, controller.signal).then(
    () => 0,
    (error) => (stderr.write(`${error.message}\n`), 1),
  );
  ended.then(async (status) => {
    const [code, signal] = controller.signal.aborted ? [null, "SIGTERM"] : [status, null];
    children.delete(child.pid);
    Object.assign(child, { exitCode: code, signalCode: signal });
    child.emit("exit", code, signal);
    await Promise.all([stdout, stderr].map((pipe) => new Promise((done) => pipe.on("close", done).end().resume())));
    child.emit("close", code, signal);
  });
}

module.exports = { startPi };
