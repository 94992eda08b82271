import { checkCallback, checkSignal } from "../runtime/abort.js";
import { Owner } from "../runtime/disposable.js";
import { DisposedError } from "../runtime/errors.js";
import { refuse } from "../runtime/failure.js";
import { optionsOf, toJson } from "../runtime/json.js";
import type { DeviceInfo } from "../runtime/types.js";
import { generateBatch } from "./batch.js";
import { Chat, type ChatOptions } from "./chat.js";
import type { Connection } from "./connection.js";
import { embed } from "./embed.js";
import { evaluate } from "./evaluate.js";
import { finetune, preview } from "./finetune.js";
import { Generation } from "./generation.js";
import { adapterPlaceOf } from "./place.js";
import { promptJson } from "./prompt.js";
import type { ModelInfo } from "./protocol.js";
import type {
  Answer,
  Audit,
  BatchOptions,
  BenchOptions,
  EmbedOptions,
  EvaluateOptions,
  Evaluation,
  FinetuneOptions,
  FinetuneResult,
  GenerateOptions,
  Memory,
  ModelSource,
  ModelSpeed,
  Preview,
  Prompt,
  Score,
  TrainingData,
} from "./types.js";

const disposed = () => new DisposedError("disposed", "this model was disposed; load it again");

/** A language model in a worker of its own. Several answers may run at once, and take turns by the token. */
export class Model extends Owner {
  /** What it runs on, and why. */
  readonly device: DeviceInfo;
  /** The bytes that its weights take on the device. */
  readonly weightBytes: number;
  /** The most tokens in a prompt and its answer together. */
  readonly context: number;
  /** How many token ids there are. An adapter can add some. */
  vocabularySize: number;
  /** The length of the vectors that {@link embed} gives, or `null` if this model does not embed. */
  readonly embeddingSize: number | null;
  /** The class's name. It also stops Vue and its like from wrapping this object in a proxy. */
  readonly [Symbol.toStringTag] = "Model";
  /** The files of the adapter that the latest fine-tuning run left, also if it was cancelled or overflowed. */
  lastAdapter: File[] | undefined;
  /** @internal */
  readonly connection: Connection;

  /** @internal */
  constructor(connection: Connection, info: ModelInfo) {
    super();
    this.connection = connection;
    this.device = Object.freeze(info.device);
    this.weightBytes = info.weightBytes;
    this.context = info.context;
    this.vocabularySize = info.vocabularySize;
    this.embeddingSize = info.embeddingSize;
    connection.closeAfter(this, disposed);
  }

  /**
   * Starts an answer. The work is done as the result is looped over. After a prompt of messages the model keeps the
   * KV cache, so that the next turn of that conversation runs only what is new.
   *
   * @example
   * ```ts
   * for await (const { text } of model.generate("Why is the sky blue?")) output.append(text);
   * ```
   */
  generate(prompt: Prompt, options: GenerateOptions = {}): Generation {
    const { signal, onPrompt, ...rest } = optionsOf("generate", options);
    checkSignal("generate", signal);
    checkCallback("generate", "onPrompt", onPrompt);
    const isConversation = Array.isArray(prompt) && typeof prompt[0] === "object";
    const keeper = isConversation ? "model" : undefined;
    const question = {
      prompt: promptJson("generate", "prompt", prompt),
      options: toJson("generate", rest),
      keeper,
    } as const;
    return new Generation(this, question, { signal, onPrompt });
  }

  /**
   * Starts a conversation, which keeps its KV cache from turn to turn.
   *
   * @example
   * ```ts
   * using chat = model.chat({ system: "Be brief." });
   * for await (const { text } of chat.send("Hi")) output.append(text);
   * ```
   */
  chat(options: ChatOptions = {}): Chat {
    return new Chat(this, options);
  }

  /**
   * Answers several prompts together, which is much faster than one after another, and gives the answers in the
   * prompts' order. If any prompt is refused, it rejects before any work is done.
   *
   * @example
   * ```ts
   * const [colour, fruit] = await model.generateBatch(["Name a colour.", "Name a fruit."]);
   * ```
   */
  async generateBatch(prompts: readonly Prompt[], options: BatchOptions = {}): Promise<Answer[]> {
    const given: unknown = prompts;
    if (!Array.isArray(given)) throw refuse("generateBatch", "an array of prompts", prompts);
    return generateBatch(
      this,
      Array.from(prompts, (prompt, i) => promptJson("generateBatch", `prompts[${i}]`, prompt)),
      options,
    );
  }

  /**
   * The vector of each text, as sentence-transformers gives it.
   *
   * @example
   * ```ts
   * const [cat, kitten] = await model.embed(["A cat sleeps.", "A kitten naps."]);
   * ```
   */
  async embed(texts: readonly string[], options: EmbedOptions = {}): Promise<Float32Array<ArrayBuffer>[]> {
    const all = await embed(this, undefined, texts, options);
    const size = this.embeddingSize ?? 1;
    // Each has a buffer of its own, so that storing or sending one does not take all the others along.
    return Array.from({ length: all.length / size }, (_, i) => all.slice(i * size, (i + 1) * size));
  }

  /**
   * How well each text matches the query, as a cross-encoder finds by reading the two together. Higher is better.
   *
   * @example
   * ```ts
   * const scores = await model.rerank("What do cats eat?", ["Cats eat fish.", "It rains."]);
   * ```
   */
  async rerank(query: string, texts: readonly string[], options: EmbedOptions = {}): Promise<number[]> {
    if (typeof query !== "string") throw refuse("rerank", "a string as the query", query);
    return [...(await embed(this, query, texts, options))];
  }

  /** The ids of plain text, with the start or end token that the tokenizer adds. */
  async encode(text: string): Promise<number[]> {
    return this.connection.request("encode", promptJson("encode", "text", text));
  }

  /** The text of ids, without special tokens. */
  async decode(tokens: readonly number[]): Promise<string> {
    return this.connection.request("decode", promptJson("decode", "tokens", tokens));
  }

  /** How well the model predicts a plain text, or its ids. */
  async score(text: string | readonly number[]): Promise<Score> {
    return this.connection.request("score", promptJson("score", "text", text));
  }

  /** Finds each layer's largest activation over a prompt and a greedy answer, by default of 16 tokens. */
  async audit(
    prompt: Prompt,
    options: Pick<GenerateOptions, "maxTokens" | "raw" | "system"> = {},
  ): Promise<Audit> {
    return this.connection.request("audit", promptJson("audit", "prompt", prompt), toJson("audit", options));
  }

  /** Times a prompt and the decoding after it, once a first run has compiled the shaders. */
  async bench(options: BenchOptions = {}): Promise<ModelSpeed> {
    return this.connection.request("bench", toJson("bench", options));
  }

  /**
   * Trains a LoRA adapter: a copy of this model's own, or else a new one. The model does not change until it is
   * given the result's files. A run that is cancelled or overflows leaves its last good adapter as `files` on what
   * it throws, and as {@link lastAdapter}.
   *
   * @example
   * ```ts
   * const { files } = await model.finetune(chats, { onStep: ({ loss }) => console.log(loss) });
   * await model.setLora(files);
   * ```
   */
  finetune(data: TrainingData, options: FinetuneOptions = {}): Promise<FinetuneResult> {
    return finetune(this, data, options);
  }

  /** Trains nothing. Says how {@link finetune} would understand the data, and gives the first examples' tokens. */
  preview(data: TrainingData, options: FinetuneOptions = {}): Promise<Preview> {
    return preview(this, data, options);
  }

  /**
   * Gives the loss on held-out data, and the model's answers beside the expected ones. With an adapter, the result
   * has the same for the model alone, as `base`.
   *
   * @example
   * ```ts
   * const { exactMatch, base } = await model.evaluate(heldOut);
   * ```
   */
  evaluate(data: TrainingData, options: EvaluateOptions = {}): Promise<Evaluation> {
    return evaluate(this, data, options);
  }

  /** Swaps the adapter without loading the weights again; `null` removes it. Running answers keep theirs. */
  async setLora(lora: ModelSource | null): Promise<void> {
    const place = lora === null ? undefined : adapterPlaceOf("setLora", lora);
    this.vocabularySize = (await this.connection.request("setLora", place)).vocabularySize;
  }

  /** What the model holds now. */
  memory(): Promise<Memory> {
    return this.connection.request("memory");
  }

  /** Destroys the device and ends the worker. Pending and later calls fail as `disposed`. */
  dispose(): void {
    this.connection.close(disposed);
  }
}
