// Options on their way into wasm, and reports on their way out.

import { camelCase, refuse } from "./failure.js";

/** Checks that options are an object, before they are taken apart. */
export function optionsOf<T extends object>(op: string, options: T): T {
  if (Object.prototype.toString.call(options) === "[object Object]") return options;
  throw refuse(op, "an object of options", options);
}

/** Refuses what is left over of options that wasm never sees. */
export function noMoreOptions(op: string, rest: object): void {
  const [unknown] = Object.keys(rest);
  if (unknown !== undefined) throw refuse(op, "known options", unknown);
}

/** Options as JSON, for the core to check. Refuses here what JSON would drop or change. */
export function toJson(op: string, options: object): string {
  return stringify(op, optionsOf(op, options), (key, value) => {
    const kept = ["string", "boolean", "object", "undefined"].includes(typeof value);
    if (kept || Number.isFinite(value)) return value;
    throw refuse(op, `a valid \`${key}\``, value);
  });
}

/** `JSON.stringify`, with an error of ours for a circle or a bigint. */
export function stringify(
  op: string,
  data: unknown,
  check?: (key: string, value: unknown) => unknown,
): string {
  try {
    return JSON.stringify(data, check);
  } catch (error) {
    throw error instanceof TypeError ? refuse(op, "plain data", error.message.split("\n")[0]) : error;
  }
}

/** A report, with the command line's keys in camelCase. */
export function fromJson(json: string): unknown {
  return JSON.parse(json, (name, value: unknown) => {
    if (name === "metadata") return value; // its keys are the file's own
    if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [camelCase(key), item]));
  });
}
