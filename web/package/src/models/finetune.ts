// The page's side of a training run. The worker makes one step for each request, so a run can be cancelled
// and lets answers take turns with it.

import { abortable, checkCallback, checkSignal } from "../runtime/abort.js";
import { ModelError } from "../runtime/errors.js";
import { optionsOf, toJson } from "../runtime/json.js";
import type { Connection } from "./connection.js";
import { dataOf } from "./data.js";
import type { Run } from "./protocol.js";
import type { FinetuneOptions, FinetuneResult, Preview, TrainingData } from "./types.js";

const OP = "finetune";

/** It takes the model and not just its connection, which keeps the model from its finaliser. */
export async function finetune(
  model: { connection: Connection; lastAdapter: File[] | undefined },
  data: TrainingData,
  options: FinetuneOptions,
): Promise<FinetuneResult> {
  const { signal, onStep } = optionsOf(OP, options);
  checkSignal(OP, signal);
  checkCallback(OP, "onStep", onStep);
  const settings = runOf(OP, data, options);
  const run = model.connection.newJob();
  let hasStepped = false;
  try {
    await abortable(signal, () => model.connection.request("finetune", run, settings));
    for (;;) {
      const step = await abortable(signal, () => model.connection.request("step", run));
      if (!step) break;
      hasStepped = true;
      onStep?.(step);
    }
    const result = await abortable(signal, () => resultOf(model.connection, run));
    model.lastAdapter = result.files;
    return result;
  } catch (error) {
    if (hasStepped || (error instanceof ModelError && error.code === "overflow")) {
      // There is no good adapter if the first loss was not finite, or if the device is gone.
      const last = await resultOf(model.connection, run).catch(() => undefined);
      if (last) {
        model.lastAdapter = last.files;
        // A signal's reason may be a string or frozen, and has to arrive as itself all the same.
        if (Object.isExtensible(error)) Reflect.set(error as object, "files", last.files);
      }
    }
    throw error;
  } finally {
    model.connection.request("end", run).catch(() => undefined); // a worker that is gone holds nothing
  }
}

export async function preview(
  model: { connection: Connection },
  data: TrainingData,
  options: FinetuneOptions,
): Promise<Preview> {
  const settings = runOf("preview", data, optionsOf("preview", options));
  const run = model.connection.newJob();
  try {
    await model.connection.request("finetune", run, settings);
    return await model.connection.request("preview", run);
  } finally {
    model.connection.request("end", run).catch(() => undefined);
  }
}

function runOf(op: string, data: TrainingData, options: FinetuneOptions): Run {
  const { validation, promptKey, completionKey, textKey, ...settings } = options;
  const keys = { promptKey, completionKey, textKey };
  return {
    data: dataOf(op, "data", data, keys),
    validation: validation === undefined ? undefined : dataOf(op, "validation", validation, keys),
    // Those two stay on the page.
    options: toJson(op, { ...settings, signal: undefined, onStep: undefined }),
  };
}

async function resultOf(connection: Connection, run: number): Promise<FinetuneResult> {
  const { report, texts, weights } = await connection.request("result", run);
  const typeOf = (name: string) => (name.endsWith(".json") ? "application/json" : "text/plain");
  const files = texts.map(([name, text]) => new File([text], name, { type: typeOf(name) }));
  files.push(new File([weights], "adapter_model.safetensors", { type: "application/octet-stream" }));
  return { ...report, files: files.sort((a, b) => a.name.localeCompare(b.name, "en")) };
}
