// The worker's entry point: one model on one device, answering one request at a time.

import { node } from "../runtime/environment.js";
import { toFailure } from "../runtime/failure.js";
import type { Reply, Request } from "./protocol.js";
import { Session } from "./session.js";

/** The worker counts as idle after so long without a request. */
const IDLE_MS = 1000;

const port = (node()?.threads.parentPort ?? globalThis) as unknown as MessagePort;
const post = (reply: Reply) => port.postMessage(reply);
const session = new Session((notice) => post({ notice }));
let queue = Promise.resolve();
let resting: ReturnType<typeof setTimeout> | undefined;
let unanswered = 0;

port.addEventListener("message", ({ data }: MessageEvent<Request>) => {
  clearTimeout(resting);
  if ("close" in data) {
    void session.close().finally(() => port.close());
    return;
  }
  const { id, method, parameters } = data;
  unanswered++;
  queue = queue.then(async () => {
    try {
      post({ id, result: await (session[method] as (...parameters: unknown[]) => unknown)(...parameters) });
    } catch (error) {
      post({ id, failure: toFailure(error) });
    }
    if (--unanswered === 0) resting = setTimeout(() => session.rest(), IDLE_MS);
  });
});

post({ started: true });
// Held for life, so that the page learns of this worker's end by getting it.
if (!node() && "locks" in navigator) {
  const lock = `brainfloat worker ${crypto.randomUUID()}`;
  navigator.locks.request(lock, () => new Promise(() => post({ lock }))).catch(() => undefined);
}
