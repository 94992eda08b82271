// What a program can import from "playground".

import { send } from "./console";

const MAX_POINTS = 100_000;
const MAX_LINES = 8;

/** Draws named lines against `x`, or else against their index. */
export function plot(
  title: unknown,
  lines: unknown,
  { x, log }: { x?: ArrayLike<number>; log?: unknown } = {},
): void {
  const entries = Object.entries(Object(lines) as Record<string, ArrayLike<number> | undefined>);
  const length = x?.length ?? entries[0]?.[1]?.length ?? 0;
  const fits = entries.length <= MAX_LINES && length > 0 && length <= MAX_POINTS;
  if (!fits || entries.length === 0 || entries.some(([, line]) => line?.length !== length)) {
    const limits = `up to ${MAX_LINES} arrays of one length, from 1 to ${MAX_POINTS}`;
    throw new TypeError(`plot: expected a title and an object such as { loss: [3, 2, 1] }, with ${limits}`);
  }
  const numbers = (values: ArrayLike<number> = []) => Array.from(values, Number);
  send({
    kind: "plot",
    title: String(title),
    xs: x ? numbers(x) : Array.from({ length }, (_, i) => i),
    lines: Object.fromEntries(entries.map(([name, line]) => [name, numbers(line)])),
    log: Boolean(log),
  });
}

/** Shows how long `work` took, and gives its result. */
export async function time<T>(label: unknown, work: () => T | Promise<T>): Promise<T> {
  const start = performance.now();
  const result = await work();
  send({ kind: "time", label: String(label), seconds: (performance.now() - start) / 1000 });
  return result;
}
