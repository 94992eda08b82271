import { refuse } from "./failure.js";

export function checkCallback(op: string, name: string, callback: unknown): void {
  if (callback === undefined || typeof callback === "function") return;
  throw refuse(op, `a function as \`${name}\``, callback);
}

export function checkSignal(op: string, signal: unknown): void {
  const valid = signal === undefined || Object.prototype.toString.call(signal) === "[object AbortSignal]";
  if (!valid) throw refuse(op, "an AbortSignal as `signal`", signal);
}

/** Runs `work` unless the signal has fired, and stops waiting for it as soon as it does. */
export async function abortable<T>(signal: AbortSignal | undefined, work: () => Promise<T>): Promise<T> {
  signal?.throwIfAborted();
  let abort!: (event: Event) => void;
  const aborted = new Promise<unknown>((resolve) => signal?.addEventListener("abort", (abort = resolve)));
  try {
    const result = await Promise.race([work(), aborted]);
    signal?.throwIfAborted();
    return result as T;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}
