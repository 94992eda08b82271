// What would end a fine-tune, or start a download that the visitor does not expect, asks first.

import { modelSize } from "brainfloat/models";
import type { Setting } from "../../settings";
import { markRadio, segmented } from "../../ui/controls";
import { bytes } from "../../ui/figures";
import { load, ready, state } from "./session";

export function mayEndRun(): boolean {
  return (
    !ready()?.run || confirm("This stops the fine-tune. What it has learnt so far is kept as an adapter.")
  );
}

/** A loaded model may have been removed from the cache, or may never have fitted in it. */
async function mayFetchAgain(): Promise<boolean> {
  const source = ready()?.source;
  if (typeof source?.place !== "string") return true;
  const size = await modelSize(source.place).catch(() => undefined);
  if (size?.cached) return true;
  const amount = size?.bytes ? bytes(size.bytes) : "it";
  return confirm(`${source.name} is not in this browser's cache. Download ${amount} again?`);
}

/** Loads the same model again, in another format or after a failure. Gives false if the visitor declines. */
export async function reload(): Promise<boolean> {
  if (!(await mayFetchAgain()) || !mayEndRun()) return false;
  if (state.phase !== "none") void load(state.source);
  return true;
}

/** A switch for a setting that the model is loaded with. It goes back if the visitor declines. */
export function loadSwitch<T extends string>(label: string, setting: Setting<T>, labels: Record<T, string>) {
  let agreed = setting.value;
  const apply = async () => {
    if (await reload()) agreed = setting.value;
    else markRadio(element, (setting.value = agreed));
  };
  const element = segmented(label, setting, labels, () => void apply());
  return element;
}
