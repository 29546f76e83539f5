// What the host passes on the command line (packages/node.py).
"use strict";

/**
 * @typedef {object} Rule An event's row in the host's table.
 * @property {string[] | null} result The fields of its result, if it has one.
 * @property {string[]} inPlace The event's fields that a handler may change in place.
 */

/** @type {{libraries: string, cache: string, events: Record<string, Rule>}} */
const settings = JSON.parse(process.argv.splice(2)[0]);

module.exports = { settings };
