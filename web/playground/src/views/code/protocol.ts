import type { DeviceOptions } from "brainfloat";

export interface Program {
  code: string;
  backend: DeviceOptions["backend"];
  isSandboxed: boolean;
}

export interface Listeners {
  /** A {@link Message}, unless the program has posted something else. */
  onOutput: (output: unknown) => void;
  onFailure: (message: string | undefined) => void;
}

/** An entry in the output pane. */
export type Output =
  | { kind: "log" | "warn" | "error"; text: string }
  | { kind: "time"; label: string; seconds: number }
  | { kind: "plot"; title: string; xs: number[]; lines: Record<string, number[]>; log: boolean };

/** How far the load of a model has come. */
export interface Loading {
  label: string;
  share?: number;
}

export type Message =
  | Output
  | { kind: "progress"; progress: Loading | undefined }
  | { kind: "running" }
  | { kind: "finished"; seconds: number }
  | { kind: "failed"; text: string; line?: number };

type Fields = Record<string, unknown>;

const isNumbers = (values: unknown) =>
  Array.isArray(values) && values.every((value) => typeof value === "number");

/** Whether a message is one that the page can show as text and numbers. A program may post anything. */
export function isMessage(message: unknown): message is Message {
  const { kind, text, label, title, seconds, xs, lines, line, progress } = Object(message) as Fields;
  if (kind === "log" || kind === "warn" || kind === "error") return typeof text === "string";
  if (kind === "time") return typeof label === "string" && typeof seconds === "number";
  if (kind === "plot")
    return typeof title === "string" && !!lines && [xs, ...Object.values(lines as Fields)].every(isNumbers);
  if (kind === "progress")
    return progress === undefined || typeof (Object(progress) as Fields).label === "string";
  if (kind === "finished") return typeof seconds === "number";
  if (kind === "failed") return typeof text === "string" && (line === undefined || Number.isInteger(line));
  return kind === "running";
}
