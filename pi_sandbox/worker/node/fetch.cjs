// `fetch` through the host, which checks each request and each redirect against the extension's permissions.
"use strict";
const { notSupported } = require("./failures.cjs");
const { NO_KEY } = require("./models.cjs");
const { HostError, ask, tell, newStream } = require("./wire.cjs");

const MAX_REDIRECTS = 20;
const REDIRECTS = [301, 302, 303, 307, 308];
const WITHOUT_BODY = [204, 205, 304];
// Read ahead, so that a short response that nobody reads does not stay open in the host.
const READ_AHEAD_BYTES = 1 << 20;
// The host refuses more.
const MAX_OPEN = 32;
/** @type {Set<number>} */
const open = new Set();
/** @type {(() => void)[]} */
const queued = [];

/** @type {(signal: AbortSignal) => Promise<number>} */
async function freeStream(signal) {
  while (open.size >= MAX_OPEN) {
    signal.throwIfAborted();
    await new Promise((resolve) => {
      queued.push(() => resolve(null));
      signal.addEventListener("abort", resolve, { once: true });
    });
  }
  const stream = newStream();
  open.add(stream);
  return stream;
}

/** @param {number} stream */
function close(stream) {
  if (open.delete(stream)) tell("StreamClose", { stream });
  for (const wake of queued.splice(0)) wake();
}

/** @type {(error: unknown) => unknown} */
const asFetchError = (error) =>
  error instanceof HostError ? new TypeError(`fetch failed: ${error.message}`, { cause: error }) : error;

/** @type {(stream: number, signal: AbortSignal) => ReadableStream<Uint8Array>} */
function bodyOf(stream, signal) {
  /** @type {import("node:stream/web").UnderlyingSource<Uint8Array>} */
  const source = {
    async pull(controller) {
      try {
        const data = await ask("StreamRead", { stream }, signal);
        if (data.length) return controller.enqueue(new Uint8Array(data));
        close(stream);
        controller.close();
      } catch (error) {
        close(stream);
        throw asFetchError(error);
      }
    },
    cancel: () => close(stream),
  };
  return new ReadableStream(source, { highWaterMark: READ_AHEAD_BYTES, size: (data) => data.length });
}

/** @type {typeof globalThis.fetch} */
async function fetch(input, init) {
  const request = new Request(input, init);
  const { headers, redirect } = request;
  const signal = init?.signal ?? request.signal;
  let [url, method] = [new URL(request.url), request.method];
  if (`${url} ${[...headers]}`.includes(NO_KEY))
    throw notSupported("Sending a provider's key with fetch", "the host keeps the key, and complete() needs none");
  let body = Buffer.from(await request.arrayBuffer()).toString("base64");
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const stream = await freeStream(signal);
    url.hash = "";
    const head = await ask("HttpOpen", { stream, method, url, headers: [...headers], body }, signal).catch((error) => {
      close(stream);
      throw asFetchError(error);
    });
    const answer = { status: head.status, headers: new Headers(head.headers) };
    const location = REDIRECTS.includes(head.status) && redirect !== "manual" && answer.headers.get("location");
    const isEmpty = location || method === "HEAD" || WITHOUT_BODY.includes(head.status);
    if (isEmpty) close(stream);
    if (!location) {
      const response = new Response(isEmpty ? null : bodyOf(stream, signal), answer);
      return Object.defineProperties(response, { url: { value: url.href }, redirected: { value: redirects > 0 } });
    }
    if (redirect === "error") throw new TypeError(`fetch failed: ${url} redirects`);
    const next = new URL(location, url);
    if (next.origin !== url.origin) for (const name of ["authorization", "cookie"]) headers.delete(name);
    if ((head.status === 303 && method !== "HEAD") || (head.status < 303 && method === "POST")) {
      [method, body] = ["GET", ""];
      headers.delete("content-type");
    }
    url = next;
  }
  throw new TypeError(`fetch failed: more than ${MAX_REDIRECTS} redirects`);
}

module.exports = { fetch };
