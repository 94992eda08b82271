import { abortable } from "../runtime/abort.js";
import type { Connection } from "./connection.js";
import type { Question } from "./protocol.js";
import type { Chunk, GenerateOptions, Logprob, Message, StopReason, ToolCall } from "./types.js";

/**
 * The options that stay on the page, and what a chat wants to hear of.
 * @internal
 */
export type Hooks = { [Name in "signal" | "onPrompt"]: GenerateOptions[Name] } & {
  onChunk?: (generation: Generation) => void;
  onFailure?: () => void;
};

const forgotten = new FinalizationRegistry<() => void>((end) => end());

/** Ends an answer in the worker. It is made out here, so that it holds no `Generation` alive. */
function ender(connection: Connection, answer: number, signal?: AbortSignal): () => void {
  const end = () => {
    signal?.removeEventListener("abort", end);
    connection.request("end", answer).catch(() => undefined); // a worker that is gone holds nothing
  };
  signal?.addEventListener("abort", end);
  return end;
}

/**
 * An answer that is being written, to loop over once with `for await`. A token is computed only when it is
 * asked for. The end of the loop, an error or the signal ends it.
 */
export class Generation implements AsyncIterableIterator<Chunk, undefined> {
  /** The answer so far. */
  text = "";
  /** What the model has thought before it answers. */
  reasoning = "";
  /** The text without its reasoning and its tool calls. */
  content = "";
  /** The tools that the model wants run. */
  readonly toolCalls: ToolCall[] = [];
  /** One for each of {@link tokens}, if they were asked for. */
  readonly logprobs: Logprob[] = [];
  /** The answer's ids so far, without an end token. */
  readonly tokens: number[] = [];
  /** The prompt's ids after the chat template, from the first chunk on. */
  promptTokens: readonly number[] = [];
  /** How many of those the KV cache already held. */
  reusedTokens = 0;
  /** In a chat, how many of the oldest messages were dropped to make room. */
  forgottenMessages = 0;
  /** Why the answer ended. It stays `null` for one that was cut short. */
  stopReason: StopReason | null = null;
  readonly #chunks: AsyncGenerator<Chunk, undefined>;

  /** @internal */
  constructor(model: { connection: Connection }, question: Question, hooks: Hooks) {
    this.#chunks = this.#run(model, question, hooks);
  }

  /** The class's name. It also stops Vue and its like from wrapping this object in a proxy. */
  readonly [Symbol.toStringTag] = "Generation";

  /** Computes the next chunk. */
  next(): Promise<IteratorResult<Chunk, undefined>> {
    return this.#chunks.next();
  }

  /** Cuts the answer short, as `break` does. */
  return(): Promise<IteratorResult<Chunk, undefined>> {
    return this.#chunks.return(undefined);
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  /** Runs to the end, and gives the whole answer. */
  async finish(): Promise<string> {
    while (!(await this.next()).done);
    return this.text;
  }

  /** The answer so far, as a turn of the next prompt. */
  toMessage(): Message {
    const { content, reasoning, toolCalls } = this;
    return {
      role: "assistant",
      content,
      ...(reasoning && { reasoning }),
      ...(toolCalls.length > 0 && { toolCalls: [...toolCalls] }),
    };
  }

  /** It takes the model and not just its connection, which keeps the model from its finaliser. */
  async *#run(
    model: { connection: Connection },
    question: Question,
    { signal, onPrompt, onChunk, onFailure }: Hooks,
  ) {
    const answer = model.connection.newJob();
    const end = ender(model.connection, answer, signal);
    forgotten.register(this, end, this);
    try {
      Object.assign(
        this,
        await abortable(signal, () => model.connection.request("generate", answer, question)),
      );
      // A chunk at a time, so that a signal stops a long prompt and other answers get their turns.
      for (;;) {
        const progress = await abortable(signal, () => model.connection.request("readPrompt", answer));
        if (!progress) break;
        const { read, total, reused } = progress;
        this.reusedTokens = reused;
        onPrompt?.({ read, total });
        if (read === total) break;
      }
      while (!this.stopReason) {
        const { chunk, stopReason } = await abortable(signal, () => model.connection.request("next", answer));
        this.stopReason = stopReason;
        if (!chunk) break;
        this.text += chunk.text;
        if (chunk.token !== null) this.tokens.push(chunk.token);
        this.reasoning += chunk.reasoning;
        this.content += chunk.content;
        this.toolCalls.push(...chunk.toolCalls);
        if (chunk.logprob) this.logprobs.push(chunk.logprob);
        onChunk?.(this);
        yield chunk;
      }
    } catch (error) {
      if (!signal?.aborted) onFailure?.();
      throw error;
    } finally {
      forgotten.unregister(this);
      end();
    }
    return undefined;
  }
}
