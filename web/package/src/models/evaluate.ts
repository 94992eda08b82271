// The page's side of an evaluation. The worker gives one answer for each request, so it can be cancelled.

import { abortable, checkCallback, checkSignal } from "../runtime/abort.js";
import { optionsOf, toJson } from "../runtime/json.js";
import type { Connection } from "./connection.js";
import { dataOf } from "./data.js";
import type { EvaluateOptions, Evaluation, TrainingData } from "./types.js";

const OP = "evaluate";

/** It takes the model and not just its connection, which keeps the model from its finaliser. */
export async function evaluate(
  model: { connection: Connection },
  data: TrainingData,
  options: EvaluateOptions,
): Promise<Evaluation> {
  const { signal, onAnswer, promptKey, completionKey, textKey, ...settings } = optionsOf(OP, options);
  checkSignal(OP, signal);
  checkCallback(OP, "onAnswer", onAnswer);
  const examples = dataOf(OP, "data", data, { promptKey, completionKey, textKey });
  const json = toJson(OP, settings);
  const job = model.connection.newJob();
  try {
    const total = await abortable(signal, () => model.connection.request("evaluate", job, examples, json));
    for (let done = 1; done <= total; done++) {
      await abortable(signal, () => model.connection.request("answer", job));
      onAnswer?.({ done, total });
    }
    return await abortable(signal, () => model.connection.request("evaluation", job));
  } finally {
    model.connection.request("end", job).catch(() => undefined); // a worker that is gone holds nothing
  }
}
