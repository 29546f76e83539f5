// `ctx.sessionManager`. Each getter asks the host, so nothing here can be out of date.
"use strict";
const path = require("node:path");
const { library } = require("./cache.cjs");
const { state } = require("./state.cjs");
const { askSync } = require("./wire.cjs");

const facts = () => askSync("GetSession");

/** @returns {import("@earendil-works/pi-coding-agent").SessionManager} Pi's own class, holding the same entries. */
function copy() {
  const entries = [sessionManager.getHeader(), ...sessionManager.getEntries()];
  const manager = library("agent-light").SessionManager.inMemory(state.load.cwd, undefined, entries);
  const { leafId } = facts();
  leafId ? manager.branch(leafId) : manager.resetLeaf();
  return manager;
}

/** @type {import("@earendil-works/pi-coding-agent").ExtensionContext["sessionManager"] & {buildSessionContext(): unknown}} */
const sessionManager = {
  getCwd: () => state.load.cwd,
  getSessionId: () => facts().id,
  getSessionFile: () => facts().file ?? undefined,
  getSessionDir: () => path.dirname(facts().file ?? ""),
  getSessionName: () => facts().name ?? undefined,
  getLeafId: () => facts().leafId,
  getLabel: (id) => facts().labels[id],
  getEntries: () => askSync("GetEntries"),
  getBranch: (fromId) => askSync("GetEntries", { branch: true, fromId }),
  getEntry: (id) => askSync("GetEntry", { id }) ?? undefined,
  getLeafEntry: () => askSync("GetEntry") ?? undefined,
  getHeader: () => ({ type: "session", version: 3, id: facts().id, timestamp: "", cwd: state.load.cwd }),
  getTree: () => copy().getTree(),
  buildContextEntries: () => copy().buildContextEntries(),
  buildSessionProjection: () => copy().buildSessionProjection(),
  buildSessionContext: () => copy().buildSessionContext(),
};

module.exports = { sessionManager };
