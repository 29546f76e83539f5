// Runs an extension's files. All become CommonJS, so that one loader serves `import` and `require`, as in Pi.
"use strict";
const fs = require("node:fs");
const { dirname } = require("node:path");
const { fileURLToPath, pathToFileURL } = require("node:url");
const cache = require("./cache.cjs");
const { choose, unwatched } = require("./files.cjs");
const { provided } = require("./modules.cjs");

/** @typedef {import("./cache.cjs").Unit} Unit */
/** @typedef {{exports: any, loaded: boolean, done?: Promise<void>}} Module */

const DATA = /\.(json|node|wasm)$/;
/** @type {Map<string, Unit>} */
const units = new Map();
/** @type {Map<string, Module>} By file, and the query of the URL that named it. */
const modules = new Map();
/** @type {Set<string>} Files whose imports hold no `await` that has yet to start. */
const begun = new Set();

// Taken before files.cjs wraps it.
const realPath = fs.realpathSync.native;
const transpiler = () => require("./transpile.cjs");
const isCode = (/** @type {string} */ target) => target.startsWith("/") && !DATA.test(target);

/**
 * A path, or the name itself for one of Node's or Pi's modules.
 * @type {(name: string, importer: string, isModule?: boolean) => string | undefined}
 */
function locate(name, importer, isModule) {
  if (cache.Module.isBuiltin(name)) return name;
  // A dependency may need a typebox other than Pi's.
  if (name in provided && (!name.includes("typebox") || transpiler().TYPESCRIPT.test(importer))) return name;
  const path = name.startsWith("file:") ? fileURLToPath(name) : name.replace(/\?.*/, "");
  if (path.startsWith("/") && fs.statSync(path, { throwIfNoEntry: false })?.isFile())
    return realPath(choose(path, "read"));
  return unwatched(() => transpiler().find(path, importer, isModule)) ?? (name in provided ? name : undefined);
}

/** @type {(file: string) => Unit} */
function build(file) {
  const stamp = cache.stampOf(file);
  const source = fs.readFileSync(file, "utf8");
  const { code, names, ...facts } = transpiler().transpile(file, source);
  /** @type {Unit} */
  const unit = { stamp, ...facts, code: code === source ? undefined : code, imports: {} };
  for (const name of names) {
    const target = locate(name, file, facts.isModule);
    if (target) unit.imports[name] = [target, target.startsWith("/") ? cache.stampOf(target) : ""];
  }
  return unit;
}

/** @type {(file: string) => Unit} */
function unitOf(file) {
  let unit = units.get(file) ?? cache.read(file, cache.stampOf(file));
  if (!unit) cache.write(file, (unit = build(file)));
  units.set(file, unit);
  return unit;
}

/**
 * Fill the cache with all that the entries can be seen to import, running none of it. Says whether there was a need.
 * @param {string[]} entries
 */
function prepare(entries) {
  const seen = new Set();
  let isNeeded = false;
  /** @param {string} file */
  function visit(file) {
    if (seen.has(file)) return;
    seen.add(file);
    if (cache.read(file, cache.stampOf(file))) return;
    try {
      const unit = build(file);
      for (const [target] of Object.values(unit.imports)) if (isCode(target)) visit(target);
      // Last, so that a cached entry means cached imports.
      cache.write(file, unit);
      isNeeded = true;
    } catch {} // It fails again if it is ever loaded.
  }
  for (const entry of entries) visit(realPath(entry));
  return isNeeded;
}

/** @type {(name: string, importer: string) => string | undefined} */
function resolve(name, importer) {
  const { imports, isModule } = unitOf(importer);
  const [target, stamp] = Object.hasOwn(imports, name) ? imports[name] : [];
  if (target && (!stamp || (units.get(target)?.stamp ?? cache.stampOf(target)) === stamp)) return target;
  return locate(name, importer, isModule);
}

/** @type {(name: string, importer: string) => string} */
function mustResolve(name, importer) {
  const target = resolve(name, importer);
  if (target) return target;
  throw Object.assign(new Error(`Cannot find module '${name}'`), { code: "MODULE_NOT_FOUND" });
}

/** @type {(file: string, key?: string) => Module} */
function run(file, key = file) {
  const known = modules.get(key);
  if (known) return known;
  const unit = unitOf(file);
  const body = cache.compile(file, unit, unit.code ?? cache.bytesOf(file).toString());
  const required = requireFor(file);
  /** @type {Module} */
  const module = Object.assign({ exports: {}, loaded: false }, { id: file, filename: file, require: required });
  const meta = unit.isModule && {
    get url() {
      return pathToFileURL(file).href;
    },
    filename: file,
    dirname: dirname(file),
    resolve(/** @type {string} */ name) {
      const target = mustResolve(name, file);
      return target.startsWith("/") ? pathToFileURL(target).href : target;
    },
  };
  const imported = async (/** @type {unknown} */ name) => namespace(await load(String(name), file));
  modules.set(key, module);
  try {
    const done = body.call(module.exports, module.exports, required, module, file, dirname(file), imported, meta);
    if (unit.awaits) module.done = done;
  } catch (error) {
    modules.delete(key);
    throw error;
  }
  module.loaded = true;
  // To an ES module, the default export of CommonJS is the whole.
  const { exports } = module;
  if (!unit.isModule && exports?.__esModule && !("default" in exports))
    Reflect.defineProperty(exports, "default", { value: exports, writable: true });
  return module;
}

/** @type {(target: string) => any} */
const exportsOf = (target) =>
  isCode(target) ? run(target).exports : target in provided ? provided[target] : require(target);

/** @type {(file: string) => Function} */
function requireFor(file) {
  const required = (/** @type {string} */ name) => exportsOf(mustResolve(name, file));
  /** @type {(name: string, options?: {paths?: string[]}) => string} */
  const resolve = (name, options) =>
    options ? cache.Module.createRequire(file).resolve(name, options) : mustResolve(name, file);
  const { _cache, _extensions } = /** @type {any} */ (cache.Module);
  return Object.assign(required, { resolve, cache: _cache, extensions: _extensions });
}

/**
 * `require` cannot wait, so the files with a top-level `await` run first, the deepest first.
 * @type {(file: string) => Generator<string>}
 */
function* awaiting(file) {
  if (begun.has(file)) return;
  begun.add(file);
  const unit = unitOf(file);
  for (const name of unit.first ?? []) {
    // One that was not found may be no import at all, but text that looks like one.
    const target = Object.hasOwn(unit.imports, name) && resolve(name, file);
    if (target && isCode(target)) yield* awaiting(target);
  }
  if (unit.awaits) yield file;
}

/** @type {(file: string, query?: string) => Promise<Module>} */
async function loadFile(file, query = "") {
  for (const each of awaiting(file)) await run(each).done;
  const module = run(file, file + query);
  await module.done;
  return module;
}

/** @type {(name: string, importer: string) => Promise<{exports: any}>} */
async function load(name, importer) {
  await null; // As `import()` does, let the importer finish first.
  const target = mustResolve(name, importer);
  return isCode(target) ? loadFile(target, /\?.*/.exec(name)?.[0]) : { exports: exportsOf(target) };
}

/** @type {(module: {exports: any}) => any} */
function namespace({ exports }) {
  if (exports?.__esModule) return exports;
  const members = Object(exports) === exports && !Array.isArray(exports) ? Object.keys(exports) : [];
  const getters = members.map((name) => [name, { get: () => exports[name], enumerable: true }]);
  return Object.create(null, { ...Object.fromEntries(getters), default: { value: exports, enumerable: true } });
}

/** @type {(entry: string) => Promise<Function>} */
async function importFactory(entry) {
  const { exports } = await loadFile(realPath(entry));
  const factory = exports?.default ?? exports;
  if (typeof factory !== "function")
    throw new TypeError("it has no factory. Write `export default function (pi) { ... }`.");
  return factory;
}

/**
 * A line of a stack trace, with its position in the file as it was written.
 * @type {(frame: string) => string}
 */
const asWritten = (frame) =>
  frame.replace(/(\/.+):(\d+):(\d+)/, (whole, file, line, column) => {
    try {
      return units.get(file)?.isModule ? transpiler().origin(file, Number(line), Number(column)) : whole;
    } catch {
      return file;
    }
  });

module.exports = { prepare, importFactory, asWritten };
