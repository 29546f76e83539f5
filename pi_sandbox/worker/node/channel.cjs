// The channel of `child_process.fork`: Node at the other end sends and reads one line of JSON for each message.
"use strict";
const { notSupported } = require("./failures.cjs");

/**
 * Gives a `ChildProcess` the members for messages.
 * @type {(child: any, socket: import("node:stream").Duplex) => void}
 */
function attachChannel(child, socket) {
  function disconnected() {
    if (!child.connected) return;
    child.connected = false;
    process.nextTick(() => child.emit("disconnect"));
  }
  /** @type {(message: unknown, ...rest: any[]) => boolean} */
  function send(message, ...rest) {
    const emitError = (/** @type {unknown} */ error) => error && child.emit("error", error);
    const done = typeof rest.at(-1) === "function" ? rest.pop() : emitError;
    if (rest[0]) throw notSupported("Sending a socket to a program", "an extension has no sockets");
    if (child.connected) socket.write(`${JSON.stringify(message)}\n`, (error) => done(error ?? null));
    else process.nextTick(done, Object.assign(new Error("Channel closed"), { code: "ERR_IPC_CHANNEL_CLOSED" }));
    return child.connected;
  }
  const channel = { ref() {}, unref() {} };
  Object.assign(child, { connected: true, channel, send, disconnect: () => (socket.end(), disconnected()) });
  let unfinished = "";
  socket.setEncoding("utf8").on("data", (text) => {
    const lines = text.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) child.emit("message", JSON.parse(line));
  });
  for (const event of ["end", "error", "close"]) socket.on(event, disconnected);
}

module.exports = { attachChannel };
