// Turns TypeScript and ES modules into CommonJS, and finds the file that an import names. Unused when the cache is warm.
"use strict";
const fs = require("node:fs");
const { SourceMap } = require("node:module");
const { dirname } = require("node:path");
const { Script } = require("node:vm");
const { library } = require("./cache.cjs");
const { settings } = require("./settings.cjs");

const tools = library("transpiling");
tools.initSync();

const TYPESCRIPT = /\.([cm]?ts|tsx)$/;
const REQUIRE = /\brequire\((["'])([^"'\\\n]+)\1\)/g;

/** @type {(file: string, source: string, sourceMaps?: boolean) => {code: string, map: string}} */
function swc(filename, source, sourceMaps = false) {
  const isTypeScript = TYPESCRIPT.test(filename);
  const jsx = filename.endsWith("x");
  const options = {
    filename,
    sourceMaps,
    swcrc: false,
    configFile: false,
    inputSourceMap: false,
    jsc: {
      target: "es2022",
      parser: isTypeScript
        ? { syntax: "typescript", decorators: true, tsx: jsx }
        : { syntax: "ecmascript", jsx, explicitResourceManagement: true },
      // As in Pi, a field that only declares a type does not clear what a base class has set.
      transform: { useDefineForClassFields: !isTypeScript },
    },
    module: { type: "commonjs", ignoreDynamic: true, preserveImportMeta: true, strictMode: !/\.cts$/.test(filename) },
  };
  try {
    return require(`${settings.libraries}/swc.node`).transformSync(source, false, Buffer.from(JSON.stringify(options)));
  } catch (error) {
    if (/[\0\ufffd]/.test(source)) throw new SyntaxError(`${filename} is not UTF-8. Save the file as UTF-8.`);
    const [words] = /** @type {Error} */ (error).message.split(/\n+Caused by:/);
    throw new SyntaxError(words.replace(/^\s*x /, "").replace(/^(.{200}).+/gm, "$1"));
  }
}

/** @type {(code: string) => [imports: {n?: string, d: number, ss: number}[], unknown, unknown, isModule: boolean]} */
function lex(code) {
  try {
    return tools.parse(code);
  } catch {
    return [[], [], false, true]; // for swc to say what is wrong
  }
}

/** A class's static block is the one place where `await` cannot be taken for a name. */
function awaits(/** @type {string} */ code) {
  try {
    return /\bawait\b/.test(code) && !new Script(`(class { static {${code}\n} })`);
  } catch {
    return true;
  }
}

/** @type {(source: string) => string} */
const withoutFirstLine = (source) => source.replace(/^\ufeff?#!/, "//");

/**
 * `names` are all the imports that are written out; `first` those that an ES module needs before it runs.
 * @type {(file: string, source: string) => {code: string, isModule: boolean, awaits: boolean, names: string[], first: string[]}}
 */
function transpile(file, source) {
  let code = withoutFirstLine(source);
  const isModule = TYPESCRIPT.test(file) || /\.(mjs|jsx)$/.test(file) || lex(code)[3];
  if (isModule) code = swc(file, code).code;
  const required = [...new Set([...code.matchAll(REQUIRE)].map((match) => match[2]))];
  // `import()` and `import.meta` are left. They become parameters of the same length, so positions hold.
  const [imports] = lex(code);
  const pieces = [];
  let end = 0;
  for (const { d: kind, ss: start } of imports.sort((a, b) => a.ss - b.ss)) {
    const name = kind === -2 ? "__imp_meta_" : "__load";
    pieces.push(code.slice(end, start), name);
    end = start + name.length;
  }
  code = pieces.join("") + code.slice(end);
  const names = [...required, ...imports.flatMap(({ n }) => n ?? [])];
  return { code, isModule, awaits: isModule && awaits(code), names, first: isModule ? required : [] };
}

/** @type {Map<string, SourceMap>} */
const maps = new Map();

/**
 * Where a position in a transpiled file came from. All count from 1.
 * @type {(file: string, line: number, column: number) => string}
 */
function origin(file, line, column) {
  const map =
    maps.get(file) ?? new SourceMap(JSON.parse(swc(file, withoutFirstLine(fs.readFileSync(file, "utf8")), true).map));
  maps.set(file, map);
  const found = map.findEntry(line - 1, column - 1);
  return "originalLine" in found && found.generatedLine === line - 1
    ? `${file}:${found.originalLine + 1}:${found.originalColumn + 1}`
    : file;
}

const [byImport, byRequire] = ["import", "require"].map((condition) =>
  tools.ResolverFactory.createResolver({
    fileSystem: fs,
    useSyncFileSystemCalls: true,
    conditionNames: ["node", condition],
    extensions: [".js", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts", ".jsx", ".json", ".node"],
    extensionAlias: { ".js": [".js", ".ts", ".tsx"], ".mjs": [".mjs", ".mts"], ".cjs": [".cjs", ".cts"] },
  }),
);

/**
 * The real path, or nothing. As in Pi, either kind of import may use what a package offers to the other.
 * @type {(name: string, importer: string, isModule?: boolean) => string | undefined}
 */
function find(name, importer, isModule) {
  for (const resolver of isModule ? [byImport, byRequire] : [byRequire, byImport]) {
    try {
      // The resolver takes # and ? for parts of a URL, and marks real ones with a NUL.
      return resolver.resolveSync({}, dirname(importer), name).replaceAll("\0", "").replaceAll("\u200b#", "#");
    } catch {}
  }
}

module.exports = { TYPESCRIPT, transpile, origin, find };
