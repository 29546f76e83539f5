// node:fs as an extension meets it: a private home in place of the user's, and a word to the host about each refusal.
//
// The kernel decides what is allowed. This only chooses between two paths, and lets the person be asked.
"use strict";
const fs = require("node:fs");
const path = require("node:path");
const { fileURLToPath } = require("node:url");
const { WITHHELD, watchSettings } = require("./withheld.cjs");

/** @typedef {"look" | "read" | "list" | "write" | "mkdir" | "open" | "attribute"} Use */

/** @type {[uses: Use[], functions: string][]} How each function uses its leading arguments. */
const FUNCTIONS = [
  [["look"], "access exists lstat readlink realpath stat statfs watchFile unwatchFile"],
  [["read"], "readFile openAsBlob"],
  [["list"], "readdir opendir"],
  [["open"], "open"],
  [["write"], "appendFile mkdtemp rm rmdir truncate unlink writeFile"],
  [["mkdir"], "mkdir"],
  [["attribute"], "chmod chown lchown lutimes utimes"],
  [["read", "write"], "copyFile cp link"],
  [["write", "write"], "rename"],
];
// The private agent folder has a settings.json of its own, and the others hold keys.
const NEVER_THE_REAL = ["settings.json", "auth.json", "models.json"];
const SHARED_TEMP = /^(\/var)?\/tmp(?=\/[^/]*$)/;
const { mkdirSync, readdirSync, statSync } = fs;
const tempDir = process.env.TMPDIR;
/** @type {import("./state.cjs").Load} */
let load;
/** @type {(request: string, body: object) => void} */
let report;
let lastRefused = "";
let isWatching = true;

/**
 * Run with node:fs as it is.
 * @type {<T>(work: () => T) => T}
 */
function unwatched(work) {
  const before = isWatching;
  isWatching = false;
  try {
    return work();
  } finally {
    isWatching = before;
  }
}

/** @type {(file: string, folder: string) => boolean} */
const within = (file, folder) =>
  file.startsWith(folder) && (file.length === folder.length || file[folder.length] === "/");

/** @type {(use: Use) => boolean} */
const isWrite = (use) => use === "write" || use === "mkdir";

/** @param {string} file */
function found(file) {
  try {
    return statSync(file, { throwIfNoEntry: false });
  } catch {}
}

/** @type {(given: unknown) => string | undefined} Nothing for a descriptor. */
function absolute(given) {
  if (given instanceof URL) return fileURLToPath(given);
  if (given && (typeof given === "string" || Buffer.isBuffer(given))) return path.resolve(given.toString());
}

/**
 * A path among a home's hidden files, as it is in the user's home and in the private one. Documents have no twin:
 * one that was saved in the private home would seem lost.
 * @type {(file: string) => [real: string, own: string] | undefined}
 */
function twins(file) {
  const { home, userHome, agentDir, cwd, writable, asks, confined } = load;
  if (!asks || !confined) return;
  const ownAgentDir = `${home}/.pi/agent`;
  if (within(file, ownAgentDir)) return [agentDir + file.slice(ownAgentDir.length), file];
  if (file.startsWith(`${home}/.`)) return [userHome + file.slice(home.length), file];
  if (writable.some((root) => within(file, root)) || (within(file, cwd) && !within(userHome, cwd))) return;
  if (within(file, agentDir)) return [file, ownAgentDir + file.slice(agentDir.length)];
  if (file.startsWith(`${userHome}/.`)) return [file, home + file.slice(userHome.length)];
}

/**
 * A file that the user has is the one that is meant, and needs their consent. Anything else is the private one.
 * @type {(file: string, use: Use) => string}
 */
function choose(file, use) {
  const [real, own] = twins(file) ?? [];
  if (!real || !own) return file;
  const { agentDir, writable } = load;
  if (NEVER_THE_REAL.some((name) => within(real, `${agentDir}/${name}`))) return own;
  if (writable.some((root) => within(real, root))) return real;
  const theirs = found(real);
  const isChange = use !== "look" && use !== "read" && use !== "list";
  if (theirs?.isFile() && within(real, agentDir)) {
    // No grant opens the agent folder for writing, so changes go to a copy, which holds until the user's is newer.
    if ((found(own)?.ctimeMs ?? 0) >= theirs.ctimeMs) return own;
    if (!isChange) return real;
    mkdirSync(path.dirname(own), { recursive: true });
    if (canRead(real)) unwatched(() => fs.writeFileSync(own, fs.readFileSync(real)));
    return own;
  }
  if (theirs && !(theirs.isDirectory() && isChange)) return real;
  const folder = theirs ? own : found(path.dirname(real)) && path.dirname(own);
  if (folder && isChange) mkdirSync(folder, { recursive: true });
  return own;
}

/**
 * Pi's extensions look for settings in the agent folder. Those that the extension has saved there stay.
 * @param {typeof load} load
 */
function furnishHome({ home, agentDir, confined, settings }) {
  process.env.PI_CODING_AGENT_DIR = settings && confined ? `${home}/.pi/agent` : agentDir;
  if (!settings || !confined) return;
  const file = `${home}/.pi/agent/settings.json`;
  let saved;
  try {
    saved = JSON.parse(fs.readFileSync(file, "utf8"));
  } catch {}
  const text = JSON.stringify({ ...saved, [WITHHELD]: undefined, ...settings }, null, 2);
  if (text === JSON.stringify(saved, null, 2)) return;
  try {
    mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(`${file}.${process.pid}`, text);
    fs.renameSync(`${file}.${process.pid}`, file);
  } catch (error) {
    console.error(error);
  }
}

/**
 * After a yes this never returns: a jail cannot be widened, so the host starts another worker.
 * @type {(file: string, use: Use) => void}
 */
function tellRefused(file, use) {
  // Telling again lets the person be asked again, but must not slow a loop that is refused over and over.
  if (lastRefused !== (lastRefused = `${use} ${file}`))
    report("NeedPath", { path: file, write: isWrite(use), folder: use === "mkdir" });
  queueMicrotask(() => (lastRefused = ""));
}

/** @type {(flags: unknown) => boolean} */
const writes = (flags) =>
  typeof flags === "string"
    ? /[wa+]/.test(flags)
    : Boolean(Number(flags) & (fs.constants.O_WRONLY | fs.constants.O_RDWR));

/** One call of a function of node:fs: its arguments as they are passed on, and what is made of its outcome. */
class Call {
  /** @param {string} name @param {Use[]} uses @param {any[]} given */
  constructor(name, uses, given) {
    this.name = name;
    this.args = given;
    this.uses = uses.map((use) => (use !== "open" ? use : writes(given[1]) ? "write" : "read"));
    this.asked = uses.map((_, position) => absolute(given[position]));
    this.paths = this.asked.map((file, position) => file && choose(file, this.uses[position]));
    // Nobody else can know a random name, so the private temp folder does as well as the shared one.
    const [shared] = (name === "mkdtemp" && SHARED_TEMP.exec(given[0])) || [];
    if (shared && !load.writable.includes(shared)) this.paths[0] = tempDir + `${given[0]}`.slice(shared.length);
    this.paths.forEach((file, position) => file !== this.asked[position] && (this.args[position] = file));
  }

  /** @param {any} value */
  succeeded(value) {
    const [[asked], [used]] = [this.asked, this.paths];
    if (this.name === "readdir") return this.withOwnNames(value);
    // The answer is in the terms of the question.
    return this.name === "realpath" && used !== asked && value === used ? asked : value;
  }

  /** Gives a value after all, or throws. @param {any} error */
  failed(error) {
    const [first = "", second = ""] = this.paths;
    if (this.uses[0] === "attribute" && error?.code === "EPERM" && this.needsNoChange(first)) return undefined;
    if (error?.code !== "EACCES" && error?.code !== "EXDEV") throw error;
    if (this.name === "rename" && found(first)?.isFile() && twins(first) && !within(second, load.home)) {
      // Saving by way of a temporary file, which is private, over one of the user's.
      fs.writeFileSync(second, fs.readFileSync(first));
      return fs.unlinkSync(first);
    }
    if (error.code === "EXDEV") throw error;
    this.paths.forEach((file, position) => {
      const use = this.uses[position];
      // Of a copy's two paths, the error does not say which was refused.
      if (!file || use === "look" || (second && use === "read" && canRead(file))) return;
      Object.defineProperty(error, "needs", {
        value: `${isWrite(use) ? "write" : "read"}:${file}`,
        configurable: true,
      });
      tellRefused(file, use);
    });
    if (this.name === "readdir" && found(twins(first)?.[1] ?? "")) return this.withOwnNames([]);
    throw error;
  }

  /** A folder in the home holds what the user and the extension have put there. @param {any[]} names */
  withOwnNames(names) {
    const [real, own] = twins(this.paths[0] ?? "") ?? [];
    if (!own || real !== this.paths[0] || !found(own)) return names;
    const options = typeof this.args[1] === "function" ? undefined : this.args[1];
    const all = [...readdirSync(own, options), ...names];
    return [...new Map(all.map((entry) => [String(entry.name ?? entry), entry])).values()];
  }

  /**
   * The jail refuses modes, owners and times everywhere, since seccomp sees no path. In folders that only the user can
   * enter they make no difference.
   * @param {string} file
   */
  needsNoChange(file) {
    const { dataDir } = load;
    const { mode } = statSync(file);
    if (this.name === "chmod" && ((mode ^ this.args[1]) & 0o7777) === 0) return true;
    return [dataDir, tempDir].some((folder) => folder && within(file, folder));
  }
}

/** @param {string} file */
function canRead(file) {
  try {
    return unwatched(() => (fs.closeSync(fs.openSync(file, "r")), true));
  } catch {
    return false;
  }
}

/** @type {Record<string, (call: Call, start: (...more: any[]) => any) => any>} */
const STYLES = {
  sync(call, start) {
    let value;
    try {
      value = start();
    } catch (error) {
      return call.failed(error);
    }
    return call.succeeded(value);
  },
  promise: (call, start) =>
    start().then(
      (/** @type {unknown} */ value) => call.succeeded(value),
      (/** @type {unknown} */ error) => call.failed(error),
    ),
  callback(call, start) {
    if (typeof call.args.at(-1) !== "function" || /exists|atchFile/.test(call.name)) return start();
    const callback = call.args.pop();
    return start((/** @type {unknown} */ error, /** @type {unknown} */ value) => {
      try {
        value = error ? call.failed(error) : call.succeeded(value);
      } catch (thrown) {
        return callback(thrown);
      }
      callback(null, value);
    });
  },
};

/** @type {(owner: any, member: string, name: string, uses: Use[], style: string) => void} */
function wrap(owner, member, name, uses, style) {
  const original = owner[member];
  if (!original) return;
  owner[member] = new Proxy(original, {
    apply(_, self, given) {
      if (!isWatching && uses[0] !== "attribute") return original.apply(self, given);
      // Node's `cp` keeps the functions of fs/promises that it first finds, so they must be wrapped by then.
      if (name === "cp") require("node:fs/promises");
      // A blob's reads fail later, and with no word of the file.
      if (name === "openAsBlob") fs.closeSync(fs.openSync(given[0], "r"));
      const call = new Call(name, uses, given);
      // Node's functions call one another.
      return STYLES[style](call, (...more) => unwatched(() => original.call(self, ...call.args, ...more)));
    },
  });
  wrap(original, "native", name, uses, style);
}

/** @type {(visit: (name: string, uses: Use[]) => void) => void} */
const eachFunction = (visit) =>
  FUNCTIONS.forEach(([uses, names]) => names.split(" ").forEach((name) => visit(name, uses)));

/** @type {(given: typeof load, tellHost: typeof report) => void} In each thread. */
function watchFiles(given, tellHost) {
  [load, report] = [given, tellHost];
  if (load.confined && load.settings && WITHHELD in load.settings) {
    const told = new Set();
    watchSettings((name) => told.has(name) || (told.add(name), report("NeedSetting", { name })));
  }
  eachFunction((name, uses) => {
    wrap(fs, `${name}Sync`, name, uses, "sync");
    wrap(fs, name, name, uses, "callback");
  });
}

/** @param {typeof import("node:fs/promises")} promises */
function watchPromises(promises) {
  eachFunction((name, uses) => wrap(promises, name, name, uses, "promise"));
}

module.exports = { furnishHome, watchFiles, watchPromises, unwatched, choose };
