// A model's size, on the button that loads it. Until that is pressed, its server is asked only for sizes.

import { modelSize, type ModelSize } from "brainfloat/models";
import { button } from "../../ui/controls";
import { type Child, fill, h } from "../../ui/dom";
import { bytes } from "../../ui/figures";
import { progress } from "../../ui/layout";
import { codeOf, failure, notice } from "../../ui/notice";
import type { Source } from "./source";

/** A browser tells its memory roughly or not at all, and wasm's stops at 4 GiB. */
const COMFORTABLE_BYTES = Math.min((navigator as { deviceMemory?: number }).deviceMemory ?? 4, 4) * 0.5e9;

function labelOf({ place }: Source, size: ModelSize): string {
  const amount = size.bytes === null ? "" : ` ${bytes(size.bytes)}`;
  if (typeof place !== "string") return `Load${amount}`;
  if (size.cached) return `Load${amount} from the cache`;
  const left = size.remainingBytes;
  return left !== null && left < (size.bytes ?? 0)
    ? `Resume: ${bytes(left)} of${amount} left`
    : `Download${amount}`;
}

function cautionOf(size: ModelSize): Child {
  if (size.bytes === null)
    return notice("warning", "Size unknown.", "The server does not say how large this model is.");
  return (
    size.bytes > COMFORTABLE_BYTES &&
    notice("warning", "This is a large model.", "It may not fit this device's memory.")
  );
}

export function modelOffer(accept: (source: Source) => void) {
  const element = h("div", "stack");
  let asking: AbortController | undefined;

  /** Replaces the offer, and the one that is still being looked up. */
  function say(...content: Child[]): void {
    asking?.abort();
    fill(element, content);
  }

  /** Gives the size, once that is on offer. */
  async function show(source: Source): Promise<ModelSize | undefined> {
    say(progress("Finding its size…"));
    const { signal } = (asking = new AbortController());
    try {
      const size = await modelSize(source.place, { signal });
      say(
        cautionOf(size),
        button(labelOf(source, size), () => accept(source), "primary"),
      );
      return size;
    } catch (error) {
      const title =
        codeOf(error) === "not-found" ? "No model was found there." : "The model could not be checked.";
      if (!signal.aborted) say(failure(title, error, () => void show(source)));
      return undefined;
    }
  }

  return { element, show, say };
}
