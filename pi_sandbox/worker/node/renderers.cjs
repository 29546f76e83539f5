// Draws an extension's tool calls, tool results, messages and entries as lines.
"use strict";
const { linesOf, look } = require("./components.cjs");
const { library } = require("./cache.cjs");
const { state } = require("./state.cjs");

const CALLS_REMEMBERED = 100;
/** @type {Map<string, {args: unknown, state: object}>} What the two renderers of a tool call share. */
const calls = new Map();

/** @type {(id: string, args?: unknown) => {args: any, state: object}} */
function remembered(id, args) {
  const call = calls.get(id) ?? { args: {}, state: {} };
  if (args) call.args = args;
  calls.set(id, call);
  if (calls.size > CALLS_REMEMBERED) calls.delete([...calls.keys()][0]);
  return call;
}

/** @type {(call: {kind: string, name: string, subject: any, expanded: boolean}) => string[] | null} */
function render({ kind, name, subject, expanded }) {
  const { theme } = look();
  const { keyHint, keyText } = library("agent-light");
  const options = { expanded, outputPad: 0, keyHint, keyText };
  let component;
  if (kind === "message" || kind === "entry") {
    component = state.registry.renderers[kind].get(name)?.(subject, options, theme);
  } else {
    const tool = state.registry.tools.get(name);
    const toolCallId = subject.toolCallId ?? subject.id;
    const context = {
      ...options,
      ...remembered(toolCallId, subject.arguments),
      toolCallId,
      cwd: state.load.cwd,
      isError: Boolean(subject.isError),
      isPartial: false,
      argsComplete: true,
      executionStarted: true,
      showImages: false,
      lastComponent: undefined,
      durationMs: undefined,
      invalidate() {},
    };
    component =
      kind === "tool_call"
        ? tool?.renderCall?.(context.args, theme, context)
        : tool?.renderResult?.(subject, { expanded, isPartial: false }, theme, context);
  }
  return component ? linesOf(component) : null;
}

module.exports = { render };
