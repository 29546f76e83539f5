// Where a Node worker starts. Nothing here may need a newer Node than the check below.
"use strict";
const [major, minor] = process.versions.node.split(".").map(Number);
if (major < 20 || (major === 20 && minor < 3)) {
  console.error(`it needs Node 20.3 or later first on PATH, and ${process.execPath} is ${process.version}.`);
  process.exit(125); // NOT_STARTED in wire/jobs.py, for which the host shows these words.
}

require("./cache.cjs").ours(`${__dirname}/worker.cjs`);
