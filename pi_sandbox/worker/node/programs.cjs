// `pi.exec` and node:child_process. The host starts each program, in a jail no wider than the worker's.
//
// Node's `spawn`, `exec` and `execFile` stay as they are, on top of a `ChildProcess` whose pipes are the host's streams.
"use strict";
const fs = require("node:fs");
const { constants } = require("node:os");
const { Duplex, Readable, Writable } = require("node:stream");
const { notSupported, refuseOptions } = require("./failures.cjs");
const { choose } = require("./files.cjs");
const { children, state } = require("./state.cjs");
const { ownVariables } = require("./variables.cjs");
const { HostError, ask, askSync, newStream, tell } = require("./wire.cjs");

/** @typedef {import("@earendil-works/pi-coding-agent").ExecResult} Result */
/** @typedef {[program: string, args: string[], options: any]} Command */

/** A path in the home leads where it leads for the extension itself. @param {unknown} word */
const asSeen = (word) => (String(word).startsWith("/") ? choose(String(word), "look") : String(word));

/** The same for paths inside a script, where they were made from the private agent folder. @param {string} text */
const asSeenInside = (text) =>
  text.replace(/\/[^\s'"`;&|<>()]+/g, (word) => (word.startsWith(`${state.load.home}/`) ? asSeen(word) : word));

/** @type {(...command: Command) => object} */
const request = (program, args, { cwd, env = process.env }) => ({
  // Such as `process.execPath`, which is granted by its name.
  program: program === process.execPath ? "node" : asSeen(program).replace(/^(\/usr)?\/bin\/(?=[^/]+$)/, ""),
  args: args.map(asSeen).map(asSeenInside),
  cwd: asSeen(cwd instanceof URL ? require("node:url").fileURLToPath(cwd) : require("node:path").resolve(cwd ?? "")),
  env: ownVariables(env),
});

/** @type {(...command: Command) => object} */
const execRequest = (program, args, options) => ({
  ...request(program, args, options),
  stdin: options.input?.toString(),
  timeout: options.timeout > 0 ? options.timeout / 1000 : null,
});

/**
 * As in Pi, a program that cannot start has failed and nothing is thrown. A missing permission is thrown.
 * @type {(program: string, args?: string[], options?: any) => Promise<Result>}
 */
async function exec(program, args = [], options = {}) {
  const failed = { stdout: "", stderr: "", code: 1, killed: false, truncated: false };
  try {
    return { ...failed, ...(await ask("Exec", execRequest(program, args, options), options.signal)) };
  } catch (error) {
    if (options.signal?.aborted) return { ...failed, killed: true };
    if (error instanceof HostError && error.kind === "failed") return { ...failed, stderr: error.message };
    throw error;
  }
}

/**
 * The host's words, with the code by which callers tell a missing program.
 * @type {(error: unknown, program: string) => Error}
 */
function notStarted(error, program) {
  if (!(error instanceof HostError)) throw error;
  const code = error.kind === "refused" ? "EACCES" : "ENOENT";
  return Object.assign(new Error(error.message), { code, errno: -constants.errno[code], syscall: `spawn ${program}` });
}

/** @type {(stream: number) => (this: Readable) => void} */
const reader = (stream) =>
  function () {
    ask("StreamRead", { stream }).then(
      (data) => this.push(data.length ? data : null),
      () => this.push(null), // The session has ended, and the program with it.
    );
  };

/** @type {(stream: number) => (data: Buffer, encoding: unknown, done: (error?: Error) => void) => void} */
const writer = (stream) => (data, _, done) =>
  void ask("StreamWrite", { stream, data: data.toString("base64") }).then(
    () => done(),
    (error) => done(Object.assign(error, { code: "EPIPE" })),
  );

/** @type {(...streams: number[]) => (error: Error | null, done: (error: Error | null) => void) => void} */
const closer =
  (...streams) =>
  (error, done) => (streams.forEach((stream) => tell("StreamClose", { stream })), done(error));

const reading = (/** @type {number} */ stream) => new Readable({ read: reader(stream), destroy: closer(stream) });
const writing = (/** @type {number} */ stream) => new Writable({ write: writer(stream), destroy: closer(stream) });

/** @type {(streams: number[]) => Duplex} A descriptor from 3 on, which is a socket as in Node. */
const bothWays = ([input, output]) =>
  new Duplex({
    allowHalfOpen: false,
    read: reader(output),
    write: writer(input),
    final: (done) => closer(input)(null, done),
    destroy: closer(input, output),
  });

/**
 * The worker's own stream for an item of `stdio` that is a descriptor, a stream or "inherit".
 * @type {(item: any, position: number) => any}
 */
function sourceOrSink(item, position) {
  if (item?.pipe && !(item.fd <= 2)) return item;
  const descriptor = item === "inherit" ? position : (item?.fd ?? item);
  if (typeof descriptor !== "number") return;
  if (descriptor <= 2) return position ? process.stderr : undefined;
  // Opened anew, since the caller may close its own at once.
  const file = fs.readlinkSync(`/proc/self/fd/${descriptor}`);
  const fd = fs.openSync(file, position ? "a" : "r");
  return position ? fs.createWriteStream(file, { fd }) : fs.createReadStream(file, { fd });
}

/**
 * `ChildProcess.prototype.spawn`.
 * @this {any}
 * @param {{file: string, args: string[], envPairs?: string[], cwd?: string, stdio?: any, serialization?: string}} options
 */
function start(options) {
  const { file, args, envPairs = [], cwd, stdio = "pipe" } = options;
  refuseOptions("child_process.spawn", options, ["uid", "gid"]);
  const given = Array.isArray(stdio) ? stdio : Array(3).fill(stdio);
  const [further, channel] = [given.slice(3), given.indexOf("ipc")];
  const isOdd = (/** @type {any} */ item) => item && !["ignore", "pipe", "overlapped", "ipc"].includes(item);
  if (further.some(isOdd) || given.slice(0, 3).includes("ipc"))
    throw notSupported("This stdio", 'from descriptor 3 on give "pipe", "ipc" or "ignore", and "ipc" only there');
  if (channel > 0 && options.serialization === "advanced")
    throw notSupported("The advanced serialization of child_process.fork", "leave the option out");
  const others = [0, 1, 2].map((position) => sourceOrSink(given[position], position));
  const isPipe = [0, 1, 2].map((position) => ["pipe", "overlapped"].includes(given[position] ?? "pipe"));
  // Pi's packages start another Pi by its name, or by the script that they run in.
  const isOwnScript = file === process.execPath && args.length > 1 && args[1] === process.argv[1];
  if (file === "pi" || isOwnScript)
    return require("./pi_command.cjs").startPi(this, args.slice(isOwnScript ? 2 : 1), cwd, isPipe);
  const numbers = others.map((other, position) => (other || isPipe[position] ? newStream() : null));
  const [child, [stdin, stdout, stderr]] = [newStream(), numbers];
  const env = Object.fromEntries(envPairs.map((pair) => pair.split(/=([^]*)/)));
  if (channel > 0) env.NODE_CHANNEL_FD = `${channel}`;
  const sockets = further.map((item) => (item && item !== "ignore" ? [newStream(), newStream()] : null));
  /** @type {Promise<{code: number | null, signal: string | null}>} */
  let ended;
  try {
    const streams = { child, stdin, stdout, stderr, sockets };
    this.pid = askSync("Spawn", { ...request(file, args.slice(1), { cwd, env }), ...streams });
    children.set(this.pid, (signal) => tell("SignalChild", { child, signal }));
    ended = ask("WaitChild", { child }).catch((error) => {
      console.error(error.message);
      return { code: null, signal: "SIGKILL" };
    });
  } catch (error) {
    ended = Promise.reject(Object.assign(notStarted(error, file), { path: file, spawnargs: args.slice(1) }));
  }

  /** @type {any[]} */
  const pipes = numbers.map((number, position) => number && (position ? reading : writing)(number));
  pipes.push(...sockets.map((streams) => streams && bothWays(streams)));
  if (channel > 0) require("./channel.cjs").attachChannel(this, pipes[channel]);
  for (const pipe of pipes) if (pipe) pipe.ref = pipe.unref = () => pipe;
  others.forEach((other, position) => {
    if (other && position) pipes[position].pipe(other);
    else other?.pipe(pipes[0]).on("error", () => {});
  });
  const [input, ...outputs] = pipes;
  const drained = Promise.all(outputs.map((pipe) => pipe && new Promise((resolve) => pipe.on("close", resolve))));
  this.stdio = pipes.map((pipe, position) => ((isPipe[position] ?? position !== channel) ? pipe : null));
  [this.stdin, this.stdout, this.stderr] = this.stdio;
  Object.assign(this, { spawnfile: file, spawnargs: args, _handle: null });
  if (this.pid !== undefined) process.nextTick(() => this.emit("spawn"));

  /** @type {(code: number | null, signal: string | null, ...event: unknown[]) => void} */
  const finish = (code, signal, ...event) => {
    children.delete(this.pid);
    input?.destroy();
    Object.assign(this, { exitCode: code, signalCode: signal });
    drained.then(() => setImmediate(() => this.emit("close", code, signal)));
    // As Node does: output that nobody reads must not hold up "close".
    process.nextTick(() => outputs.forEach((pipe) => pipe?.resume()));
    this.emit(...event);
  };
  ended.then(
    ({ code, signal }) => finish(code, signal, "exit", code, signal),
    (error) => finish(error.errno, null, "error", error),
  );
}

/**
 * `ChildProcess.prototype.kill`.
 * @this {any}
 * @param {string | number} signal
 */
function kill(signal = "SIGTERM") {
  const isRunning = children.has(this.pid) && process.kill(this.pid, signal);
  this.killed ||= isRunning;
  return isRunning;
}

/**
 * Node lets the arguments and the options be left out, and wraps the command in a shell when asked.
 * @type {(member: string, given: any[]) => Command}
 */
function command(member, [program, ...rest]) {
  const args = Array.isArray(rest[0]) ? rest[0] : [];
  const options = rest.find((item) => typeof item === "object" && item && !Array.isArray(item)) ?? {};
  refuseOptions(`child_process.${member}`, options, ["uid", "gid"]);
  if (!options.shell && member !== "execSync") return [program, args, options];
  return [typeof options.shell === "string" ? options.shell : "sh", ["-c", [program, ...args].join(" ")], options];
}

/** @type {(...command: Command) => {stdout: any, stderr: any, status: number | null, error?: Error}} */
function runSync(program, args, options) {
  const output = (/** @type {string} */ text) =>
    (options.encoding ?? "buffer") === "buffer" ? Buffer.from(text) : text;
  try {
    const result = askSync("Exec", execRequest(program, args, options));
    const [stdout, stderr] = [output(result.stdout), output(result.stderr)];
    const end = result.killed ? { status: null, signal: "SIGKILL" } : { status: result.code, signal: null };
    return { ...end, stdout, stderr, ...{ pid: 0, output: [null, stdout, stderr] } };
  } catch (error) {
    return { status: null, stdout: null, stderr: null, error: notStarted(error, program) };
  }
}

/** @type {(member: string) => (...given: any[]) => unknown} */
const blocking =
  (member) =>
  (...given) => {
    const [program, args, options] = command(member, given);
    const { error, ...ended } = runSync(program, args, options);
    if (ended.status === 0) return ended.stdout;
    throw Object.assign(error ?? new Error(`Command failed: ${[program, ...args].join(" ")}\n${ended.stderr}`), ended);
  };

const members = {
  spawn: start,
  kill,
  execSync: blocking("execSync"),
  execFileSync: blocking("execFileSync"),
  spawnSync: (/** @type {any[]} */ ...given) => runSync(...command("spawnSync", given)),
};

module.exports = { exec, members };
