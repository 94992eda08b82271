// The one model that the page holds, and the adapter that is on it. Models chats with it, and Train fine-tunes it.

import { loadModel, type Model, type Progress } from "brainfloat/models";
import { wasStopped } from "../../jobs/runner";
import { backend, choice, text } from "../../settings";
import { type Adapter, chosenFor, rememberChoice } from "./adapters/shelf";
import { changes } from "./changes";
import { type Limits, limitsOf } from "./limits";
import type { Source } from "./source";

export interface Ready {
  phase: "ready";
  source: Source;
  model: Model;
  compress: typeof compress.value;
  limits: Limits;
  adapter?: Adapter;
  /** Why the adapter that was last on this model is not on it again. */
  adapterError?: unknown;
  /** A fine-tune that is under way. It has kept its adapter once `stop` has settled. */
  run?: { stop(): Promise<unknown> };
  warning?: string;
}

export type State =
  | { phase: "none" }
  | { phase: "loading"; source: Source; progress?: Progress; waiting?: string }
  | { phase: "failed"; source: Source; error: unknown }
  | Ready;

/** How weights, the KV cache and activations are all stored: a fair comparison sets them alike. */
export const format = choice("format", ["bf16", "f16", "f32"], "bf16");
export const compress = choice("compress", ["off", "lossless", "q8", "q4"], "off");
/** The most megabytes that a model may take. */
export const memory = text("memory", "");

const { tell, watch } = changes();
let loading: AbortController | undefined;
/** Changes of adapter wait for each other, so that `state` ends as the model does. */
let swaps: Promise<unknown> = Promise.resolve();

export let state: State = { phase: "none" };
export { watch };

export const ready = () => (state.phase === "ready" ? state : undefined);

function enter(next: State): void {
  state = next;
  tell();
}

/** Changes `state`, unless `model` has been unloaded. */
export function update(model: Model, changed: Partial<Ready>): void {
  if (state.phase === "ready" && state.model === model) enter({ ...state, ...changed });
}

/** Frees the model, once a run has kept what it has learnt, or gives up loading it. A download resumes later. */
export async function unload(): Promise<void> {
  const before = ready();
  loading?.abort();
  enter({ phase: "none" });
  await before?.run?.stop();
  before?.model.dispose();
}

export async function load(source: Source): Promise<void> {
  const freeing = unload();
  const { signal } = (loading = new AbortController());
  const compression = compress.value;
  let warning: string | undefined;
  enter({ phase: "loading", source });
  try {
    await freeing;
    const model = await loadModel(source.place, {
      backend: backend.value,
      dtype: format.value,
      activations: format.value,
      ...(compression !== "off" && { compress: compression }),
      ...(Number(memory.value) > 0 && { memoryLimit: Math.round(Number(memory.value) * 1e6) }),
      signal,
      onProgress: (progress) => enter({ phase: "loading", source, progress }),
      onWarning(message) {
        if (message.startsWith("waiting")) enter({ phase: "loading", source, waiting: message });
        else warning = message;
      },
    });
    const limits = await limitsOf(model);
    const worn = await withChosenAdapter(model, source);
    if (signal.aborted) model.dispose();
    else enter({ phase: "ready", source, model, compress: compression, limits, warning, ...worn });
  } catch (error) {
    if (!wasStopped(error)) enter({ phase: "failed", source, error });
  }
}

/** A model loads even if its adapter no longer fits it. */
async function withChosenAdapter(model: Model, source: Source): Promise<Partial<Ready>> {
  const adapter = await chosenFor(source);
  try {
    if (adapter) await model.setLora(adapter.files);
    return { adapter };
  } catch (adapterError) {
    return { adapterError };
  }
}

/** Changes the adapter for now, or takes it off. The weights stay where they are. */
export function swap({ model }: Ready, adapter: Adapter | undefined): Promise<void> {
  const swapped = swaps.then(async () => {
    await model.setLora(adapter?.files ?? null);
    update(model, { adapter, adapterError: undefined });
  });
  swaps = swapped.catch(() => undefined);
  return swapped;
}

/** The same, and the model is so again whenever it is loaded. */
export async function putOn(target: Ready, adapter: Adapter | undefined): Promise<void> {
  await swap(target, adapter);
  await rememberChoice(target.source, adapter);
}

/** The adapter that an answer gets if it starts as soon as this has resolved. */
export async function adapterInUse(): Promise<Adapter | undefined> {
  await swaps;
  return ready()?.adapter;
}
