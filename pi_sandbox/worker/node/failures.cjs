// Puts an extension's errors, and the parts of Pi that it cannot have, into words.
"use strict";
const { settings } = require("./settings.cjs");
const { tell } = require("./wire.cjs");

const MAX_TEXT = 20_000;
const NOT_THE_AUTHORS = [__dirname, settings.libraries, "node:", "(<anonymous>)"];

/** @type {(error: any) => import("./wire.cjs").Problem} */
function explain(error) {
  if (!(error instanceof Error)) return { message: require("node:util").format("%s", error).slice(0, MAX_TEXT) };
  const { code, syscall, needs } = /** @type {NodeJS.ErrnoException & {needs?: string}} */ (error);
  let message = String(error.message || error.name).replace(/\nRequire stack:[^]*/, "");
  if (code === "MODULE_NOT_FOUND")
    message += ". An extension with other files or dependencies must be a folder that holds them.";
  else if (error instanceof SyntaxError && error.stack?.startsWith("/"))
    message += ` in ${error.stack.split(/:\d+\n/)[0]}`;
  else if (needs) message += `. It needs the permission ${needs}.`;
  else if (code === "EPERM" && syscall)
    message += ". The sandbox forbids it: use fetch() for HTTP and pi.exec() for programs.";
  const frames = String(error.stack)
    .split("\n")
    .filter((line) => /^\s+at /.test(line) && !NOT_THE_AUTHORS.some((place) => line.includes(place)))
    .map(require("./loader.cjs").asWritten);
  const traceback = frames.length ? `${error.name}:\n${frames.join("\n")}\n` : "";
  return { message: message.slice(0, MAX_TEXT), traceback: traceback.slice(0, MAX_TEXT) };
}

/**
 * Tell the user of a failure that no caller is waiting to hear of.
 * @type {(event: string, error: unknown) => void}
 */
function report(event, error) {
  const { message, traceback } = explain(error);
  tell("ReportError", { event, cause: message, traceback });
}

/** @type {(member: string, why: string) => Error} */
const notSupported = (member, why) => new Error(`${member} is not supported in pi-sandbox: ${why}.`);

/** @type {Set<string>} */
const said = new Set();

/**
 * For a member that no safety can rest on: it does nothing, and the user is told once.
 * @type {(member: string, why: string, level?: "info" | "warning") => void}
 */
function withoutEffect(member, why, level = "info") {
  // The host remembers too, for the workers that follow this one.
  if (!said.has(member))
    tell("Notify", { message: `${member} has no effect in pi-sandbox: ${why}.`, level, once: true });
  said.add(member);
}

/**
 * Members that throw when called.
 * @template {string} Name
 * @param {string} owner
 * @param {Name[]} names
 * @param {string} why
 */
function unsupported(owner, names, why) {
  const refusing = (/** @type {string} */ name) => () => {
    throw notSupported(`${owner}.${name}`, why);
  };
  return /** @type {Record<Name, () => never>} */ (Object.fromEntries(names.map((name) => [name, refusing(name)])));
}

/**
 * Throw for the first of the named options that is set, since ignoring it would do something else than was asked.
 * @type {(member: string, options: any, names: string[]) => void}
 */
function refuseOptions(member, options, names) {
  const name = names.find((name) => options?.[name]);
  if (name) throw notSupported(`The option ${name} of ${member}`, "leave it out");
}

module.exports = { explain, report, notSupported, unsupported, withoutEffect, refuseOptions };
