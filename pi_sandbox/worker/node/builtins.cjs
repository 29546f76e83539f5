// Replaces the parts of Node that the jail would refuse with ones that go through the host, each on first use.
"use strict";
const { watchTimers } = require("./background.cjs");
const { Module } = require("./cache.cjs");
const { choose, furnishHome, watchFiles, watchPromises } = require("./files.cjs");
const { children, state } = require("./state.cjs");
const { watchVariables } = require("./variables.cjs");
const { askSync, tell } = require("./wire.cjs");

/**
 * Replace members with ones that are loaded on first use.
 * @type {(owner: object, names: string, source: () => any) => void}
 */
function replace(owner, names, source) {
  for (const name of names.split(" ")) {
    /** @type {unknown} */
    let assigned;
    Object.defineProperty(owner, name, {
      get: () => assigned ?? source()[name],
      // A subclass or an instance gets a member of its own.
      set(value) {
        if (this === owner) assigned = value;
        else Object.defineProperty(this, name, { value, writable: true, enumerable: true, configurable: true });
      },
    });
  }
}

const programs = () => require("./programs.cjs").members;
const sockets = () => require("./sockets.cjs");

/** @type {Record<string, (module: any) => void>} What is done to each of Node's modules when it is first required. */
const changes = {
  child_process(module) {
    replace(module, "execSync execFileSync spawnSync", programs);
    replace(module.ChildProcess.prototype, "spawn kill", programs);
  },
  "fs/promises": watchPromises,
  http: (module) => replace(module.Agent.prototype, "createConnection", () => sockets().http),
  https: () => require("node:tls"),
  tls: (module) => replace(module, "connect", () => sockets().tls),
  dns(module) {
    replace(module, "lookup", () => sockets().dns);
    replace(module.promises, "lookup", () => sockets().dnsPromises);
  },
  "dns/promises": () => require("node:dns"),
  worker_threads() {
    state.hearThreads = require("./threads.cjs").watchThreads(state.load, tell);
  },
  sqlite(module) {
    // It opens files without node:fs.
    module.DatabaseSync = class DatabaseSync extends module.DatabaseSync {
      constructor(/** @type {unknown} */ file, /** @type {unknown[]} */ ...rest) {
        super(typeof file === "string" && file.startsWith("/") ? choose(file, "write") : file, ...rest);
      }
    };
  },
  os(module) {
    module.networkInterfaces = () => ({});
    // The jail has no /etc/passwd.
    const [uid, gid, { env }] = [process.getuid?.(), process.getgid?.(), process];
    module.userInfo = () => ({ uid, gid, username: env.USER ?? `${uid}`, homedir: module.homedir(), shell: env.SHELL });
  },
};

/** @type {(module: any, id: string) => any} */
function changed(module, id) {
  const name = id.replace("node:", "");
  if (Object.hasOwn(changes, name)) {
    const change = changes[name];
    delete changes[name];
    change(module);
  }
  return module;
}

const signalSelf = process.kill;

/**
 * The worker can signal only itself, so the host signals its programs. Signal 0 just asks whether a process exists.
 * @type {typeof process.kill}
 */
function kill(pid, signal = "SIGTERM") {
  const send = children.get(Math.abs(pid));
  const { signals } = require("node:os").constants;
  const name = Object.entries(signals).find((names) => names.includes(signal))?.[0];
  if (send && name) return (send(name), true);
  if (Math.abs(pid) > 1 && !send && !require("node:fs").existsSync(`/proc/${Math.abs(pid)}`))
    throw Object.assign(new Error("kill ESRCH"), { code: "ESRCH", errno: -3, syscall: "kill" });
  return signal === 0 || signalSelf(pid, signal);
}

function adaptNode() {
  const fs = require("node:fs");
  // Styled lines end up in the terminal, though libraries can detect none here.
  if (state.load.mode === "tui") process.env.FORCE_COLOR = "3";
  watchVariables();
  furnishHome(state.load);
  watchFiles(state.load, askSync);
  if (state.load.mode === "tui") require("./alerts.cjs").watchAlerts(process.stdout);
  watchTimers();
  replace(globalThis, "fetch", () => require("./fetch.cjs"));
  replace(fs, "watch", () => require("./watch.cjs"));
  replace(fs, "promises", () => ({ promises: require("node:fs/promises") }));
  process.kill = kill;

  const [required, { getBuiltinModule }] = [Module.prototype.require, process];
  Module.prototype.require = function (/** @type {string} */ id) {
    return changed(required.call(this, id.startsWith("/") ? choose(id, "read") : id), id);
  };
  if (getBuiltinModule) process.getBuiltinModule = (/** @type {string} */ id) => changed(getBuiltinModule(id), id);
}

module.exports = { adaptNode };
