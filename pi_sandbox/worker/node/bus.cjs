// `pi.events`. Inside the worker it is Pi's: at once, and with any value. Other extensions get JSON, through the host.
"use strict";
const { report } = require("./failures.cjs");
const { state } = require("./state.cjs");
const { tell } = require("./wire.cjs");

/** @typedef {import("./state.cjs").Registry} Registry */

/** @type {(registry: Registry, topic: string, data: unknown) => Promise<unknown>} */
const hear = (registry, topic, data) =>
  Promise.all((registry.listeners.get(topic) ?? []).map(async (listener) => listener?.(data)));

/** @type {(registry: Registry) => import("@earendil-works/pi-coding-agent").EventBus} */
const makeBus = (registry) => ({
  on: (topic, listener) => registry.subscribe(registry.listeners, topic, listener),
  emit(topic, data) {
    try {
      tell("Publish", { topic, data });
    } catch (error) {
      // A value with a cycle, which may well be meant for the extension's own listeners alone.
      if (!registry.listeners.get(topic)?.some(Boolean)) throw error;
    }
    hear(registry, topic, data).catch((error) => report(`bus ${topic}`, error));
  },
});

/** @type {(message: {topic: string, sender: string, data: unknown}) => unknown} */
const receive = ({ topic, sender, data }) => sender === state.load.name || hear(state.registry, topic, data);

module.exports = { makeBus, receive };
