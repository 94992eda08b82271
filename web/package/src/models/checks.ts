import { abortable, checkSignal } from "../runtime/abort.js";
import { InternalError } from "../runtime/errors.js";
import { refuse } from "../runtime/failure.js";
import { optionsOf, toJson } from "../runtime/json.js";
import type { DeviceOptions } from "../runtime/types.js";
import { connect, locateWasm } from "./connection.js";
import type { KernelCheck, LoadOptions } from "./types.js";

/** How to run {@link checkKernels}. */
export interface CheckOptions extends DeviceOptions, Pick<LoadOptions, "signal" | "wasmUrl" | "workerUrl"> {
  /** Gets each result as it comes. */
  onResult?: (check: KernelCheck) => void;
}

/**
 * Runs every kernel variant on the GPU and on the CPU back end from the same inputs, and times the main ones, in a
 * worker. These are the checks of `brainfloat doctor --full`. The list is empty if no GPU would be used.
 */
export async function checkKernels(options: CheckOptions = {}): Promise<KernelCheck[]> {
  const op = "checkKernels";
  const { signal, onResult, wasmUrl, workerUrl, ...device } = optionsOf(op, options);
  checkSignal(op, signal);
  if (onResult !== undefined && typeof onResult !== "function")
    throw refuse(op, "a function as `onResult`", onResult);
  const parameters = [locateWasm(op, wasmUrl), toJson(op, device)] as const;
  signal?.throwIfAborted();

  const connection = connect(op, workerUrl, (notice) => {
    if ("check" in notice) onResult?.(notice.check);
  });
  try {
    return await abortable(signal, () => connection.request("checkKernels", ...parameters));
  } finally {
    connection.close(() => new InternalError("worker", "the checks have ended"));
  }
}
