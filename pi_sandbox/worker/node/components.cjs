// Runs pi-tui components in the worker. The host gets their lines, and sends keys to an open screen.
"use strict";
const fs = require("node:fs");
const { report, unsupported, withoutEffect } = require("./failures.cjs");
const { library } = require("./cache.cjs");
const { state } = require("./state.cjs");
const { HostError, ask, askSync, tell } = require("./wire.cjs");

/** @typedef {import("@earendil-works/pi-tui").Component & {dispose?(): void, focused?: boolean}} Component */

const FRAME_MS = 16;
let screens = 0;

/** With the colours of the user's theme, the only ones that the host tells. @param {string} [name] */
function themeNamed(name) {
  const { colors, ...facts } = askSync("GetTheme");
  return new (library("agent-light").Theme)(colors, {}, "truecolor", name ? { name, appearance: name } : facts);
}

/** The user's theme and the usual keys, also put where Pi's own components look for them. */
function look() {
  if (!state.look) {
    const [pi, tui] = [library("agent-light"), library("tui")];
    state.look = { theme: themeNamed(), keybindings: new pi.KeybindingsManager() };
    pi.setThemeInstance(state.look.theme);
    tui.setKeybindings(state.look.keybindings);
  }
  return state.look;
}

const NO_TERMINAL = "an extension has no access to the terminal";
const nothing = () => {};

/** @type {import("@earendil-works/pi-tui").Terminal} */
const terminal = {
  get columns() {
    return state.facts.columns;
  },
  get rows() {
    return state.facts.rows;
  },
  kittyProtocolActive: false,
  setTitle: (title) => tell("SetTitle", { title }),
  write: () => withoutEffect("tui.terminal.write", NO_TERMINAL),
  drainInput: async () => {},
  moveBy: nothing,
  hideCursor: nothing,
  showCursor: nothing,
  clearLine: nothing,
  clearFromCursor: nothing,
  clearScreen: nothing,
  setProgress: nothing,
  setProgramStatus: nothing,
  // What follows these would wait for keys that never come.
  ...unsupported("tui.terminal", ["start", "stop"], NO_TERMINAL),
};

/**
 * What a component gets in place of the terminal.
 * @type {(draw: () => void) => import("@earendil-works/pi-tui").TUI}
 */
function makeTui(draw) {
  let due = false;
  /** @type {(member: string) => () => () => void} */
  const unheard = (member) => () => (withoutEffect(`tui.${member}`, NO_TERMINAL), nothing);
  return {
    mode: "regular",
    terminal,
    requestRender() {
      if (!due) setTimeout(() => ((due = false), draw()), FRAME_MS);
      due = true;
    },
    renderNow: () => draw(),
    setFocus: (component) => component && Object.assign(component, { focused: true }),
    hasOverlay: () => false,
    hideOverlay: nothing,
    ...unsupported("tui", ["showOverlay"], "an extension shows one ctx.ui.custom() at a time"),
    ...unsupported("tui", ["start", "stop"], NO_TERMINAL),

    children: [],
    fullRedraws: 0,
    render: () => [],
    invalidate: nothing,
    addChild: unheard("addChild"),
    removeChild: nothing,
    clear: nothing,
    addInputListener: unheard("addInputListener"),
    removeInputListener: nothing,
    onTerminalColorSchemeChange: unheard("onTerminalColorSchemeChange"),
    setTerminalColorSchemeNotifications: nothing,
    queryTerminalColors: async () => ({}),
    setSuspendSignalHandler: nothing,
    getShowHardwareCursor: () => false,
    setShowHardwareCursor: nothing,
    getClearOnShrink: () => false,
    setClearOnShrink: nothing,
  };
}

/** @type {(component: Component) => string[]} */
const linesOf = (component) => [...component.render(state.facts.columns)];

/**
 * Other extensions' status is not a footer's to see, and the host goes on showing it.
 * @type {import("@earendil-works/pi-coding-agent").ReadonlyFooterDataProvider}
 */
const footerData = {
  getGitBranch() {
    try {
      return /^ref: refs\/heads\/(.+)/.exec(fs.readFileSync(`${state.load.cwd}/.git/HEAD`, "utf8"))?.[1] ?? "detached";
    } catch {
      return null;
    }
  },
  onBranchChange: () => () => {},
  getExtensionStatuses: () => new Map(),
  getAvailableProviderCount: () =>
    new Set(askSync("ListModels").map((/** @type {any} */ model) => model.provider)).size,
};

/** @type {(key: string, factory: Function, placement?: string) => void} */
function showWidget(key, factory, placement) {
  const [id, { registry }] = [`widget ${key}`, state];
  let shown = "";
  function draw() {
    if (state.views.get(id)?.draw !== draw) return;
    const lines = linesOf(component);
    if (shown !== (shown = JSON.stringify(lines))) tell("SetWidget", { key, lines, placement });
  }
  /** @type {Component} */
  const component = factory(makeTui(draw), look().theme, footerData);
  // Pi draws it with every frame, so it may show the session without ever asking to be drawn.
  const stops = ["turn_end", "agent_settled"].map((event) => registry.subscribe(registry.handlers, event, draw));
  function close() {
    state.views.delete(id);
    for (const stop of stops) stop();
    component.dispose?.();
  }
  state.views.set(id, { draw, close, keys() {} });
  draw();
}

/** @type {(factory: Function, callSignal: AbortSignal) => Promise<any>} */
async function showScreen(factory, callSignal) {
  const screen = ++screens;
  const id = `screen ${screen}`;
  const over = new AbortController();
  /** @type {{value?: unknown, error?: unknown}} */
  let outcome = {};
  /** @type {(end: typeof outcome) => void} */
  const finish = (end) => {
    if (!over.signal.aborted) outcome = end;
    over.abort();
  };
  /** @type {(data?: string) => void} */
  function react(data) {
    if (over.signal.aborted || !state.views.has(id)) return;
    try {
      if (data !== undefined) component.handleInput?.(data);
      if (!over.signal.aborted) tell("Draw", { screen, lines: linesOf(component) });
    } catch (error) {
      finish({ error });
    }
  }
  const { theme, keybindings } = look();
  /** @type {Component} */
  const component = await factory(makeTui(react), theme, keybindings, (/** @type {unknown} */ value) =>
    finish({ value }),
  );
  if ("focused" in component) component.focused = true;
  state.views.set(id, { draw: react, keys: react, close: () => finish({}) });
  const signal = AbortSignal.any([over.signal, callSignal]);
  try {
    const closed = ask("OpenScreen", { screen }, signal);
    react();
    await closed;
    // The host has kept Escape and closed the screen. The component hears of it, to give its own result.
    react("\x1b");
  } catch (error) {
    if (!signal.aborted && !(error instanceof HostError && error.kind === "cancelled")) throw error;
  } finally {
    state.views.delete(id);
    try {
      component.dispose?.();
    } catch (error) {
      report("ui", error);
    }
  }
  if ("error" in outcome) throw outcome.error;
  return outcome.value;
}

module.exports = { look, themeNamed, linesOf, showWidget, showScreen };
