// Yarn reads its settings in every folder above the project, and stops at a file that it may not open.
// Here such a file is empty to it. It finds the copy, without tokens, in the tools' own home.
if (/\byarn(pkg)?\b/.test(process.argv[1] || "")) {
  const fs = require("fs");
  const { readFile, readFileSync } = fs;
  const usable = (path) => {
    try {
      if (typeof path === "string" && /\/\.(npmrc|yarnrc|yarnrc\.yml)$/.test(path)) fs.closeSync(fs.openSync(path));
    } catch (error) {
      if (error.code === "EACCES") return "/dev/null";
    }
    return path;
  };
  fs.readFile = (path, ...rest) => readFile(usable(path), ...rest);
  fs.readFileSync = (path, ...rest) => readFileSync(usable(path), ...rest);
}
