// node:http, node:https and `dns.lookup`, for a worker that has no sockets.
//
// A client's connection ends at an HTTP server in this process, which passes each request on to `fetch`.
"use strict";
const { isIP } = require("node:net");
const { Duplex, PassThrough, pipeline } = require("node:stream");
const { buffer } = require("node:stream/consumers");
const { notSupported } = require("./failures.cjs");
const { fetch } = require("./fetch.cjs");
const { ask } = require("./wire.cjs");

// These describe one connection, and the host has its own. It also unpacks the body.
const OF_THE_CONNECTION = /^(connection|keep-alive|transfer-encoding|content-length|host|accept-encoding|expect|te)$/i;

/** @type {(origin: string, request: import("node:http").IncomingMessage, response: any) => Promise<void>} */
async function forward(origin, request, response) {
  if (!request.url?.startsWith("/") || request.headers.upgrade)
    throw notSupported("A proxy or a WebSocket", "use HTTP");
  const gone = new AbortController();
  response.on("close", () => gone.abort());
  const body = await buffer(request);
  const headers = Object.entries(request.headers).flatMap(([name, value]) =>
    OF_THE_CONNECTION.test(name) ? [] : [[name, String(value)]],
  );
  const options = { method: request.method, headers, body: body.length ? body : null, signal: gone.signal };
  const answer = await fetch(origin + request.url, { ...options, redirect: "manual" });
  const kept = [...answer.headers].filter(([name]) => !OF_THE_CONNECTION.test(name) && name !== "content-encoding");
  response.writeHead(answer.status, kept.flat()).flushHeaders();
  pipeline(answer.body ?? [], response, () => {});
}

/** One end of a connection, with the methods of a socket that HTTP clients call. */
function socket(/** @type {PassThrough} */ readable, /** @type {PassThrough} */ writable) {
  const end = Duplex.from({ readable, writable });
  /** @type {NodeJS.Timeout | undefined} */
  let timer;
  const same = () => end;
  for (const side of [readable, writable]) side.on("drain", () => timer?.refresh());
  /** @type {(delay: number, listener?: () => void) => Duplex} */
  function setIdleTimeout(delay, listener) {
    clearTimeout(timer);
    timer = delay ? setTimeout(() => end.emit("timeout"), delay) : undefined;
    return listener ? end.once("timeout", listener) : end;
  }
  end.on("close", () => clearTimeout(timer));
  return Object.assign(end, {
    setTimeout: setIdleTimeout,
    setKeepAlive: same,
    setNoDelay: same,
    ref: same,
    unref: same,
  });
}

/** @type {(scheme: "http" | "https") => (...given: any[]) => Duplex} */
const connecting =
  (scheme) =>
  (...given) => {
    const options = given.find((item) => typeof item === "object" && item) ?? {};
    if (options.socketPath || options.path || options.socket || options.cert || options.pfx)
      throw notSupported("A Unix socket, a tunnel or a client certificate", "the host makes each connection");
    const name = given.find((item) => typeof item === "string") ?? options.host ?? "localhost";
    const origin = `${scheme}://${isIP(name) === 6 ? `[${name}]` : name}:${options.port ?? given[0]}`;
    // With no room for data, each write is followed by "drain", which shows that the connection is in use.
    const [there, back] = [0, 1].map(() => new PassThrough({ highWaterMark: 0 }));
    const [client, ours] = [socket(back, there), socket(there, back)];
    require("node:http")
      .createServer({ maxHeaderSize: 1 << 20, requestTimeout: 0, keepAliveTimeout: 0 }, (request, response) =>
        forward(origin, request, response).catch((error) => client.destroy(error)),
      )
      .on("clientError", () => client.destroy(notSupported("A protocol other than HTTP/1", "a worker has no sockets")))
      .emit("connection", ours);
    const ready = given.find((item) => typeof item === "function");
    if (ready) client.once("secureConnect", ready);
    process.nextTick(() => (client.emit("connect"), scheme === "https" && client.emit("secureConnect")));
    return Object.assign(client, { encrypted: scheme === "https", authorized: true });
  };

/** @type {(host: string, options?: any) => Promise<any>} */
async function lookUp(host, options = {}) {
  const wanted = Number(String(options.family ?? options).replace("IPv", "")) || 0;
  try {
    /** @type {string[]} */
    const addresses = isIP(host) ? [host] : await ask("LookUp", { host });
    const found = addresses
      .map((address) => ({ address, family: isIP(address) }))
      .filter(({ family }) => !wanted || family === wanted);
    if (!found.length) throw new Error(`${host} has no such address`);
    return options.all ? found : found[0];
  } catch (error) {
    throw Object.assign(/** @type {Error} */ (error), { code: "ENOTFOUND", hostname: host });
  }
}

/** @type {(host: string, ...rest: any[]) => void} */
function lookup(host, ...rest) {
  const callback = rest.pop();
  lookUp(host, rest[0]).then(
    (found) => process.nextTick(callback, null, found.address ?? found, found.family),
    (error) => process.nextTick(callback, error),
  );
}
Object.assign(lookup, { [require("node:util").promisify.custom]: lookUp });

module.exports = {
  http: { createConnection: connecting("http") },
  tls: { connect: connecting("https") },
  dns: { lookup },
  dnsPromises: { lookup: lookUp },
};
