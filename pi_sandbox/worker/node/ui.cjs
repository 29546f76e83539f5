// `ctx.ui`. The host draws all of it, under the extension's name.
"use strict";
const { withoutEffect } = require("./failures.cjs");
const { state } = require("./state.cjs");
const { HostError, ask, askSync, tell } = require("./wire.cjs");

/** @typedef {import("@earendil-works/pi-coding-agent").ExtensionUIContext} Ui */

const components = () => require("./components.cjs");
const editor = () => (state.load.mode === "tui" ? require("./editor.cjs") : undefined);
const working = () => require("./working.cjs");
const HOST_DRAWS = "the host alone decides how the conversation looks";
const OWN_KEYS = "an extension gets only the keys typed into its own screens and editor";

/** @type {(key: string, content: any, placement?: string) => void} */
function setWidget(key, content, placement) {
  state.views.get(`widget ${key}`)?.close();
  if (typeof content !== "function") tell("SetWidget", { key, lines: content, placement });
  else if (state.load.mode === "tui") components().showWidget(key, content, placement);
}

/** @type {Omit<Ui, "confirm" | "select" | "input" | "editor" | "custom" | "theme">} */
const SHARED = {
  notify: (message, level) =>
    tell("Notify", { message: String(message), level: level === "warning" || level === "error" ? level : "info" }),
  setStatus: (key, text) => tell("SetStatus", { key, text }),
  setTitle: (title) => tell("SetTitle", { title }),
  setWidget: (key, content, options) => setWidget(key, content, options?.placement),
  setHeader: (factory) => setWidget("header", factory, "aboveEditor"),
  setFooter: (factory) => setWidget("footer", factory, "belowEditor"),
  setWorkingMessage: (message) => working().change({ message }),
  setWorkingIndicator: (indicator) => working().change({ indicator }),
  setEditorText: (text) => tell("SetEditorText", { text }),
  getEditorText: () => askSync("GetEditorText"),
  pasteToEditor: (text) => tell("SetEditorText", { text: askSync("GetEditorText") + text }),
  setTheme(theme) {
    const success = askSync("SetTheme", { name: typeof theme === "string" ? theme : theme.name });
    state.look = undefined;
    return success ? { success } : { success, error: 'An extension can choose only "dark" or "light".' };
  },
  getEditorComponent: () => state.registry.editing.get("keys"),
  getAllThemes: () => ["dark", "light"].map((name) => ({ name, path: undefined })),
  getTheme: (name) => (["dark", "light"].includes(name) ? components().themeNamed(name) : undefined),
  getToolsExpanded: () => false,
  // Asking for what is so already needs no word.
  setToolsExpanded: (expanded) => void (expanded && withoutEffect("ctx.ui.setToolsExpanded", HOST_DRAWS)),
  setWorkingVisible: (visible) => void (visible || withoutEffect("ctx.ui.setWorkingVisible", HOST_DRAWS)),
  setHiddenThinkingLabel: (label) => tell("SetThinkingLabel", { label }),
  setEditorComponent: (factory) => editor()?.setEditorComponent(factory),
  addAutocompleteProvider: (factory) => editor()?.addAutocompleteProvider(factory),
  onTerminalInput() {
    withoutEffect("ctx.ui.onTerminalInput", OWN_KEYS);
    return () => {};
  },
};

/**
 * @param {AbortSignal} callSignal Takes the call's dialogs down with it.
 * @returns {Ui}
 */
function makeUi(callSignal) {
  /** @type {(dialog: object, options?: {signal?: AbortSignal, timeout?: number}) => Promise<any>} */
  async function show(dialog, { signal: own, timeout } = {}) {
    const signal = own ? AbortSignal.any([own, callSignal]) : callSignal;
    try {
      return (
        (await ask("Ask", { dialog: { ...dialog, timeout: timeout ? timeout / 1000 : null } }, signal)) ?? undefined
      );
    } catch (error) {
      if (!signal.aborted && !(error instanceof HostError && error.kind === "cancelled")) throw error;
    }
  }

  return {
    ...SHARED,
    confirm: async (title, message, options) => (await show({ kind: "confirm", title, message }, options)) === true,
    select: (title, choices, options) => show({ kind: "select", title, options: choices }, options),
    input: (title, text, options) => show({ kind: "input", title, text }, options),
    editor: (title, text) => show({ kind: "editor", title, text }),
    custom: async (factory) => (state.load.mode === "tui" ? components().showScreen(factory, callSignal) : undefined),
    get theme() {
      return components().look().theme;
    },
  };
}

module.exports = { makeUi };
