// Extensions ask the terminal for a desktop notification by printing OSC 9, 99 or 777. Here the host asks for them.
"use strict";
const { tell } = require("./wire.cjs");

const ALERT = /\x1b\](?:777;notify;|9;(?!\d+;)|99;([^;\x07\x1b]*);)([^\x07\x1b]*)(?:\x07|\x1b\\)/g;

/** @param {NodeJS.WriteStream} stream */
function watchAlerts(stream) {
  const write = stream.write;
  /** @type {string[]} OSC 99 comes in parts. */
  const parts = [];
  stream.write = function (/** @type {any[]} */ ...given) {
    for (const [, options, text] of typeof given[0] === "string" ? given[0].matchAll(ALERT) : []) {
      parts.push(text.replace(";", ": "));
      if (!options?.split(":").includes("d=0")) tell("Alert", { text: parts.splice(0).join(": ").slice(0, 1000) });
    }
    return Reflect.apply(write, this, given);
  };
  return stream;
}

module.exports = { watchAlerts };
