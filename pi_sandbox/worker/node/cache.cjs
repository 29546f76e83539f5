// What is kept of each JavaScript file between runs: its CommonJS form, where its imports lead, and V8's bytecode.
//
// The folder belongs to one version of one extension, so nothing written here reaches another.
"use strict";
const { Script, constants } = require("node:vm");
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

// `require("node:module")` would load the whole loader of ES modules.
const Module = /** @type {typeof import("node:module")} */ (/** @type {unknown} */ (module.constructor));
// Below this size, compiling is as quick as reading bytecode.
const WORTH_BYTECODE = 1024;
/** @type {[file: string, unit: Unit, script: Script][]} */
const unsaved = [];
let isLoaded = false;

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
  const body = unit.isModule ? `return (${unit.awaits ? "async " : ""}function () {${code}\n});` : code;
  const source = `(function (exports, require, module, __filename, __dirname, __load, __imp_meta_) {${body}\n})`;
  // For an `import()` in code that is made at run time.
  const importModuleDynamically = constants?.USE_MAIN_CONTEXT_DEFAULT_LOADER;
  const script = new Script(source, { filename: file, cachedData: unit.bytecode, importModuleDynamically });
  if (script.cachedDataRejected !== false && code.length > WORTH_BYTECODE) unsaved.push([file, unit, script]);
  if (isLoaded && unsaved.length === 1) saveBytecode();
  unit.bytecode = undefined;
  const outer = script.runInThisContext();
  return unit.isModule ? (/** @type {unknown[]} */ ...given) => outer(...given)() : outer;
}

/** First called once the extension has loaded. V8 compiles a function when it is first run, so later saves more. */
function saveBytecode() {
  isLoaded = true;
  setImmediate(() => {
    for (const [file, unit, script] of unsaved.splice(0)) write(file, { ...unit, bytecode: script.createCachedData() });
  });
}

/** @type {Map<string, {exports: any}>} */
const loaded = new Map();
loaded.set(__filename, module).set(`${__dirname}/settings.cjs`, { exports: { settings } });

/**
 * `require` for a file of the adapter or one of the bundles, but with bytecode.
 * @type {(file: string) => any}
 */
function ours(file) {
  let module = loaded.get(file);
  if (!module) {
    const [stamp, folder] = [stampOf(file), file.slice(0, file.lastIndexOf("/"))];
    const body = compile(file, read(file, stamp) ?? { stamp, imports: {} }, bytesOf(file).toString());
    const sibling = (/** @type {string} */ id) => (id.startsWith("./") ? ours(folder + id.slice(1)) : require(id));
    loaded.set(file, (module = { exports: {} }));
    body(module.exports, sibling, module, file, folder);
  }
  return module.exports;
}

/**
 * One of the bundles that `setup` has made.
 * @type {(name: string) => any}
 */
const library = (name) => ours(`${settings.libraries}/${name}.cjs`);

module.exports = { stampOf, bytesOf, read, write, compile, saveBytecode, ours, library, Module };
