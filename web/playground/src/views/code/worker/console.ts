// Sends what a program prints to the page.

import { duration } from "../../../ui/figures";
import type { Output } from "../protocol";
import { wake } from "./activity";
import { format } from "./describe";
import { withNames } from "./modules";

/** A runaway loop may not flood the page. Errors are counted apart, so that other output cannot crowd them out. */
const LIMITS = { entries: 500, errors: 100 };
const MAX_CHARACTERS = 5000;

const sent = { entries: 0, errors: 0 };

export function send(output: Output): void {
  const kind = output.kind === "error" ? "errors" : "entries";
  const total = ++sent[kind];
  wake();
  if (total <= LIMITS[kind]) postMessage(output);
  else if (total === LIMITS[kind] + 1)
    postMessage({ kind: "warn", text: `Output ends after ${LIMITS[kind]} ${kind}.` });
}

/** Values as the page shows them. */
export function textOf(...values: unknown[]): string {
  const text = withNames(format(...values));
  return text.length > MAX_CHARACTERS ? `${text.slice(0, MAX_CHARACTERS)}…` : text;
}

export function redirectConsole(): void {
  const printer =
    (kind: "log" | "warn" | "error") =>
    (...values: unknown[]) =>
      send({ kind, text: textOf(...values) });
  const [log, warn, error] = [printer("log"), printer("warn"), printer("error")];
  const [counts, starts] = [new Map<string, number>(), new Map<string, number>()];
  const timeLog = (label = "default") => {
    const start = starts.get(label);
    if (start === undefined) warn(`No timer is named ${label}.`);
    else log(`${label}: ${duration((performance.now() - start) / 1000)}`);
  };
  Object.assign(console, {
    log,
    info: log,
    debug: log,
    dir: log,
    table: log,
    trace: log,
    group: log,
    groupCollapsed: log,
    warn,
    error,
    assert(holds: unknown, ...values: unknown[]) {
      if (!holds) error("Assertion failed:", format(...values));
    },
    count(label = "default") {
      const total = (counts.get(label) ?? 0) + 1;
      counts.set(label, total);
      log(`${label}: ${total}`);
    },
    countReset: (label = "default") => counts.delete(label),
    time: (label = "default") => starts.set(label, performance.now()),
    timeLog,
    timeEnd: timeLog,
  } satisfies Partial<Console>);
}
