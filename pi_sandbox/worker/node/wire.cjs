// The worker's end of the pipes: the frames of wire/frames.py, in on descriptor 3 and out on 4.
"use strict";
const fs = require("node:fs");
const net = require("node:net");
const { setImmediate } = require("node:timers");
const { library } = require("./cache.cjs");

const [CALL, REPLY, ERROR, CANCEL] = [0, 1, 2, 3];
const [READ_FD, WRITE_FD] = [3, 4];

/** @typedef {[kind: number, id: number, name: string, body: any]} Frame */
/** @typedef {{message: string, kind?: string, traceback?: string}} Problem */

class HostError extends Error {
  /** @param {Problem} problem */
  constructor({ message, kind = "failed" }) {
    super(message);
    this.kind = kind;
  }
}

const codec = new (library("msgpack").Packr)({ useRecords: false, variableMapSize: true, int64AsType: "number" });
const chunk = Buffer.allocUnsafe(1 << 16);
const header = Buffer.alloc(4);
/** The part of a frame being filled: its length, then its content. */
let [part, filled] = [header, 0];
/** @type {Frame[]} */
const arrived = [];
/** @type {Map<number, (frame: Frame) => void>} */
const waiting = new Map();
let lastId = 0;
/** @type {{serve(id: number, name: string, body: any): void, cancel(id: number): void}} */
let server;

/**
 * JSON has dropped `undefined` and the like. This mends what it lets through and msgpack would get wrong.
 * @type {(key: string, value: unknown) => unknown}
 */
function mend(_, value) {
  if (typeof value === "string") return value.toWellFormed();
  // A timestamp would otherwise go out as a float.
  if (typeof value === "number" && Number.isSafeInteger(value) && (value | 0) !== value) return BigInt(value);
  return value;
}

// A lone surrogate, or a number that may pass 32 bits.
const NEEDS_MENDING = /\\ud[89a-f]|\d{10}/;

/** @param {Frame} frame */
function send(...frame) {
  const json = JSON.stringify(frame);
  const content = codec.pack(JSON.parse(json, NEEDS_MENDING.test(json) ? mend : undefined));
  const data = Buffer.concat([Buffer.alloc(4), content]);
  data.writeUInt32BE(content.length);
  for (let written = 0; written < data.length;) written += fs.writeSync(WRITE_FD, data, written);
}

/** @param {number} size How much of `chunk` a read has filled. */
function split(size) {
  if (size === 0) process.exit(0);
  for (let position = 0; position < size;) {
    const copied = chunk.copy(part, filled, position, size);
    position += copied;
    filled += copied;
    if (filled < part.length) break;
    if (part !== header) arrived.push(codec.unpack(part));
    [part, filled] = [part === header ? Buffer.allocUnsafe(header.readUInt32BE()) : header, 0];
  }
}

function dispatch() {
  for (let frame; (frame = arrived.shift());) {
    const [kind, id, name, body] = frame;
    if (kind === CALL) server.serve(id, name, body);
    else if (kind === CANCEL) server.cancel(id);
    else {
      waiting.get(id)?.(frame);
      return dispatchLater();
    }
  }
}

/** After an answer, the code that waited for it goes on before the next frame is served. */
function dispatchLater() {
  if (arrived.length) setImmediate(dispatch);
}

/** @param {typeof server} methods */
function listen(methods) {
  server = methods;
  const callback = (/** @type {number} */ size) => (split(size), dispatch(), true);
  const options = { fd: READ_FD, readable: true, writable: false, onread: { buffer: chunk, callback } };
  new net.Socket(options).on("close", () => process.exit(0));
}

/**
 * Request without wanting an answer. The host reports a failure to the user.
 * @type {(name: string, body?: object) => void}
 */
const tell = (name, body = {}) => send(CALL, 0, name, body);

/**
 * Rejects with a HostError, or with the signal's reason.
 * @type {(name: string, body?: object, signal?: AbortSignal) => Promise<any>}
 */
const ask = (name, body = {}, signal) =>
  new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const id = ++lastId;
    send(CALL, id, name, body);
    const cancel = () => {
      waiting.delete(id);
      send(CANCEL, id, "", null);
      reject(signal?.reason);
    };
    signal?.addEventListener("abort", cancel, { once: true });
    waiting.set(id, ([kind, , , answer]) => {
      waiting.delete(id);
      signal?.removeEventListener("abort", cancel);
      kind === REPLY ? resolve(answer) : reject(new HostError(answer));
    });
  });

/**
 * Block until the answer has come, for Pi's synchronous getters. Other frames keep their order and wait.
 * @type {(name: string, body?: object) => any}
 */
function askSync(name, body = {}) {
  const id = ++lastId;
  send(CALL, id, name, body);
  const sleeper = new Int32Array(new SharedArrayBuffer(4));
  for (let pause = 0.02; ; pause = Math.min(pause * 1.5, 10)) {
    const position = arrived.findIndex((frame) => frame[1] === id && (frame[0] === REPLY || frame[0] === ERROR));
    if (position >= 0) {
      const [[kind, , , answer]] = arrived.splice(position, 1);
      dispatchLater();
      if (kind === ERROR) throw new HostError(answer);
      return answer;
    }
    try {
      split(fs.readSync(READ_FD, chunk));
      pause = 0.02;
    } catch (error) {
      // The event loop needs the descriptor not to block.
      if (/** @type {NodeJS.ErrnoException} */ (error).code !== "EAGAIN") throw error;
      Atomics.wait(sleeper, 0, 0, pause);
    }
  }
}

/** @type {(id: number, value: unknown) => void} */
const reply = (id, value) => send(REPLY, id, "", value);
/** @type {(id: number, problem: Problem) => void} */
const fail = (id, problem) => send(ERROR, id, "", problem);

let lastStream = 0;
/** All that the worker opens in the host shares one series of numbers. */
const newStream = () => ++lastStream;

module.exports = { HostError, newStream, listen, tell, ask, askSync, reply, fail };
