import { abortable, checkCallback, checkSignal } from "../runtime/abort.js";
import { Owner } from "../runtime/disposable.js";
import { DisposedError } from "../runtime/errors.js";
import { refuse } from "../runtime/failure.js";
import { noMoreOptions, optionsOf } from "../runtime/json.js";
import { connect, type Connection, locateWasm } from "./connection.js";
import { checkToken } from "./access.js";
import { placeOf } from "./place.js";
import { promptJson } from "./prompt.js";
import type { LoadOptions, Message, ModelSource } from "./types.js";

/** How to load a tokenizer. */
export type TokenizerOptions = Pick<
  LoadOptions,
  "revision" | "token" | "cache" | "signal" | "onWarning" | "wasmUrl" | "workerUrl"
>;

const disposed = () => new DisposedError("disposed", "this tokenizer was disposed; load it again");

/**
 * Loads a model's tokenizer into a worker, without the weights and without a device.
 *
 * @example
 * ```ts
 * using tokenizer = await loadTokenizer("HuggingFaceTB/SmolLM2-135M-Instruct");
 * const count = (await tokenizer.encode("Why is the sky blue?")).length;
 * ```
 */
export async function loadTokenizer(source: ModelSource, options: TokenizerOptions = {}): Promise<Tokenizer> {
  const op = "loadTokenizer";
  const {
    revision,
    token,
    cache = true,
    signal,
    onWarning = console.warn,
    wasmUrl,
    workerUrl,
    ...rest
  } = optionsOf(op, options);
  noMoreOptions(op, rest);
  checkSignal(op, signal);
  checkCallback(op, "onWarning", onWarning);
  if (typeof cache !== "boolean") throw refuse(op, "true or false as `cache`", cache);
  const load = {
    wasmUrl: locateWasm(op, wasmUrl),
    place: placeOf(op, source, { revision }),
    token: checkToken(op, token),
    cache,
  };
  const connection = connect(op, workerUrl, (notice) => {
    if ("warning" in notice) onWarning(notice.warning);
  });
  try {
    return new Tokenizer(
      connection,
      await abortable(signal, () => connection.request("loadTokenizer", load)),
    );
  } catch (error) {
    connection.close(() => error);
    throw error;
  }
}

/** Turns text into a model's ids and back. */
export class Tokenizer extends Owner {
  /** How many ids there are. */
  readonly vocabularySize: number;
  /** The class's name. It also stops Vue and its like from wrapping this object in a proxy. */
  readonly [Symbol.toStringTag] = "Tokenizer";
  readonly #connection: Connection;

  /** @internal */
  constructor(connection: Connection, vocabularySize: number) {
    super();
    this.#connection = connection;
    this.vocabularySize = vocabularySize;
    connection.closeAfter(this, disposed);
  }

  /**
   * The ids of plain text, with the start or end token that the tokenizer adds. Those of messages are after the chat
   * template, up to where the assistant's answer would start.
   */
  async encode(text: string | readonly Message[]): Promise<number[]> {
    return this.#connection.request("tokenize", promptJson("encode", "text", text));
  }

  /** The text of ids, without special tokens. */
  async decode(tokens: readonly number[]): Promise<string> {
    return this.#connection.request("detokenize", promptJson("decode", "tokens", tokens));
  }

  /** Ends the worker. Pending and later calls fail as `disposed`. */
  dispose(): void {
    this.#connection.close(disposed);
  }
}
