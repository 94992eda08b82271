// Calls into either wasm build, and turns what it throws into our errors.

import { BrainfloatError, InternalError } from "./errors.js";
import { type Failure, toError } from "./failure.js";

/** Rejects each call that is waiting for wasm. */
const pending = new Set<(error: Error) => void>();
let lastPanic: string | undefined;

/** Hears of a panic. The wasm that panicked settles no promise, so its pending calls fail here. */
export function reportPanic(message: string): void {
  lastPanic = message;
  for (const reject of pending) reject(bug(message));
}

function bug(message: string, cause?: unknown): InternalError {
  return new InternalError("internal", `brainfloat has a bug, please report it: ${message}`, { cause });
}

function revive(caught: unknown): unknown {
  if (caught instanceof BrainfloatError) return caught;
  if (caught instanceof WebAssembly.RuntimeError) return bug(lastPanic ?? caught.message, caught);
  if (caught instanceof Error) return caught;
  const failure = caught as Failure & { thrown?: unknown };
  return "thrown" in failure ? failure.thrown : toError(failure);
}

/** Makes a call into wasm. */
export function call<T>(work: () => T): T {
  try {
    return work();
  } catch (caught) {
    throw revive(caught);
  }
}

/** Makes a call into wasm that gives a promise. It starts at once, and every error is a rejection. */
export async function callAsync<T>(work: () => Promise<unknown>): Promise<T> {
  let abandon!: (error: Error) => void;
  try {
    return (await new Promise<unknown>((resolve, reject) => {
      pending.add((abandon = reject));
      work().then(resolve, reject);
    })) as T;
  } catch (caught) {
    throw revive(caught);
  } finally {
    pending.delete(abandon);
  }
}
