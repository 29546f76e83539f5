// What is kept of each JavaScript file between runs: its CommonJS form, where its imports lead, and V8's bytecode.
//
// The folder belongs to one version of one extension, so nothing written here reaches another.
"use strict";
const { Script } = require("node:vm");
// Taken before an extension can replace them.
const { closeSync, fstatSync, mkdirSync, openSync, readSync, renameSync, statSync, writevSync } = require("node:fs");
const { settings } = require("./settings.cjs");

/**
 * @typedef {object} Unit A file that is ready to run.
 * @property {string} stamp Changes with the file.
 * @property {string} [code] Left out when the file runs as it is.
 * @property {boolean} [isModule] It was an ES module.
 * @property {boolean} [awaits] It has an `await` outside any function.
 * @property {Record<string, [target: string, stamp: string]>} imports Where each import with a literal name led.
 * @property {string[]} [first] The imports that run before it.
 * @property {Buffer} [bytecode]
 */

// Below this size, compiling is as quick as reading bytecode.
const WORTH_BYTECODE = 4096;
/** @type {[file: string, unit: Unit, script: Script][]} */
const unsaved = [];

/** @type {(file: string) => string} Empty for what is not there. */
function stampOf(file) {
  const found = statSync(file, { throwIfNoEntry: false });
  return found ? `${found.ino} ${found.size} ${found.ctimeMs}` : "";
}

/** @param {string} file */
function bytesOf(file) {
  const descriptor = openSync(file, "r");
  try {
    const bytes = Buffer.allocUnsafeSlow(fstatSync(descriptor).size);
    return bytes.subarray(0, readSync(descriptor, bytes));
  } finally {
    closeSync(descriptor);
  }
}

/**
 * A record is a line of JSON with two sizes in it, then the code, then the bytecode.
 * @type {(file: string, stamp: string) => Unit | undefined}
 */
function read(file, stamp) {
  try {
    const bytes = bytesOf(`${settings.cache}${file}.unit`);
    const start = bytes.indexOf("\n") + 1;
    const { sizes, ...unit } = JSON.parse(bytes.toString("utf8", 0, start));
    const end = start + sizes[0];
    if (unit.stamp !== stamp || end + sizes[1] !== bytes.length) return;
    if (sizes[0]) unit.code = bytes.toString("utf8", start, end);
    if (sizes[1]) unit.bytecode = bytes.subarray(end);
    return unit;
  } catch {}
}

/**
 * A full disk costs only time.
 * @type {(file: string, unit: Unit) => void}
 */
function write(file, { code = "", bytecode = Buffer.alloc(0), ...unit }) {
  const [record, parts] = [`${settings.cache}${file}.unit`, [Buffer.from(code), bytecode]];
  const head = Buffer.from(`${JSON.stringify({ ...unit, sizes: parts.map((part) => part.length) })}\n`);
  try {
    mkdirSync(record.slice(0, record.lastIndexOf("/")), { recursive: true });
    const descriptor = openSync(`${record}.${process.pid}`, "w");
    try {
      writevSync(descriptor, [head, ...parts]);
    } finally {
      closeSync(descriptor);
    }
    renameSync(`${record}.${process.pid}`, record);
  } catch {}
}

/**
 * The file as a function. An ES module gets a second one, in which it may declare the names of the parameters.
 * @type {(file: string, unit: Unit, code: string) => Function}
 */
function compile(file, unit, code) {
  const body = unit.isModule ? `return (${unit.awaits ? "async " : ""}function () {${code}\n})();` : code;
  const source = `(function (exports, require, module, __filename, __dirname, __load, __imp_meta_) {${body}\n})`;
  const script = new Script(source, { filename: file, cachedData: unit.bytecode });
  // Later, so that it includes the functions that loading calls.
  if (script.cachedDataRejected !== false && code.length > WORTH_BYTECODE && unsaved.push([file, unit, script]) === 1)
    saveSoon(saveBytecode);
  unit.bytecode = undefined;
  return script.runInThisContext();
}

const saveSoon = setImmediate;

function saveBytecode() {
  for (const [file, unit, script] of unsaved.splice(0)) write(file, { ...unit, bytecode: script.createCachedData() });
}

/** @type {Map<string, {exports: any}>} */
const libraries = new Map();

/**
 * One of the bundles that `setup` has made.
 * @type {(name: string) => any}
 */
function library(name) {
  let loaded = libraries.get(name);
  if (!loaded) {
    const file = `${settings.libraries}/${name}.cjs`;
    const stamp = stampOf(file);
    const run = compile(file, read(file, stamp) ?? { stamp, imports: {} }, bytesOf(file).toString());
    const sibling = (/** @type {string} */ id) => (id.startsWith("./") ? library(id.slice(2, -4)) : require(id));
    libraries.set(name, (loaded = { exports: {} }));
    run(loaded.exports, sibling, loaded, file, settings.libraries);
  }
  return loaded.exports;
}

module.exports = { stampOf, read, write, compile, library };
