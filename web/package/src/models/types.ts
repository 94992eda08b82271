import type { DeviceInfo, DeviceOptions, FloatType } from "../types.js";

/**
 * Where a model's `config.json`, tokenizer and safetensors weights are:
 * - an id on the Hugging Face Hub, as `"owner/name"`;
 * - the URL of a folder; a relative one of just two names needs a `./` before it;
 * - in Node, the path of a folder;
 * - the files themselves, from a drop or an `<input type="file">`.
 */
export type ModelSource = string | URL | Iterable<File>;

/** How far a load has come, in bytes. */
export type Progress =
  | {
      /** A file is being downloaded. One that is in the cache reports nothing. */
      phase: "download";
      file: string;
      /** A resumed download starts above zero, and a restarted one falls back. */
      done: number;
      /** The file's size, if the server gives it. */
      total: number | undefined;
    }
  | {
      /** The weights are being copied to the device. */
      phase: "load";
      done: number;
      total: number;
    };

/** How to load a model. A callback that throws ends the load with what it threw. */
export interface LoadOptions extends DeviceOptions {
  /** How values between kernels are stored. The default is `"f32"`. */
  activations?: FloatType;
  /** The most tokens in a prompt and its answer together. The default, and the most, is the model's own. */
  context?: number;
  /** Reads only `config.json`, and makes the weights up. For benchmarks. */
  randomWeights?: boolean;
  /** Whether to read and write the browser's persistent cache. The default is to, except in Node. */
  cache?: boolean;
  /** Ends the load with the signal's reason. The next load resumes its download. */
  signal?: AbortSignal;
  /** Hears which device was opened, before any of the model is downloaded. */
  onDevice?: (device: DeviceInfo) => void;
  /** Hears how far the load has come. */
  onProgress?: (progress: Progress) => void;
  /** Hears, at most once, that the model could not be cached. The default is `console.warn`. */
  onWarning?: (message: string) => void;
  /** Where the package's `worker.js` is, if not beside its JavaScript. */
  workerUrl?: string | URL;
}

/** One turn of a conversation. */
export interface Message {
  /** `"system"`, `"user"`, `"assistant"`, or any other role that the model's chat template knows. */
  role: string;
  content: string;
}

/** One message from the user (or with `raw`, plain text), a conversation, or token ids taken as they are. */
export type Prompt = string | readonly Message[] | readonly number[];

/** How to generate. What is left out comes from the model's `generation_config.json`. */
export interface GenerateOptions {
  /** The most tokens in the answer. Failing the model's, 256. */
  maxTokens?: number;
  /** Divides the logits. 0 always takes the likeliest token. */
  temperature?: number;
  /** Samples among this many likeliest tokens; 0 for all. Failing the model's, 50. */
  topK?: number;
  /** Samples among the fewest tokens whose probabilities reach this. */
  topP?: number;
  /** Above 1, makes the tokens that the text already has less likely. */
  repetitionPenalty?: number;
  /** Makes sampling repeatable. The default is the time. */
  seed?: number;
  /** Ends the answer before any of these strings. */
  stop?: readonly string[];
  /** Continues a text prompt as it is, without the chat template. */
  raw?: boolean;
  /** A system message to put first. */
  system?: string;
  /** Stops the work, and makes the call or the loop throw the signal's reason. */
  signal?: AbortSignal;
}

/** The next piece of an answer. */
export interface Chunk {
  /** Whole characters, and perhaps none: half a character, or what may begin a stop string, waits. */
  text: string;
  /** The token that was generated, or `null` if this only brings text that had been waiting. */
  token: number | null;
}

/** An end token, `maxTokens`, a stop string, or a full context. */
export type StopReason = "eos" | "length" | "stop" | "context";

/** How well a model predicts a text. */
export interface Score {
  tokenCount: number;
  /** exp of the mean cross-entropy of every token but the first, or `null` if there is only one. */
  perplexity: number | null;
}

/** The largest activations of a run. */
export interface Audit {
  /** Each layer by its name in the checkpoint, in the order that they run. */
  layers: { name: string; maxAbs: number; f16Safe: boolean }[];
  /** Whether fp16 holds them all. Another prompt may reach higher. */
  f16Safe: boolean;
}

/** The work that `model.bench` times. */
export interface BenchOptions {
  /** The prompt's length. The default is 128. */
  promptTokens?: number;
  /** How many tokens are decoded after it. The default is 32. */
  newTokens?: number;
}

/** The speed and the memory of a model. */
export interface ModelSpeed {
  /** From the prompt's ids to its next token on the host. */
  promptTokensPerS: number;
  /** Greedy decoding, with each token read back. */
  decodeTokensPerS: number;
  weightBytes: number;
  kvCacheBytes: number;
  peakDeviceBytes: number;
  layers: number;
  dispatchesPerToken: number;
  bindGroupsPerToken: number;
}

/** What a model holds, in bytes. */
export interface Memory {
  /** On the device now: the weights, and the KV cache of each running answer. */
  liveBytes: number;
  /** The most that was ever on the device, idle pooled buffers included. */
  peakBytes: number;
  /** The worker's wasm memory, which never shrinks. On the CPU back end it includes the device's. */
  wasmBytes: number;
}
