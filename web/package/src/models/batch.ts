// The page's side of a batch of answers. The worker takes one step for each request, so it can be cancelled.

import { abortable, checkCallback, checkSignal } from "../runtime/abort.js";
import { toError } from "../runtime/failure.js";
import { optionsOf, toJson } from "../runtime/json.js";
import type { Connection } from "./connection.js";
import type { Answer, BatchOptions } from "./types.js";

const OP = "generateBatch";

/** It takes the model and not just its connection, which keeps the model from its finaliser. */
export async function generateBatch(
  model: { connection: Connection },
  prompts: string[],
  options: BatchOptions,
): Promise<Answer[]> {
  const { signal, onAnswer, ...settings } = optionsOf(OP, options);
  checkSignal(OP, signal);
  checkCallback(OP, "onAnswer", onAnswer);
  const json = toJson(OP, settings);
  const job = model.connection.newJob();
  const answers = new Array<Answer>(prompts.length);
  try {
    await abortable(signal, () => model.connection.request("startBatch", job, prompts, json));
    for (let idle = prompts.length === 0; !idle;) {
      const step = await abortable(signal, () => model.connection.request("stepBatch", job));
      for (const ended of step.ended) {
        const answer: Answer =
          "answer" in ended
            ? ended.answer
            : { text: "", promptTokens: [], tokens: [], stopReason: null, error: toError(ended.error) };
        answers[ended.index] = answer;
        onAnswer?.(answer, ended.index);
      }
      idle = step.idle;
    }
    return answers;
  } finally {
    model.connection.request("end", job).catch(() => undefined); // a worker that is gone holds nothing
  }
}
