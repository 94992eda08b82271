import { abortable } from "../runtime/abort.js";
import type { Connection } from "./connection.js";
import type { Chunk, GenerateOptions, StopReason } from "./types.js";

/** The options that stay on the page. */
type Hooks = { [Name in "signal" | "onPrompt"]: GenerateOptions[Name] };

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
 * asked for. The end of the loop, an error or the signal frees the answer's KV cache.
 */
export class Generation implements AsyncIterableIterator<Chunk, undefined> {
  /** The answer so far. */
  text = "";
  /** The answer's ids so far, without an end token. */
  readonly tokens: number[] = [];
  /** The prompt's ids after the chat template, from the first chunk on. */
  promptTokens: readonly number[] = [];
  /** Why the answer ended. It stays `null` for one that was cut short. */
  stopReason: StopReason | null = null;
  readonly #chunks: AsyncGenerator<Chunk, undefined>;

  /** @internal */
  constructor(model: { connection: Connection }, prompt: string, options: string, hooks: Hooks) {
    this.#chunks = this.#run(model, prompt, options, hooks);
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

  /** It takes the model and not just its connection, which keeps the model from its finaliser. */
  async *#run(
    model: { connection: Connection },
    prompt: string,
    options: string,
    { signal, onPrompt }: Hooks,
  ) {
    const answer = model.connection.newJob();
    const end = ender(model.connection, answer, signal);
    forgotten.register(this, end, this);
    try {
      this.promptTokens = await abortable(signal, () =>
        model.connection.request("generate", answer, prompt, options),
      );
      // A chunk at a time, so that a signal stops a long prompt and other answers get their turns.
      for (;;) {
        const progress = await abortable(signal, () => model.connection.request("readPrompt", answer));
        if (progress) onPrompt?.(progress);
        if (!progress || progress.read === progress.total) break;
      }
      while (!this.stopReason) {
        const { chunk, stopReason } = await abortable(signal, () => model.connection.request("next", answer));
        this.stopReason = stopReason;
        if (!chunk) break;
        this.text += chunk.text;
        if (chunk.token !== null) this.tokens.push(chunk.token);
        yield chunk;
      }
    } finally {
      forgotten.unregister(this);
      end();
    }
    return undefined;
  }
}
