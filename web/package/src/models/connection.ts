// The page's end of a model's worker. Every request settles, whatever becomes of the worker.

import { PATIENCE_MS } from "../io/network.js";
import { asset, locate, node } from "../runtime/environment.js";
import { InternalError } from "../runtime/errors.js";
import { messageOf, toError } from "../runtime/failure.js";
import type { Methods, Notice, Reply, Request } from "./protocol.js";

/** How long a worker gets to destroy its device in good order. */
const GRACE_MS = 1000;

interface Thread {
  post(request: Request): void;
  /** In Node, only a worker that owes a reply keeps the process alive. */
  setBusy(busy: boolean): void;
  terminate(): void;
}

function spawn(url: URL, receive: (reply: Reply) => void, die: (cause: string) => void): Thread {
  const builtIn = node();
  if (builtIn) {
    // Flags that suit the main script, such as --input-type, can stop a worker.
    const worker = new builtIn.threads.Worker(url, { execArgv: [] });
    worker.on("message", receive);
    worker.on("error", (error) => die(messageOf(error)));
    worker.on("exit", () => die("it exited"));
    return {
      post: (request) => worker.postMessage(request),
      setBusy: (busy) => (busy ? worker.ref() : worker.unref()),
      terminate: () => void worker.terminate(),
    };
  }
  // A worker's script has to be of the page's origin, but may import from another.
  const loader = new Blob([`import ${JSON.stringify(url.href)};`], { type: "text/javascript" });
  const proxy = url.origin === location.origin ? undefined : URL.createObjectURL(loader);
  const worker = new Worker(proxy ?? url, { type: "module", name: "brainfloat" });
  const silence = setTimeout(die, PATIENCE_MS, `${url.href} did not start in ${PATIENCE_MS / 1000} s`);
  worker.onmessage = ({ data }: MessageEvent<Reply>) => {
    clearTimeout(silence);
    receive(data);
  };
  worker.onerror = (event) => {
    event.preventDefault();
    die(event.message || `${url.href} did not load; check that it is served, and allowed by worker-src`);
  };
  return {
    post: (request) => worker.postMessage(request),
    setBusy: () => undefined,
    terminate() {
      clearTimeout(silence);
      worker.terminate();
      if (proxy) URL.revokeObjectURL(proxy);
    },
  };
}

const forgotten = new FinalizationRegistry<() => void>((close) => close());

export class Connection {
  /** Hears what the worker says unasked. */
  onNotice: ((notice: Notice) => void) | undefined;
  readonly #thread: Thread;
  #jobs = 0;
  readonly #pending = new Map<number, Record<"resolve" | "reject", (value: unknown) => void>>();
  #requests = 0;
  #closed: { reason: () => unknown } | undefined;

  constructor(workerUrl = asset(new URL("./worker.js", import.meta.url))) {
    try {
      this.#thread = spawn(workerUrl, this.#receive.bind(this), this.#die.bind(this));
    } catch (cause) {
      throw new InternalError("worker", `could not start a worker: ${messageOf(cause)}`, { cause });
    }
  }

  /** A number for an answer, a run or an evaluation in the worker. */
  newJob(): number {
    return this.#jobs++;
  }

  /** The worker answers requests one at a time, in order. */
  request<Name extends keyof Methods>(
    method: Name,
    ...parameters: Parameters<Methods[Name]>
  ): Promise<Awaited<ReturnType<Methods[Name]>>> {
    return new Promise((resolve, reject) => {
      if (this.#closed) throw this.#closed.reason();
      const id = this.#requests++;
      this.#thread.post({ id, method, parameters });
      this.#pending.set(id, { resolve: resolve as (result: unknown) => void, reject });
      this.#thread.setBusy(true);
    });
  }

  /** Ends the worker once `owner` has been collected. */
  closeAfter(owner: object, reason: () => unknown): void {
    const close = () => this.close(reason);
    // Requests are answered in order, so this one waits for any that are pending.
    forgotten.register(owner, () => void this.request("forget", this.newJob()).then(close, close));
  }

  /** Ends the worker. Pending and later requests fail with what `reason` gives. */
  close(reason: () => unknown): void {
    if (this.#closed) return;
    this.#closed = { reason };
    this.onNotice = undefined;
    for (const { reject } of this.#pending.values()) reject(reason());
    this.#pending.clear();
    this.#thread.setBusy(false);
    this.#thread.post({ close: true });
    const timer = setTimeout(() => this.#thread.terminate(), GRACE_MS);
    (timer as Partial<NodeJS.Timeout>).unref?.();
  }

  #receive(reply: Reply): void {
    if ("started" in reply) return;
    if ("lock" in reply) {
      // A browser has no event for the end of a worker, but it does free the worker's locks.
      navigator.locks.request(reply.lock, () => this.#die("it ended")).catch(() => undefined);
    } else if ("notice" in reply) {
      this.onNotice?.(reply.notice);
    } else {
      const waiting = this.#pending.get(reply.id);
      this.#pending.delete(reply.id);
      this.#thread.setBusy(this.#pending.size > 0);
      if ("result" in reply) return waiting?.resolve(reply.result);
      waiting?.reject(toError(reply.failure));
      if (reply.failure.code === "internal") this.#die(reply.failure.message);
    }
  }

  #die(cause: string): void {
    this.close(
      () => new InternalError("worker", `the model's worker stopped (${cause}); load the model again`),
    );
  }
}

/** The address of the worker's wasm file, which the user may have given. */
export function locateWasm(op: string, url: string | URL | undefined): string {
  return (url === undefined ? asset(new URL("./models.wasm", import.meta.url)) : locate(op, url)).href;
}

/** Starts a worker. If `onNotice` throws, that ends it. */
export function connect(
  op: string,
  workerUrl: string | URL | undefined,
  onNotice: (notice: Notice) => void,
): Connection {
  const connection = new Connection(workerUrl === undefined ? undefined : locate(op, workerUrl));
  connection.onNotice = (notice) => {
    try {
      onNotice(notice);
    } catch (error) {
      connection.close(() => error);
    }
  };
  return connection;
}
