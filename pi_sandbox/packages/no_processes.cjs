// Loaded into npm before it starts. Even with --ignore-scripts, npm runs git and the `prepare` script of a dependency
// that comes from a repository. Each of those is a new process, so an npm that can start none runs nobody's code.
const processes = require("node:child_process");

function refuse() {
  throw new Error("only packages from a registry can be installed, so nothing may be cloned or built");
}

processes.ChildProcess.prototype.spawn = refuse;
processes.spawnSync = processes.execSync = processes.execFileSync = refuse;
require("node:module").syncBuiltinESMExports();
