// Run once by `pi-sandbox setup typescript`, in a folder where the pinned packages are installed.
//
// Turns their thousands of ES modules into a few CommonJS files in ./out, which load many times faster,
// load synchronously (so on first use), and run on Node 20.
"use strict";
const fs = require("node:fs");
const esbuild = require("esbuild");

const AGENT = "./node_modules/@earendil-works/pi-coding-agent";
// The part of Pi that extensions commonly use and that does not drag in the rest.
const LIGHT = `config core/messages core/event-bus core/keybindings core/extensions/types core/compaction/utils
  core/session-manager core/settings-manager core/tools/truncate core/tools/file-mutation-queue core/tools/render-utils
  utils/frontmatter utils/shell modes/interactive/theme/theme modes/interactive/components/dynamic-border
  modes/interactive/components/bordered-loader modes/interactive/components/keybinding-hints
  modes/interactive/components/custom-editor modes/interactive/components/visual-truncate`.split(/\s+/);
// Imports that stay references to another bundle, so that there is one copy of their state.
/** @type {Record<string, string>} */
const SHARED = { typebox: "typebox", "@earendil-works/pi-tui": "tui" };

/** @param {string} specifier */
const whole = (specifier) => `export * from "${specifier}";`;

/**
 * A module whose exports each evaluate their own source file when first read.
 * @param {string[]} files
 */
async function lazily(files) {
  const entryPoints = files.map((file) => `${AGENT}/dist/${file}.js`);
  const { metafile } = await esbuild.build({
    entryPoints,
    format: "esm",
    metafile: true,
    write: false,
    outdir: "out",
    // Only so are the names behind an `export *` listed.
    bundle: true,
    platform: "node",
    packages: "external",
    logLevel: "error",
  });
  const getters = Object.values(metafile.outputs).flatMap(({ entryPoint, exports }) =>
    exports.map((name) => `get ${name}() { return require("./${entryPoint}").${name}; }`),
  );
  return `module.exports = {${getters.join(",")}};`;
}

/**
 * @param {string} name
 * @param {string} contents
 * @param {string} prelude
 */
function bundle(name, contents, prelude = "") {
  return esbuild.build({
    stdin: { contents, resolveDir: process.cwd() },
    outfile: `out/${name}.cjs`,
    bundle: true,
    format: "cjs",
    platform: "node",
    target: "node20.0",
    supported: { "dynamic-import": false },
    minifyWhitespace: true,
    logLevel: "error",
    // Pi's HTTP client does not load on Node 20, and a worker has no sockets for it.
    alias: { undici: "./nothing.cjs" },
    define: { "import.meta.url": "__url" },
    banner: { js: `"use strict"; const __url = require("node:url").pathToFileURL(__filename).href; ${prelude}` },
    plugins: [
      {
        name: "shared",
        setup: (build) =>
          build.onResolve({ filter: /^(typebox|@earendil-works\/pi-tui)$/ }, ({ path }) =>
            SHARED[path] === name ? undefined : { path: `./${SHARED[path]}.cjs`, external: true },
          ),
      },
    ],
  });
}

async function main() {
  fs.writeFileSync("nothing.cjs", "module.exports = {};");
  const index = fs.readFileSync(`${AGENT}/dist/index.js`, "utf8");
  const everyFile = [...new Set([...index.matchAll(/ from "\.\/(.+)\.js";/g)].map((match) => match[1]))];
  // The default decoder would drop a byte order mark from the start of a string.
  const decoder = `function TextDecoder() { return new globalThis.TextDecoder("utf-8", { ignoreBOM: true }); }`;
  await Promise.all([
    bundle("msgpack", `export { Packr } from "./node_modules/msgpackr/pack.js";`, decoder),
    bundle("transpiling", `export { ResolverFactory } from "enhanced-resolve"; ${whole("es-module-lexer")}`),
    bundle("typebox", whole("typebox")),
    bundle("typebox-value", whole("typebox/value")),
    bundle("typebox-compile", whole("typebox/compile")),
    bundle("validation", whole("@earendil-works/pi-ai/utils/validation")),
    bundle("tui", whole("@earendil-works/pi-tui")),
    bundle("ai-light", whole("@earendil-works/pi-ai")),
    bundle(
      "ai",
      ["compat", "models", "oauth", "providers/all"].map((part) => whole(`@earendil-works/pi-ai/${part}`)).join(""),
    ),
    bundle("agent-core", whole("@earendil-works/pi-agent-core")),
    bundle("agent-light", await lazily(LIGHT)),
    bundle("agent", await lazily(everyFile)),
  ]);
  // swc picks the build for this machine by reading files that a worker cannot.
  require("@swc/core");
  fs.copyFileSync(Object.keys(require.cache).find((file) => /@swc.*\.node$/.test(file)) ?? "swc.node", "out/swc.node");
  // Pi reads its name and version from the nearest one.
  fs.copyFileSync(`${AGENT}/package.json`, "out/package.json");
}

main();
