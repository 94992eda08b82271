import { checkCallback, checkSignal } from "../runtime/abort.js";
import { Owner } from "../runtime/disposable.js";
import { DisposedError } from "../runtime/errors.js";
import { refuse } from "../runtime/failure.js";
import { optionsOf, toJson } from "../runtime/json.js";
import type { Connection } from "./connection.js";
import { Generation } from "./generation.js";
import { promptJson } from "./prompt.js";
import type { GenerateOptions, Message } from "./types.js";

/** How every turn of a chat is generated, unless it says otherwise. */
export type ChatOptions = Omit<GenerateOptions, "signal" | "onPrompt" | "raw" | "continueFinalMessage">;

const disposed = () => new DisposedError("disposed", "this chat was disposed; start another");

const forgotten = new FinalizationRegistry<{ connection: Connection; id: number }>(({ connection, id }) =>
  forget(connection, id),
);

function forget(connection: Connection, id: number): void {
  connection.request("forget", id).catch(() => undefined); // a worker that is gone holds nothing
}

/** A conversation. Each turn runs only the tokens that its KV cache does not hold yet. */
export class Chat extends Owner {
  /**
   * The messages that are still in the context, without the system message. An answer is here from its first chunk on,
   * and stays if it is cut short. Assign to this to restore or to edit a conversation.
   */
  messages: readonly Message[] = [];
  /** The class's name. It also stops Vue and its like from wrapping this object in a proxy. */
  readonly [Symbol.toStringTag] = "Chat";
  readonly #model: { connection: Connection };
  readonly #id: number;
  readonly #options: ChatOptions;
  /** Ends the latest turn. */
  #turn = new AbortController();
  #isDisposed = false;

  /** @internal */
  constructor(model: { connection: Connection }, options: ChatOptions) {
    super();
    this.#model = model;
    this.#id = model.connection.newJob();
    this.#options = { ...optionsOf("chat", options) };
    forgotten.register(this, { connection: model.connection, id: this.#id });
  }

  /**
   * Answers the user's text, or messages such as the results of tools. The oldest turns are dropped if the answer would
   * lack room. After an error the conversation is as it was. An earlier answer that is still running is aborted.
   */
  send(
    text: string | readonly Message[],
    options: ChatOptions & Pick<GenerateOptions, "signal" | "onPrompt"> = {},
  ): Generation {
    if (this.#isDisposed) throw disposed();
    const { signal, onPrompt, ...rest } = optionsOf("send", options);
    checkSignal("send", signal);
    checkCallback("send", "onPrompt", onPrompt);
    const added = typeof text === "string" ? [{ role: "user", content: text }] : text;
    if (!isConversation(added) || added.length === 0) throw refuse("send", "a string or messages", text);
    const before = this.messages;
    if (!isConversation(before)) throw refuse("send", "an array of messages as `chat.messages`", before);
    const asked = [...before, ...added];
    const question = {
      prompt: promptJson("send", "messages", asked),
      options: toJson("send", { ...this.#options, ...rest }),
      keeper: this.#id,
    };

    this.#turn.abort();
    this.#turn = new AbortController();
    return new Generation(this.#model, question, {
      signal: AbortSignal.any([this.#turn.signal, ...(signal ? [signal] : [])]),
      onPrompt,
      onChunk: (answer) => {
        // Some templates refuse an empty answer, so such a turn is left out.
        if (answer.text) this.messages = [...asked.slice(answer.forgottenMessages), answer.toMessage()];
      },
      onFailure: () => (this.messages = before),
    });
  }

  /** Aborts a running answer, forgets the messages and frees the KV cache. */
  reset(): void {
    this.#turn.abort();
    this.messages = [];
    forget(this.#model.connection, this.#id);
  }

  /** Frees the KV cache. A running answer and later calls fail as `disposed`. */
  dispose(): void {
    this.#isDisposed = true;
    this.#turn.abort(disposed());
    forget(this.#model.connection, this.#id);
  }
}

function isConversation(value: unknown): value is readonly Message[] {
  return Array.isArray(value) && value.every((message) => typeof message === "object");
}
