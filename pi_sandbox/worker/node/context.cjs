// `ctx`. It holds nothing of a session, so one kept by a timer stays good after `/new`.
"use strict";
const { inCurrentEra } = require("./background.cjs");
const { customMessage } = require("./events.cjs");
const { refuseOptions, report, unsupported } = require("./failures.cjs");
const { state } = require("./state.cjs");
const { ask, askSync, tell } = require("./wire.cjs");

/** @typedef {import("@earendil-works/pi-coding-agent").ExtensionCommandContext} CommandContext */
/** @typedef {CommandContext & {signal: AbortSignal, dataDir: string}} Context */

const UNSUPPORTED = unsupported("ctx", ["switchSession"], "an extension cannot name a session file");

/**
 * Pi has these twice: on `pi` without an answer, and awaited on a new session's context.
 * @param {(name: string, body: object) => any} request
 */
const messaging = (request) => ({
  /** @type {(message: any, options?: {triggerTurn?: boolean, deliverAs?: string}) => any} */
  sendMessage: (message, { triggerTurn, deliverAs } = {}) =>
    request("SendMessage", { message: customMessage(message), triggerTurn, deliverAs }),
  /** @type {(content: unknown, options?: {deliverAs?: string}) => any} */
  sendUserMessage: (content, { deliverAs } = {}) => request("SendUserMessage", { content, deliverAs }),
});

/** @type {(name: string, body: object, withSession?: Function) => Promise<{cancelled: boolean}>} */
async function changeSession(name, body, withSession) {
  const changed = await ask(name, body);
  if (changed)
    await inCurrentEra(() => withSession?.(Object.assign(makeContext(new AbortController()), messaging(ask))));
  return { cancelled: !changed };
}

/** @type {(controller: AbortController) => Context} */
const makeContext = (controller) => ({
  get signal() {
    return controller.signal;
  },
  get ui() {
    return require("./ui.cjs").makeUi(controller.signal);
  },
  get sessionManager() {
    return require("./session.cjs").sessionManager;
  },
  get modelRegistry() {
    // Pi declares a class with a private field, which no other object can match.
    return /** @type {any} */ (require("./models.cjs").modelRegistry);
  },
  get model() {
    return state.facts.model ?? undefined;
  },
  get thinkingLevel() {
    return askSync("GetActivity").thinkingLevel;
  },
  mode: state.load?.mode,
  hasUI: state.load?.hasUi,
  cwd: state.load?.cwd,
  dataDir: state.load?.dataDir,
  scopedModels: [],

  isIdle: () => askSync("GetActivity").idle,
  hasPendingMessages: () => askSync("GetActivity").pendingMessages,
  isProjectTrusted: () => askSync("GetActivity").projectTrusted,
  getContextUsage: () => askSync("GetContextUsage") ?? undefined,
  getSystemPrompt: () => askSync("GetSystemPrompt"),
  getSystemPromptOptions: () => ({ cwd: state.load.cwd, selectedTools: askSync("GetActivity").activeTools }),
  waitForIdle: () => ask("WaitForIdle", {}, controller.signal),

  abort: () => tell("Abort"),
  shutdown: () => tell("Shutdown"),
  reload: () => ask("Reload"),
  compact: ({ customInstructions, onComplete, onError } = {}) =>
    void ask("Compact", { customInstructions }).then(onComplete, onError ?? ((error) => report("compact", error))),
  async newSession(options) {
    refuseOptions("ctx.newSession", options, ["setup"]);
    return changeSession("NewSession", { linked: Boolean(options?.parentSession) }, options?.withSession);
  },
  fork: (entryId, options) => changeSession("Fork", { entryId, position: options?.position }, options?.withSession),
  async navigateTree(targetId, options) {
    refuseOptions("ctx.navigateTree", options, ["customInstructions", "replaceInstructions", "label"]);
    return changeSession("NavigateTree", { targetId, summarize: options?.summarize });
  },
  ...UNSUPPORTED,
});

module.exports = { makeContext, messaging };
