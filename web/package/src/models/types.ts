import type { Ceilings, DeviceInfo, DeviceOptions, FloatType } from "../runtime/types.js";

/**
 * Where a model's `config.json`, tokenizer and safetensors weights are:
 * - an id on the Hugging Face Hub, as `"owner/name"`;
 * - the URL of a folder; a relative one of just two names needs a `./` before it;
 * - in Node, the path of a folder;
 * - the files themselves, from a drop or an `<input type="file">`.
 */
export type ModelSource = string | URL | Iterable<File>;

/** A model in the cache. */
export interface CachedModel {
  /** Its Hub id, or its folder's URL without the query. */
  source: string;
  /** The space that it takes, with all its revisions. */
  bytes: number;
  /** Whether a whole revision is there. If not, its next load resumes the download. */
  complete: boolean;
}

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

/**
 * `"lossless"` keeps every bit of bf16 weights in three quarters of the memory. `"q8"` and `"q4"` round them to 8 or 4
 * bits, with a scale and a bias for each 64.
 */
export type Compress = "lossless" | "q8" | "q4";

/** How to load a model. A callback that throws ends the load with what it threw. */
export interface LoadOptions extends DeviceOptions {
  /** How values between kernels are stored. The default is `"f32"`. */
  activations?: FloatType;
  /** Holds the matrices in less memory. A checkpoint that MLX has quantised needs no setting. */
  compress?: Compress;
  /** The most tokens in a prompt and its answer together. The default, and the most, is the model's own. */
  context?: number;
  /** Reads only `config.json`, and makes the weights up. For benchmarks. */
  randomWeights?: boolean;
  /** A LoRA adapter from brainfloat, PEFT or mlx-lm, given as a model is. It stays in f32, beside the weights. */
  lora?: ModelSource;
  /** The branch, tag or commit of a model that is given by its Hub id. The default is `"main"`. */
  revision?: string;
  /**
   * An access token for gated and private models and adapters, `setLora`'s too. It is sent only to the Hub, and is not
   * stored. In Node it takes the place of `HF_TOKEN`.
   */
  token?: string;
  /** Whether to use the browser's persistent cache, or in Node the Hugging Face cache. The default is to. */
  cache?: boolean;
  /** Ends the load with the signal's reason. The next load resumes its download. */
  signal?: AbortSignal;
  /** Hears which device was opened, before any of the model is downloaded. */
  onDevice?: (device: DeviceInfo) => void;
  /** Hears how far the load has come. */
  onProgress?: (progress: Progress) => void;
  /** Hears that the model could not be cached or renewed, and of waits. The default is `console.warn`. */
  onWarning?: (message: string) => void;
  /** Where the package's `worker.js` is, if not beside its JavaScript. */
  workerUrl?: string | URL;
}

/** One turn of a conversation. */
export interface Message {
  /** `"system"`, `"user"`, `"assistant"`, or any other role that the model's chat template knows. */
  role: string;
  /** A control token that it spells stays text, so it cannot forge a turn. */
  content: string;
  /** What an assistant thought before it answered. */
  reasoning?: string;
  /** The calls that an assistant made. */
  toolCalls?: readonly ToolCall[];
  /** For the role `"tool"`: the call whose result this is. */
  toolCallId?: string;
}

/** A function that the model may call. */
export interface ToolFunction {
  name: string;
  description?: string;
  /** A JSON schema of its arguments. */
  parameters?: object;
}

/** A function, by itself or as OpenAI's API wraps it. */
export type Tool = ToolFunction | { type: "function"; function: ToolFunction };

/** A model's request that a tool be run. */
export interface ToolCall {
  id: string;
  name: string;
  /** A JSON object, as text. */
  arguments: string;
}

/** A token that was generated, or one that could have been. */
export interface Logprob {
  token: number;
  /** Its text by itself, in which a part of a character is U+FFFD. */
  text: string;
  /** The logarithm of its probability, before any bias, penalty or temperature. */
  logprob: number;
  /** For a token that was generated, the likeliest ones in its place, if any were asked for. */
  top?: Logprob[];
}

/** One message from the user (or with `raw`, plain text), a conversation, or token ids taken as they are. */
export type Prompt = string | readonly Message[] | readonly number[];

/** How to generate. What is left out comes from the model's `generation_config.json`. */
export interface GenerateOptions {
  /** The most tokens in the answer. Failing the model's, as many as it takes, or 256 for `raw` text or ids. */
  maxTokens?: number;
  /** Divides the logits. 0 always takes the likeliest token. */
  temperature?: number;
  /** Samples among this many likeliest tokens; 0 for all. Failing the model's, 50. */
  topK?: number;
  /** Samples among the fewest tokens whose probabilities reach this. */
  topP?: number;
  /** Samples among the tokens whose probability is at least this share of the likeliest one's. */
  minP?: number;
  /** Above 1, makes the tokens that the text already has less likely. */
  repetitionPenalty?: number;
  /** From -2 to 2. It is taken from the logit of each token that the answer already has. */
  presencePenalty?: number;
  /** The same, once for each time that the answer has the token. */
  frequencyPenalty?: number;
  /** What is added to the logits of these tokens, from -100 to 100. */
  logitBias?: Record<number, number>;
  /** Gives each token's {@link Logprob}, with so many alternatives, up to 20. */
  logprobs?: number;
  /** Makes sampling repeatable. The default is the time. */
  seed?: number;
  /** Ends the answer before any of these strings. Without any, the model's `stop_strings` do. */
  stop?: readonly string[];
  /** Continues a text prompt as it is, without the chat template. */
  raw?: boolean;
  /** A system message to put first. */
  system?: string;
  /** Whether a model that can reason does so. The default is its chat template's. */
  think?: boolean;
  /** Further variables for the chat template. */
  templateVars?: Record<string, unknown>;
  /** Continues the last message, which is the assistant's. */
  continueFinalMessage?: boolean;
  /** The functions that the model may call. */
  tools?: readonly Tool[];
  /** Whether one answer may have several calls. The default is true. */
  parallelToolCalls?: boolean;
  /** Stops the work, and makes the call or the loop throw the signal's reason. */
  signal?: AbortSignal;
  /** Called after each chunk of the prompt, of up to 256 tokens, has run. */
  onPrompt?: (progress: PromptProgress) => void;
}

/** How many of a prompt's tokens have run. */
export interface PromptProgress {
  read: number;
  total: number;
}

/** How to answer several prompts. The options for generating apply to each of them. */
export interface BatchOptions extends Omit<GenerateOptions, "onPrompt"> {
  /** How many prompts run together, from 1 to 256. The default is 8. */
  batchSize?: number;
  /** Called as each answer ends, with the index of its prompt. */
  onAnswer?: (answer: Answer, index: number) => void;
}

/** How to embed or rerank texts. */
export interface EmbedOptions {
  /** Which of the model's own prompts goes in front of each text, or of the query, such as `"query"`. */
  promptName?: string;
  /** Cuts a text that is too long for the model. Otherwise, such a text is an error. */
  truncate?: boolean;
  /** Called after each batch, with how many texts are done. */
  onProgress?: (progress: { done: number; total: number }) => void;
  /** Stops the work after the batch that is running. */
  signal?: AbortSignal;
}

/** The answer to one prompt of a batch. */
export interface Answer {
  text: string;
  /** The prompt's ids, after the chat template. */
  promptTokens: number[];
  /** The answer's ids, without an end token. */
  tokens: number[];
  /** What the model thought before it answered, if anything. */
  reasoning?: string;
  /** The text without its reasoning and its tool calls, if it has either. */
  content?: string;
  /** The tools that the model wants run, if any. */
  toolCalls?: ToolCall[];
  /** One for each of `tokens`, if they were asked for. */
  logprobs?: Logprob[];
  /** `null` if it failed. */
  stopReason: StopReason | null;
  /** Why it failed, such as an overflow. It is then empty, and the other answers are not affected. */
  error?: Error;
}

/** The next piece of an answer. */
export interface Chunk {
  /** Whole characters, and perhaps none: half a character, or what may begin a stop string, waits. */
  text: string;
  /** The token that was generated, or `null` if this only brings text that had been waiting. */
  token: number | null;
  /** More of what the model thinks before it answers. */
  reasoning: string;
  /** More of the text without its reasoning and its tool calls. */
  content: string;
  /** The calls that have just become whole. */
  toolCalls: ToolCall[];
  /** That of `token`, if it was asked for. */
  logprob: Logprob | null;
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
  /** From `benchCeilings`, for the speeds to be given as shares of them. */
  ceilings?: Ceilings;
  /** Runs once more, to time each kernel. A GPU needs timestamp queries for it. */
  profile?: boolean;
}

/** The speed and the memory of a model. */
export interface ModelSpeed {
  /** From the prompt's ids to its next token on the host. */
  promptTokensPerS: number;
  /** Greedy decoding, with each token read back. */
  decodeTokensPerS: number;
  /** The same with each token drawn from the 50 likeliest. */
  sampledTokensPerS: number;
  /** On a device that tunes itself, the speeds with the tiles that a new user gets. */
  untunedPromptTokensPerS: number | null;
  untunedDecodeTokensPerS: number | null;
  weightBytes: number;
  kvCacheBytes: number;
  peakDeviceBytes: number;
  layers: number;
  dispatchesPerToken: number;
  bindGroupsPerToken: number;
  allocationsPerToken: number;
  /** On a GPU, the host's time to record a token, without the calls that submit it. */
  hostSecondsPerToken: number | null;
  /** The least time that `ceilings` allow for the prompt, over its time. */
  promptShareOfCeiling: number | null;
  /** The same for decoding, which reading the weights and the KV cache limits. */
  decodeShareOfCeiling: number | null;
  /** If asked for, the time by kernel of the prompt and the decoding together, the longest first. */
  profile: { kernel: string; dispatches: number; seconds: number }[] | null;
}

/** How one kernel, or one variant of it, did against the CPU back end. */
export interface KernelCheck {
  kernel: string;
  /** How many of its shaders were checked. It has one for each mix of types, layouts and tiles. */
  shaders: number;
  /** The largest difference from the CPU in those that passed, as a share of the largest result. */
  largestError: number;
  /** What first went wrong, if anything did. */
  failure: string | null;
  /** For the variants that a model spends its time in, before any tuning. */
  speed: { work: string; seconds: number; gflops: number | null; gbPerS: number | null } | null;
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

/**
 * One example to train on. Only the assistant's or the completion's tokens are learnt; of a `text`, all are,
 * and an end token after them.
 */
export type Example =
  { messages: readonly Message[] } | { prompt: string; completion: string } | { text: string };

/**
 * Examples; a file of them or its text, as JSON Lines, JSON, CSV, TSV or plain text; or the files of a folder that
 * has `train.jsonl` and perhaps `valid.jsonl`. Alpaca's, ShareGPT's and OpenAI's records are understood too.
 */
export type TrainingData = string | Blob | readonly Example[] | readonly object[] | Iterable<File>;

/** Names the keys or columns of data that has other ones than the usual. */
export interface DataKeys {
  /** Where a record has its question: a text, or a list of messages. */
  promptKey?: string;
  /** Where it has the answer. */
  completionKey?: string;
  /** Where it has a text to learn whole, or a whole conversation. */
  textKey?: string;
}

/** How to fine-tune. The optimiser is AdamW, with PyTorch's defaults. */
export interface FinetuneOptions extends DataKeys {
  /** Examples to measure the loss on, and not to learn from. */
  validation?: TrainingData;
  /** How many updates to make. The default is three passes over the data. */
  steps?: number;
  /** The examples in one update. The default is 4. */
  batchSize?: number;
  /**
   * Cuts an example after this many tokens, or at the model's context. By default nothing is cut: a text that passes
   * the context goes in windows, and a chat that does is an error.
   */
  maxLength?: number;
  /** The default is 0.001. */
  learningRate?: number;
  /** What the rate does after the warm-up. The default is `"cosine"`. */
  schedule?: "constant" | "cosine";
  /** The steps over which the rate rises from zero. The default is a tenth with cosine, and else none. */
  warmup?: number;
  /** The default is 0.01. */
  weightDecay?: number;
  /** Scales all gradients down together to at most this norm; 0 turns it off. The default is 1. */
  maxGradNorm?: number;
  /** The adapter's rank. The default is that of the model's adapter, or 8. */
  rank?: number;
  /** The adapter is scaled by this over the rank. The default is that of the model's adapter, or twice the rank. */
  alpha?: number;
  /** The modules to adapt, such as `"q_proj"`. The default is those of the model's adapter, or every linear one. */
  targets?: readonly string[];
  /** Whether each pass takes the examples in a new order. The default is to. */
  shuffle?: boolean;
  /** Decides the adapter's first weights, and the order. The default is 0. */
  seed?: number;
  /** The steps between two validation losses. The default is a quarter of the run. */
  validateEvery?: number;
  /** The most bytes of activations to keep for the backward pass. The default is 320 MiB or a quarter of the weights. */
  activationBytes?: number;
  /**
   * Makes the call throw the signal's reason, once the step that is under way has ended. A reason that is an
   * object gets the last good adapter as `files`. Until the first step has ended, the call throws at once.
   */
  signal?: AbortSignal;
  /** Hears of each step. If it throws, the run ends as if it were cancelled for that reason. */
  onStep?: (step: TrainingStep) => void;
}

/** One update. */
export interface TrainingStep {
  /** Its number, from 1. */
  step: number;
  steps: number;
  /** The mean cross-entropy of its batch's counted tokens, before the update. */
  loss: number;
  /** Over the run so far. */
  tokensPerS: number;
  /** The loss on the validation data after the update, at the steps where it is measured. */
  validationLoss: number | null;
}

/** A trained adapter, and how its run went. */
export interface FinetuneResult {
  /** PEFT's `adapter_config.json` and `adapter_model.safetensors`, and any tokenizer of the adapter's own. */
  files: File[];
  steps: number;
  /** Each step's loss, before its update. */
  losses: number[];
  /** From step 0, before any update, to the last. Empty without validation data. */
  validationLosses: { step: number; loss: number }[];
  /** How many examples were trained on. */
  examples: number;
  /** How many records had nothing to learn: no wanted answer, or none within `maxLength`. */
  skipped: number;
  /** How many of those trained on were cut at `maxLength`. */
  truncated: number;
  /** How many validation records had nothing to learn. */
  validationSkipped: number;
  /** All the batches' tokens, counted or not, over the time of their steps. */
  tokensPerS: number;
  peakDeviceBytes: number;
}

/** What a run would train on. */
export interface Preview extends Pick<FinetuneResult, "steps" | "examples" | "skipped" | "truncated"> {
  /** How the data was understood: its format, its records' forms, and the keys not used. */
  data: string;
  /** The same for the validation data. */
  validation: string | null;
  /** The tokens of all the examples, and how many of them count towards the loss. */
  tokens: number;
  countedTokens: number;
  /** The tokens of the longest text. */
  longest: number;
  /** The texts of the first three examples, in parts that count and do not count by turns. */
  texts: { line: number; spans: { text: string; tokens: number[]; counted: boolean }[] }[];
}

/** How to evaluate. */
export interface EvaluateOptions extends DataKeys {
  /** The most tokens in an answer. The default is twice those of the expected one, and at least 256. */
  maxTokens?: number;
  /** Makes the call throw the signal's reason at once. The worker ends the answer that it is on. */
  signal?: AbortSignal;
  /** Hears of each answer, those of the base model too. */
  onAnswer?: (progress: { done: number; total: number }) => void;
}

/** How a model did on a data set. */
export interface Evaluation {
  /** The mean cross-entropy of the counted tokens, as training measures it on validation data. */
  loss: number;
  /** The share of `examples` that match, from 0 to 1, or `null` if the data has only texts. */
  exactMatch: number | null;
  /** Each record's last wanted answer, and the one that the model gave, taking the likeliest token each time. */
  examples: {
    line: number;
    prompt: string;
    expected: string;
    answer: string;
    matches: boolean;
    stopReason: StopReason;
  }[];
  /** The same without the adapter, if the model has one. */
  base?: Omit<Evaluation, "base">;
}
