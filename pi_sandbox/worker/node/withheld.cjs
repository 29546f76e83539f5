// Notices when an extension looks at a value that is missing from its copy of the settings, as it may be a rule.
"use strict";

// As in wire/calls.py.
const WITHHELD = "withheldByPiSandbox";

/** @param {(setting: string) => void} need Called with the name of the top-level setting. */
function watchSettings(need) {
  let isCopying = false;

  /** @param {any} settings */
  function marked(settings) {
    for (const keys of Array.isArray(settings?.[WITHHELD]) ? settings[WITHHELD] : []) {
      const holder = quietly(() => keys.slice(0, -1).reduce((/** @type {any} */ at, key = "") => at?.[key], settings));
      if (typeof holder !== "object" || !holder) continue;
      const [key, usual] = [keys.at(-1), { enumerable: true, configurable: true }];
      const rest = holder[key];
      Object.defineProperty(holder, key, {
        ...usual,
        get: () => (isCopying || need(keys[0]), rest),
        set: (value) => void Object.defineProperty(holder, key, { ...usual, value, writable: true }),
      });
    }
    return settings;
  }

  /** @type {<T>(work: () => T) => T} */
  function quietly(work) {
    const before = isCopying;
    isCopying = true;
    try {
      return work();
    } finally {
      isCopying = before;
    }
  }

  // A copy of the whole settings has the list too, so it can be watched in turn.
  /** @type {ProxyHandler<any>} */
  const copying = {
    apply: (copy, self, given) =>
      given[0]?.[WITHHELD] ? marked(quietly(() => copy.apply(self, given))) : copy.apply(self, given),
  };
  JSON.parse = new Proxy(JSON.parse, { apply: (parse, self, given) => marked(Reflect.apply(parse, self, given)) });
  JSON.stringify = new Proxy(JSON.stringify, copying);
  globalThis.structuredClone = new Proxy(structuredClone, copying);
}

module.exports = { WITHHELD, watchSettings };
