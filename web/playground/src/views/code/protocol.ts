import type { DeviceOptions } from "brainfloat";

export interface Program {
  code: string;
  backend: DeviceOptions["backend"];
  isSandboxed: boolean;
}

export interface Listeners {
  /** An {@link Output}, unless the program has posted something else. */
  onOutput: (output: unknown) => void;
  onFailure: (message: string | undefined) => void;
}

export type Output =
  | { kind: "log" | "warn" | "error"; text: string }
  | { kind: "time"; label: string; seconds: number }
  | { kind: "plot"; title: string; xs: number[]; lines: Record<string, number[]>; log: boolean }
  | { kind: "end"; seconds: number; failed: boolean };

/** Whether a message is one that the page can show as text and numbers. A program may post anything. */
export function isOutput(message: unknown): message is Output {
  const { kind, text, label, title, seconds, xs, lines } = Object(message) as Record<string, unknown>;
  if (kind === "log" || kind === "warn" || kind === "error") return typeof text === "string";
  if (kind === "time") return typeof label === "string" && typeof seconds === "number";
  if (kind === "end") return typeof seconds === "number";
  const series = [xs, ...Object.values(Object(lines) as Record<string, unknown>)];
  return kind === "plot" && typeof title === "string" && series.every(Array.isArray);
}
