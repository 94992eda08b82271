// The page's side of embedding and reranking. The worker runs one batch for each request, so it can be cancelled.

import { abortable, checkCallback, checkSignal } from "../runtime/abort.js";
import { refuse } from "../runtime/failure.js";
import { optionsOf, toJson } from "../runtime/json.js";
import type { Connection } from "./connection.js";
import type { EmbedOptions } from "./types.js";

/**
 * Gives all results end to end. With a `query`, each is one score. It takes the model and not just its connection,
 * which keeps the model from its finaliser.
 */
export async function embed(
  model: { connection: Connection },
  query: string | undefined,
  texts: readonly string[],
  options: EmbedOptions,
): Promise<Float32Array<ArrayBuffer>> {
  const op = query === undefined ? "embed" : "rerank";
  const given: unknown = texts;
  if (!Array.isArray(given)) throw refuse(op, "an array of texts", texts);
  const stray = Array.from<unknown>(given).findIndex((text) => typeof text !== "string");
  if (stray >= 0) throw refuse(op, `a string as texts[${stray}]`, given[stray]);
  const { signal, onProgress, ...settings } = optionsOf(op, options);
  checkSignal(op, signal);
  checkCallback(op, "onProgress", onProgress);
  const json = toJson(op, settings);
  const job = model.connection.newJob();
  const own = [...texts];
  try {
    await abortable(signal, () => model.connection.request("startEmbedding", job, query, own, json));
    for (;;) {
      const step = await abortable(signal, () => model.connection.request("stepEmbedding", job));
      if (typeof step !== "number") return step;
      onProgress?.({ done: step, total: own.length });
    }
  } finally {
    model.connection.request("end", job).catch(() => undefined); // a worker that is gone holds nothing
  }
}
