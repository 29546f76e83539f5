// node:worker_threads. A thread sees files as the main one does, which tells the host what the thread was refused.
//
// Each thread runs this file first.
"use strict";
const threads = require("node:worker_threads");

const NAME = "pi-sandbox";
const THREAD_CODE_MB = 32;

function openChannel() {
  const channel = new threads.BroadcastChannel(NAME);
  channel.unref();
  return channel;
}

function adaptWorker() {
  threads.Worker = class Worker extends threads.Worker {
    constructor(/** @type {string | URL} */ file, /** @type {any} */ options = {}) {
      super(file, {
        ...options,
        execArgv: ["--require", __filename, ...(options.execArgv ?? [])],
        // On Node 24 each thread would map 512 MB for compiled code, which the jail's memory cap counts.
        resourceLimits: { codeRangeSizeMb: THREAD_CODE_MB, ...options.resourceLimits },
      });
    }
  };
}

/**
 * In the main thread. Gives a function that passes on at once what the threads have said so far.
 * @type {(load: import("./state.cjs").Load, tell: (name: string, body: object) => void) => () => void}
 */
function watchThreads(load, tell) {
  const channel = openChannel();
  threads.setEnvironmentData(NAME, /** @type {any} */ (load));
  channel.onmessage = (/** @type {any} */ { data }) => tell(data.name, data.body);
  adaptWorker();
  return () => {
    for (let next; (next = threads.receiveMessageOnPort(/** @type {any} */ (channel)));)
      tell(next.message.name, next.message.body);
  };
}

function adaptThread() {
  const { watchFiles, watchPromises } = require("./files.cjs");
  const channel = openChannel();
  const load = /** @type {any} */ (threads.getEnvironmentData(NAME));
  watchFiles(load, (name, body) => channel.postMessage({ name, body }));
  watchPromises(require("node:fs/promises"));
  adaptWorker();
  require("node:module").syncBuiltinESMExports();
}

if (!threads.isMainThread) adaptThread();

module.exports = { watchThreads };
