// Where a Node worker starts. Nothing here may need a newer Node than the check below.
"use strict";
const [major, minor] = process.versions.node.split(".").map(Number);
if (major < 20 || (major === 20 && minor < 3)) {
  console.error(`it needs Node 20.3 or later first on PATH, and ${process.execPath} is ${process.version}.`);
  process.exit(125); // NOT_STARTED in wire/jobs.py, for which the host shows these words.
}

// V8 would let garbage grow to four times the live heap, and so past the memory cap. A changed flag voids the
// bytecode that Node has for its own modules, so those that every worker needs come first.
for (const name of ["net", "url", "vm", "timers/promises"]) require(name);
// Optimizing one large WebAssembly function, such as a parser's, can take more memory than the cap allows.
require("node:v8").setFlagsFromString("--heap-growing-percent=50 --no-wasm-tier-up --no-wasm-dynamic-tiering");

require("./cache.cjs").ours(`${__dirname}/worker.cjs`);
