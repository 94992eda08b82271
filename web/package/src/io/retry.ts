// When a request is made again, and how long to wait before it.

import { FileError } from "../runtime/errors.js";

const RETRIES = 3;
/** The pause before the first retry. Each later one is twice as long. */
const BACKOFF_MS = 250;
/** The most that one request waits in all when a server asks for it. The Hub counts requests over this time. */
const MAX_WAIT_SECONDS = 300;

/** A server's answer that is not OK. */
export class Refusal extends FileError {
  readonly status: number;
  /** When the server wants to be asked again, if it says. */
  readonly waitSeconds: number | undefined;

  constructor(code: FileError["code"], message: string, { status, headers }: Response) {
    super(code, message);
    this.status = status;
    this.waitSeconds = requestedWait(headers);
  }
}

interface Persistence {
  /** Hears of each wait that a server asks for. */
  note?: (message: string) => void;
  retries?: number;
  /** How far the work has come. An attempt that gets further than any before it does not count as a failure. */
  progress?: () => number;
}

/** Runs `once` again after failures that may pass. */
export async function persist<T>(once: () => Promise<T>, persistence: Persistence = {}): Promise<T> {
  const { note, progress, retries = RETRIES } = persistence;
  let furthest = progress?.() ?? 0;
  let waited = 0;
  for (let failures = 0; ; failures++) {
    let pause: number;
    try {
      return await once();
    } catch (error) {
      if (progress && progress() > furthest) {
        furthest = progress();
        failures = 0;
      }
      if (!mayPass(error) || failures === retries) throw error;
      const wait = error instanceof Refusal ? error.waitSeconds : undefined;
      pause = wait === undefined ? BACKOFF_MS << failures : wait * 1000;
      if (wait !== undefined) {
        waited += wait;
        if (waited > MAX_WAIT_SECONDS) {
          const limit = `try again in ${wait} s, since a load waits at most ${MAX_WAIT_SECONDS} s`;
          throw new FileError("network", `${error.message}; ${limit}`);
        }
        note?.(`waiting ${wait} s for ${error.message}`);
      }
    }
    await sleep(pause);
  }
}

export function sleep(milliseconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

function mayPass(error: unknown): error is FileError {
  if (error instanceof Refusal) return error.status === 408 || error.status === 429 || error.status >= 500;
  return error instanceof FileError && error.code === "network";
}

/** The longer of the waits in `Retry-After` and in `RateLimit`, which reads `"resolvers";r=0;t=8`. */
function requestedWait(headers: Headers): number | undefined {
  const after = headers.get("retry-after")?.trim() ?? "";
  const waits = [/^\d+$/.test(after) ? Number(after) : Math.ceil((Date.parse(after) - Date.now()) / 1000)];
  for (const quota of headers.get("ratelimit")?.split(",") ?? []) {
    const isUsedUp = !/;\s*r=0*[1-9]/.test(quota);
    if (isUsedUp) waits.push(Number(/;\s*t=(\d+)/.exec(quota)?.[1]));
  }
  const stated = waits.filter((wait) => !Number.isNaN(wait));
  // A server that rounds down says 0 just before the time is up.
  return stated.length > 0 ? Math.max(1, ...stated) : undefined;
}
