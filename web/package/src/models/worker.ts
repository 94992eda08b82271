// The worker's entry point: one model on one device, answering one request at a time.

import { node } from "../runtime/environment.js";
import { toFailure } from "../runtime/failure.js";
import type { Reply, Request } from "./protocol.js";
import { Session } from "./session.js";

const port = (node()?.threads.parentPort ?? globalThis) as unknown as MessagePort;
const post = (reply: Reply) => port.postMessage(reply);
const session = new Session((notice) => post({ notice }));
let queue = Promise.resolve();

port.addEventListener("message", ({ data }: MessageEvent<Request>) => {
  if ("close" in data) {
    void session.close().finally(() => port.close());
    return;
  }
  const { id, method, parameters } = data;
  queue = queue.then(async () => {
    try {
      post({ id, result: await (session[method] as (...parameters: unknown[]) => unknown)(...parameters) });
    } catch (error) {
      post({ id, failure: toFailure(error) });
    }
  });
});

post({ started: true });
// Held for life, so that the page learns of this worker's end by getting it.
if (!node() && "locks" in navigator) {
  const lock = `brainfloat worker ${crypto.randomUUID()}`;
  navigator.locks.request(lock, () => new Promise(() => post({ lock }))).catch(() => undefined);
}
