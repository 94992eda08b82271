// One fine-tuning run on the page's model. However it ends, what it has learnt is kept.

import type { FinetuneOptions, FinetuneResult, TrainingData } from "brainfloat/models";
import { counted } from "../../ui/figures";
import { type Adapter, keep, newAdapter } from "../models/adapters/shelf";
import { putOn, type Ready, swap, update } from "../models/session";

export type Outcome = { adapter: Adapter; result: FinetuneResult } | { adapter?: Adapter; error: unknown };

/** A finished run's adapter goes on the model. After any other run, the model is as it was. */
async function train(target: Ready, data: TrainingData, options: FinetuneOptions): Promise<Outcome> {
  let done = 0;
  const kept = async (files: File[], steps: string) => {
    const adapter = await newAdapter(files, `${target.source.name}, ${steps}`);
    await keep(adapter);
    return adapter;
  };
  let adapter: Adapter | undefined;
  try {
    await swap(target, undefined); // or training would go on from it
    const result = await target.model.finetune(data, {
      ...options,
      onStep(step) {
        done = step.step;
        options.onStep?.(step);
      },
    });
    adapter = await kept(result.files, counted(result.steps, "step"));
    await putOn(target, adapter);
    return { adapter, result };
  } catch (error) {
    const { files } = Object(error) as { files?: File[] };
    if (files) adapter = await kept(files, `ended after ${counted(done, "step")}`);
    if (target.adapter)
      await swap(target, target.adapter).catch((adapterError: unknown) =>
        update(target.model, { adapterError }),
      );
    return { adapter, error };
  }
}

/** While it runs, the session has it as its `run`, and the browser asks before it leaves the page. */
export function startRun(target: Ready, data: TrainingData, options: FinetuneOptions): Promise<Outcome> {
  const stopping = new AbortController();
  const askFirst = (event: Event) => event.preventDefault();
  addEventListener("beforeunload", askFirst);
  const outcome = train(target, data, { ...options, signal: stopping.signal }).finally(() => {
    removeEventListener("beforeunload", askFirst);
    update(target.model, { run: undefined });
  });
  const stop = () => {
    stopping.abort();
    return outcome;
  };
  update(target.model, { run: { stop } });
  return outcome;
}
