// How a step over the network fails, or times out.

import { node, shown } from "../runtime/environment.js";
import { FileError } from "../runtime/errors.js";
import { messageOf } from "../runtime/failure.js";

/** How long a server may stay silent before a request counts as failed. */
export const PATIENCE_MS = 60_000;

/** Waits for one step of a request to `url`. */
export async function overNetwork<T>(url: URL, step: Promise<T>, patienceMs = PATIENCE_MS): Promise<T> {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const silence = new Promise<never>((_, reject) => {
    timer = setTimeout(reject, patienceMs, new Error(`no answer for ${patienceMs / 1000} s`));
  });
  try {
    return await Promise.race([step, silence]);
  } catch (cause) {
    throw networkError(url, cause);
  } finally {
    clearTimeout(timer);
  }
}

export function networkError(url: URL, cause: unknown): FileError {
  if (cause instanceof FileError) return cause;
  const hint = `check the connection${node() ? "" : ", and that the server allows this origin (CORS)"}`;
  // Node says only "fetch failed", and keeps the reason in a cause. Some runtimes repeat the address.
  const inner = (cause as { cause?: { code?: string; message?: string } } | undefined)?.cause;
  const reason = (inner?.message || inner?.code || messageOf(cause)).replace(/\w+:\/\/\S+/g, shown);
  return new FileError("network", `${shown(url)}: the download failed (${reason}); ${hint}`, { cause });
}
