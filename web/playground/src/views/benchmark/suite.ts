// The command line's `bench` and the checks of its `doctor --full`: the device's ceilings, single ops, every kernel
// against the CPU, then a whole model.

import type { Ceilings, FloatType } from "brainfloat";
import { version } from "brainfloat/package.json";
import { checkKernels, type KernelCheck, loadModel, type ModelSpeed } from "brainfloat/models";
import { nameOf } from "../../formats";
import { Runner } from "../../jobs/runner";
import { backend } from "../../settings";
import type { Results } from "./results";

export type Parts = "all" | "checks" | "ops" | "model";

/** SmolLM2-135M's shape. With random weights it needs no download. */
const STANDARD_MODEL = {
  model_type: "llama",
  vocab_size: 49_152,
  hidden_size: 576,
  intermediate_size: 1536,
  num_hidden_layers: 30,
  num_attention_heads: 9,
  num_key_value_heads: 3,
  max_position_embeddings: 8192,
  tie_word_embeddings: true,
};

async function timeModel(dtype: FloatType, ceilings: Ceilings, signal: AbortSignal): Promise<ModelSpeed> {
  const config = new File([JSON.stringify(STANDARD_MODEL)], "config.json");
  using model = await loadModel([config], { backend: backend.value, dtype, randomWeights: true, signal });
  signal.addEventListener("abort", () => model.dispose());
  return await model.bench({ ceilings });
}

/** Says what it is doing after each result, with all the results so far. */
export async function runSuite(
  parts: Parts,
  signal: AbortSignal,
  onProgress: (doing: string, results?: Results) => void,
): Promise<Results> {
  const runner = new Runner();
  signal.addEventListener("abort", () => runner.stop());
  onProgress("Finding the device's ceilings…");
  const { device, ceilings } = await runner.run("ceilings", undefined);
  const setting = { version, browser: navigator.userAgent, startedAt: Date.now(), device };
  const results: Results = { ...setting, isFinished: false, ceilings, kernels: [], models: [] };
  const tell = (doing: string) => onProgress(doing, results);

  if (parts === "all" || parts === "ops") {
    tell("Timing single ops…");
    await runner.run("kernels", ceilings, (row) => {
      results.kernels.push(row);
      tell(`Timing single ops: ${results.kernels.length} done…`);
    });
  }
  runner.stop(); // its memory is the model's now
  if (parts === "all" || parts === "checks") {
    const checks: KernelCheck[] = [];
    const onResult = (check: KernelCheck) => {
      checks.push(check);
      results.checks = checks;
      tell(`Checking the kernels: ${checks.length} done…`);
    };
    tell("Checking the kernels…");
    results.checks = await checkKernels({ backend: backend.value, signal, onResult });
  }
  if (parts === "all" || parts === "model") {
    for (const dtype of new Set([device.dtype, "f32"] as const)) {
      tell(`Timing a model in ${nameOf(dtype)}…`);
      results.models.push({ dtype, speed: await timeModel(dtype, ceilings, signal) });
    }
  }
  return { ...results, isFinished: true };
}
