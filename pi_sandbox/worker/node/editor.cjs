// An extension's own editor and its suggestions. The draft is the host's, and comes with each call.
"use strict";
const { library } = require("./cache.cjs");
const { showWidget } = require("./components.cjs");
const { state } = require("./state.cjs");

/** @typedef {import("@earendil-works/pi-tui").EditorComponent} Editor */
/** @typedef {import("@earendil-works/pi-tui").AutocompleteProvider} Provider */

const LEFT = "\x1b[D";
/** @type {Editor} */
let editor;
/** @type {Provider} */
let provider;

/** @type {import("@earendil-works/pi-coding-agent").ExtensionUIContext["setEditorComponent"]} */
function setEditorComponent(factory) {
  state.views.get("widget editor")?.close();
  if (factory) {
    const make = (/** @type {any} */ tui) =>
      factory(tui, library("agent-light").getEditorTheme(), state.look?.keybindings);
    showWidget("editor", (/** @type {any} */ tui) => (editor = Object.assign(make(tui), { focused: true })), "editor");
  }
  const { registry } = state;
  factory ? registry.put(registry.editing, "keys", factory) : registry.remove(registry.editing, "keys");
}

/** @type {() => {text: string, after: number}} `after` is the number of characters that follow the cursor. */
function draft() {
  const text = editor.getText();
  const { line = Infinity, col = 0 } = /** @type {any} */ (editor).getCursor?.() ?? {};
  return { text, after: [...text.split("\n").slice(line).join("\n").slice(col)].length };
}

/** @type {(call: {text: string, after: number, data: string}) => ReturnType<typeof draft>} */
function edit({ text, after, data }) {
  if (editor.getText() !== text) {
    editor.setText(text);
    // Pi's editor has no way to place its cursor, and the extension's may not take this key for a move.
    const { Editor } = library("tui");
    if (editor instanceof Editor)
      for (let steps = after; steps && draft().after < after; steps--) Editor.prototype.handleInput.call(editor, LEFT);
  }
  if (data) editor.handleInput(data);
  state.views.get("widget editor")?.draw();
  return draft();
}

/** @type {Provider} The host makes its own suggestions, so the first provider has none to fall back on. */
const NONE = {
  getSuggestions: async () => null,
  applyCompletion(lines, cursorLine, cursorCol, { value }, prefix) {
    const start = lines[cursorLine].slice(0, cursorCol - prefix.length) + value;
    return {
      lines: lines.with(cursorLine, start + lines[cursorLine].slice(cursorCol)),
      cursorLine,
      cursorCol: start.length,
    };
  },
};

/** @type {(wrap: (current: Provider) => Provider) => void} */
function addAutocompleteProvider(wrap) {
  provider = wrap(state.registry.editing.has("suggestions") ? provider : NONE);
  state.registry.put(state.registry.editing, "suggestions", wrap);
}

/**
 * The host replaces the last word with a suggestion's value, so one that changes more is left out.
 * @type {(before: string, signal: AbortSignal) => Promise<object[]>}
 */
async function suggest(before, signal) {
  const lines = before.split("\n");
  const [row, column, kept] = [lines.length - 1, lines[lines.length - 1].length, before.replace(/(?<=^|\s)\S*$/, "")];
  const { items = [], prefix = "" } = (await provider.getSuggestions(lines, row, column, { signal })) ?? {};
  return items.slice(0, 100).flatMap((item) => {
    const text = provider.applyCompletion([...lines], row, column, item, prefix).lines.join("\n");
    return text.startsWith(kept)
      ? { value: text.slice(kept.length), label: item.label, description: item.description }
      : [];
  });
}

module.exports = { setEditorComponent, edit, addAutocompleteProvider, suggest };
