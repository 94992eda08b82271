// The page's side of a training run. The worker makes one step for each request, so a run can be cancelled
// and lets answers take turns with it.

import { optionsOf, stringify, toJson } from "../bridge.js";
import { ModelError } from "../errors.js";
import { refuse } from "../failure.js";
import { abortable, checkSignal } from "./abort.js";
import type { Connection } from "./connection.js";
import type { DataFile } from "./protocol.js";
import type { FinetuneOptions, FinetuneResult, TrainingData } from "./types.js";

const OP = "finetune";
let runs = 0;

/** It takes the model and not just its connection, which keeps the model from its finaliser. */
export async function finetune(
  model: { connection: Connection; lastAdapter: File[] | undefined },
  data: TrainingData,
  options: FinetuneOptions,
): Promise<FinetuneResult> {
  const { validation, signal, onStep, ...settings } = optionsOf(OP, options);
  checkSignal(OP, signal);
  if (onStep !== undefined && typeof onStep !== "function")
    throw refuse(OP, "a function as `onStep`", onStep);
  const files = [fileOf("data", data)];
  if (validation !== undefined) files.push(fileOf("validation", validation));
  const [run, json] = [runs++, toJson(OP, settings)];
  let hasStepped = false;
  try {
    await abortable(signal, () => model.connection.request("finetune", run, files, json));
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
    model.connection.request("stop", run).catch(() => undefined); // a worker that is gone holds nothing
  }
}

async function resultOf(connection: Connection, run: number): Promise<FinetuneResult> {
  const { report, config, weights } = await connection.request("result", run);
  const files = [
    new File([config], "adapter_config.json", { type: "application/json" }),
    new File([weights], "adapter_model.safetensors", { type: "application/octet-stream" }),
  ];
  return { ...report, files };
}

/** An array becomes JSON Lines, so that a line in a message is the example's number. */
function fileOf(name: string, data: TrainingData): DataFile {
  if (typeof data === "string") return { name, content: new Blob([data]) };
  if (data instanceof Blob) return { name: data instanceof File ? data.name : name, content: data };
  if (!Array.isArray(data)) throw refuse(OP, `a string, a Blob or an array as \`${name}\``, data);
  const lines = Array.from(data, (example) => `${stringify(OP, example)}\n`);
  return { name, content: new Blob(lines) };
}
