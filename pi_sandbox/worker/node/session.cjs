// `ctx.sessionManager`. Each getter asks the host, so nothing here can be out of date.
"use strict";
const path = require("node:path");
const { library } = require("./cache.cjs");
const { state } = require("./state.cjs");
const { askSync } = require("./wire.cjs");

const facts = () => askSync("GetSession");

/** @type {Map<string, WeakRef<any[]>>} The lists last given, while there is memory to spare. */
const lists = new Map();

/** @type {(branch: boolean, fromId?: string) => any[]} Fetches, in pages, only what follows the list last given. */
function entries(branch, fromId) {
  const key = `${facts().id} ${branch}`;
  const list = lists.get(key)?.deref() ?? [];
  for (let more = true; more;) {
    const page = askSync("GetEntries", { branch, fromId, after: list.at(-1)?.id });
    list.length = page.start;
    for (const entry of page.entries) list.push(entry);
    more = page.more;
  }
  lists.set(key, new WeakRef(list));
  return [...list];
}

/** @returns {import("@earendil-works/pi-coding-agent").SessionManager} Pi's own class, holding the same entries. */
function copy() {
  const all = [sessionManager.getHeader(), ...entries(false)];
  const manager = library("agent-light").SessionManager.inMemory(state.load.cwd, undefined, all);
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
  getEntries: () => entries(false),
  getBranch: (fromId) => entries(true, fromId),
  getEntry: (id) => askSync("GetEntry", { id }) ?? undefined,
  getLeafEntry: () => askSync("GetEntry") ?? undefined,
  getHeader: () => ({ type: "session", version: 3, id: facts().id, timestamp: "", cwd: state.load.cwd }),
  getTree: () => copy().getTree(),
  buildContextEntries: () => copy().buildContextEntries(),
  buildSessionProjection: () => copy().buildSessionProjection(),
  buildSessionContext: () => copy().buildSessionContext(),
};

module.exports = { sessionManager };
