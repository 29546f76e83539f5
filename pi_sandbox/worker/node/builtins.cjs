// Replaces the parts of Node that the jail would refuse with ones that go through the host, each on first use.
"use strict";
const { watchTimers } = require("./background.cjs");
const { Module } = require("./cache.cjs");
const { settings } = require("./settings.cjs");
const { state } = require("./state.cjs");

/**
 * Replace members with ones that are loaded on first use.
 * @type {(owner: object, names: string, source: () => any) => void}
 */
function replace(owner, names, source) {
  for (const name of names.split(" ")) {
    /** @type {unknown} */
    let assigned;
    Object.defineProperty(owner, name, { get: () => assigned ?? source()[name], set: (value) => (assigned = value) });
  }
}

/** @type {Map<string, (module: any) => void>} What is done to each of Node's modules when it is first required. */
const changes = new Map([
  [
    "child_process",
    (module) =>
      replace(
        module,
        "exec execFile execSync execFileSync spawn spawnSync fork",
        () => require("./programs.cjs").childProcess,
      ),
  ],
]);

function adaptNode() {
  process.env.PI_CODING_AGENT_DIR ??= settings.agentDir;
  // Styled lines end up in the terminal, though libraries can detect none here.
  if (state.load.mode === "tui") process.env.FORCE_COLOR = "3";
  watchTimers();
  replace(globalThis, "fetch", () => require("./fetch.cjs"));
  replace(require("node:fs"), "watch", () => require("./watch.cjs"));

  const original = Module.prototype.require;
  Module.prototype.require = function (/** @type {string} */ id) {
    const [module, name] = [original.call(this, id), id.replace("node:", "")];
    const change = changes.get(name);
    changes.delete(name);
    change?.(module);
    return module;
  };
}

module.exports = { adaptNode };
