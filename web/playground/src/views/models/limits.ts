// What a loaded model cannot do, found before the visitor tries.

import type { Model } from "brainfloat/models";
import { codeOf, explain, messageOf } from "../../ui/notice";

/** Each is the reason why the model cannot do that. */
export interface Limits {
  chat?: string;
  finetune?: string;
}

const NO_TOKENIZER = "This model has no tokenizer.json, so it cannot read text.";
const ENCODER =
  "This model reads text, and writes none. If it is for embeddings, name it under “Search your own text”.";

/** It asks for the preview of a run, which checks the model and computes nothing. */
export async function limitsOf(model: Model): Promise<Limits> {
  try {
    await model.preview([{ text: "a" }], { rank: 1 });
    return {};
  } catch (error) {
    const message = messageOf(error);
    if (/generates text/.test(message))
      return { chat: ENCODER, finetune: "This model writes no text to train." };
    const hasTokenizer = await model.encode("a").then(
      () => true,
      (error: unknown) => codeOf(error) !== "not-found",
    );
    if (!hasTokenizer) return { chat: NO_TOKENIZER, finetune: NO_TOKENIZER };
    if (/encoder-decoder/.test(message))
      return { finetune: "An encoder-decoder such as T5 cannot be fine-tuned here. SmolLM2 can." };
    if (/no gradient/.test(message))
      return { finetune: "This model has a kind of layer that cannot be trained here. SmolLM2 has none." };
    // Any other failure, such as a lack of memory, may pass.
    return codeOf(error) === "argument" ? { finetune: explain(error) } : {};
  }
}
