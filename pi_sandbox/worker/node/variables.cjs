// `process.env`. With no manifest, a variable that the worker was not given is asked for when it is first read.
"use strict";
const { state } = require("./state.cjs");
const { HostError, askSync } = require("./wire.cjs");

/** @type {Record<string, string | undefined>} What the host has given. */
const given = {};
const NOT_PASSED_ON = ["HOME", "PATH", "FORCE_COLOR"];

function watchVariables() {
  const { env } = process;
  Object.assign(given, env);
  if (!state.load.asks) return;
  /** @param {string | symbol} name */
  function need(name) {
    if (typeof name !== "string" || name in given || name in env || !/^\w{1,200}$/.test(name)) return;
    given[name] = undefined;
    try {
      const value = askSync("GetEnv", { name });
      if (value !== null) env[name] = given[name] = value;
    } catch (error) {
      // The host has told the user. To the extension it is a variable that is not set.
      if (!(error instanceof HostError)) throw error;
    }
  }
  process.env = new Proxy(env, {
    get: (_, name) => (need(name), Reflect.get(env, name)),
    has: (_, name) => (need(name), name in env),
    set: (_, name, value) => Reflect.set(env, name, value),
  });
}

/**
 * Those for a program. Unless the extension chooses otherwise, it gets the private home, the jail's PATH and no colours.
 * @type {(env: Record<string, unknown>) => Record<string, string>}
 */
const ownVariables = (env) =>
  Object.fromEntries(
    Object.entries(env)
      .filter(([name, value]) => value !== undefined && !(NOT_PASSED_ON.includes(name) && value === given[name]))
      .map(([name, value]) => [name, String(value)]),
  );

module.exports = { watchVariables, ownVariables };
