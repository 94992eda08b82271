// The messages between a page and a model's worker. Options and prompts travel as JSON, for the core to check.

import type { Failure } from "../failure.js";
import type { DeviceInfo } from "../types.js";
import type { Place } from "./place.js";
import type {
  Audit,
  Chunk,
  FinetuneResult,
  Memory,
  ModelSpeed,
  Progress,
  Score,
  StopReason,
  TrainingStep,
} from "./types.js";

export interface Load {
  wasmUrl: string;
  place: Place;
  lora: Place | undefined;
  cache: boolean;
  /** Whether only the config is read. */
  randomWeights: boolean;
  deviceOptions: string;
  modelOptions: string;
}

export interface ModelInfo {
  device: DeviceInfo;
  weightBytes: number;
  context: number;
  vocabularySize: number;
}

export interface DataFile {
  /** How messages name it. */
  name: string;
  content: Blob;
}

export interface Trained {
  report: Omit<FinetuneResult, "files">;
  config: string;
  weights: Uint8Array<ArrayBuffer>;
}

export interface Methods {
  load(load: Load): Promise<ModelInfo>;
  memory(): Memory;
  encode(text: string): number[];
  decode(tokens: string): string;
  /** The page numbers its answers, so that it can end one without waiting. Gives the prompt's ids. */
  generate(answer: number, prompt: string, options: string): number[];
  next(answer: number): Promise<{ chunk: Chunk | null; stopReason: StopReason | null }>;
  end(answer: number): void;
  score(text: string): Promise<Score>;
  audit(prompt: string, options: string): Promise<Audit>;
  bench(options: string): Promise<ModelSpeed>;
  setLora(place: Place | undefined): Promise<void>;
  /** The page numbers its runs too. `files` are the data, and perhaps the validation data. */
  finetune(run: number, files: DataFile[], options: string): Promise<void>;
  step(run: number): Promise<TrainingStep | null>;
  result(run: number): Promise<Trained>;
  stop(run: number): void;
}

export type Request = { id: number; method: keyof Methods; parameters: unknown[] } | { close: true };

export type Notice = { device: DeviceInfo } | { progress: Progress } | { warning: string };

export type Reply =
  | { id: number; result: unknown }
  | { id: number; failure: Failure }
  | { notice: Notice }
  | { started: true }
  | { lock: string };
