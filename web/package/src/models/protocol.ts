// The messages between a page and a model's worker. Options and prompts travel as JSON, for the core to check.

import type { Failure } from "../runtime/failure.js";
import type { DeviceInfo } from "../runtime/types.js";
import type { Place } from "./place.js";
import type {
  Answer,
  Audit,
  Chunk,
  Evaluation,
  FinetuneResult,
  KernelCheck,
  Memory,
  ModelSpeed,
  Preview,
  Progress,
  PromptProgress,
  Score,
  StopReason,
  TrainingStep,
} from "./types.js";

export interface Load {
  wasmUrl: string;
  place: Place;
  lora: Place | undefined;
  token: string | undefined;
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
  embeddingSize: number | null;
}

/** One file of examples, or a folder's files. `name` is how messages call it, and `options` names its keys. */
export type Data = { name: string; options: string } & ({ content: Blob } | { folder: File[] });

export interface Run {
  data: Data;
  validation: Data | undefined;
  options: string;
}

export interface Trained {
  report: Omit<FinetuneResult, "files">;
  /** Each text file's name and content. */
  texts: [string, string][];
  weights: Uint8Array<ArrayBuffer>;
}

export interface Question {
  prompt: string;
  options: string;
  /** Who keeps the KV cache afterwards: the chat of this number, the model, or nobody. */
  keeper: Keeper | undefined;
}

export type Keeper = number | "model";

export interface BatchStep {
  idle: boolean;
  ended: ({ index: number; answer: Answer } | { index: number; error: Failure })[];
}

export interface Methods {
  load(load: Load): Promise<ModelInfo>;
  checkKernels(wasmUrl: string, deviceOptions: string): Promise<KernelCheck[]>;
  /** Gives the number of ids. */
  loadTokenizer(load: Pick<Load, "wasmUrl" | "place" | "token" | "cache">): Promise<number>;
  tokenize(text: string): number[];
  detokenize(tokens: string): string;
  memory(): Memory;
  encode(text: string): number[];
  decode(tokens: string): string;
  /** The page numbers its jobs, so that it can end one without waiting. */
  generate(job: number, question: Question): { promptTokens: number[]; forgottenMessages: number };
  /** Frees the KV cache of a chat. */
  forget(chat: number): void;
  /** Runs one more chunk of the prompt. Gives `null` once all of it has run. */
  readPrompt(job: number): Promise<(PromptProgress & { reused: number }) | null>;
  next(job: number): Promise<{ chunk: Chunk | null; stopReason: StopReason | null }>;
  startBatch(job: number, prompts: string[], options: string): void;
  stepBatch(job: number): Promise<BatchStep>;
  startEmbedding(job: number, query: string | undefined, texts: string[], options: string): void;
  /** Gives how many texts are done, and after that their results, end to end. */
  stepEmbedding(job: number): Promise<number | Float32Array<ArrayBuffer>>;
  /** Frees what a job holds. */
  end(job: number): void;
  score(text: string): Promise<Score>;
  audit(prompt: string, options: string): Promise<Audit>;
  bench(options: string): Promise<ModelSpeed>;
  setLora(place: Place | undefined): Promise<ModelInfo>;
  finetune(job: number, run: Run): Promise<void>;
  preview(job: number): Preview;
  step(job: number): Promise<TrainingStep | null>;
  result(job: number): Promise<Trained>;
  /** Gives the number of answers that it takes. */
  evaluate(job: number, data: Data, options: string): Promise<number>;
  answer(job: number): Promise<void>;
  evaluation(job: number): Promise<Evaluation>;
}

export type Request = { id: number; method: keyof Methods; parameters: unknown[] } | { close: true };

export type Notice =
  { device: DeviceInfo } | { progress: Progress } | { warning: string } | { check: KernelCheck };

export type Reply =
  | { id: number; result: unknown }
  | { id: number; failure: Failure }
  | { notice: Notice }
  | { started: true }
  | { lock: string };
