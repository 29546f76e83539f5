// The conversation as `context` handlers see it. It travels as the patches of wire/history.py.
//
// Handlers get copies that share their strings with what the host sent, so finding what was changed costs
// a comparison per field, whatever its size. A copy is used again for as long as it is left unchanged.
"use strict";

/** @typedef {{original: any, copy?: any}} Message */
/** @type {Message[]} */
let sent = [];

/** @type {(value: any) => any} */
function copy(value) {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(copy);
  const twin = { ...value };
  for (const key in twin) twin[key] = copy(twin[key]);
  return twin;
}

/** @type {(a: any, b: any) => boolean} */
function same(a, b) {
  if (a === b) return true;
  if (typeof a !== "object" || typeof b !== "object" || !a || !b || Array.isArray(a) !== Array.isArray(b)) return false;
  if (Array.isArray(a)) return a.length === b.length && a.every((item, index) => same(item, b[index]));
  let surplus = 0;
  for (const _ in b) surplus++;
  for (const key in a) {
    if (!same(a[key], b[key])) return false;
    surplus--;
  }
  return surplus === 0;
}

/** @param {any[]} patch */
function advance(patch) {
  /** @type {Message[]} */
  const now = [];
  for (const item of patch) {
    if (!Array.isArray(item)) now.push({ original: item });
    else for (let position = item[0]; position < item[0] + item[1]; position++) now.push(sent[position]);
  }
  sent = now;
  /** @type {Map<unknown, number>} */
  const positions = new Map();
  const messages = now.map((message, position) => {
    const { original } = message;
    if (!same(original, message.copy) || positions.has(message.copy))
      // A message answers to `type` as well as to `role`, without that being sent anywhere.
      message.copy = Object.defineProperty(copy(original), "type", { value: original.role, writable: true });
    positions.set(message.copy, position);
    return message.copy;
  });

  /** @param {any[]} result */
  function patchTo(result) {
    /** @type {any[]} */
    const answer = [];
    for (const message of result) {
      const position = positions.get(message);
      const last = answer.at(-1);
      if (position === undefined || !same(now[position].original, message)) answer.push(message);
      else if (Array.isArray(last) && last[0] + last[1] === position) last[1] += 1;
      else answer.push([position, 1]);
    }
    return answer;
  }

  return { messages, patchTo };
}

module.exports = { advance };
