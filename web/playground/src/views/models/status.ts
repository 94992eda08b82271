// How the page's model is doing, wherever that is shown.

import type { Progress } from "brainfloat/models";
import { backendName } from "../../shell/badge";
import { button } from "../../ui/controls";
import { fill, h } from "../../ui/dom";
import { bytes } from "../../ui/figures";
import { facts, progress, tag } from "../../ui/layout";
import { failure, notice, sentence } from "../../ui/notice";
import { compress, load, memory, reload, setAdapter, state, unload, watch } from "./session";

function progressOf(step: Progress | undefined): HTMLElement {
  if (!step) return progress("Starting the model runtime…");
  const doing = step.phase === "download" ? `Downloading ${step.file}` : "Copying the weights to the device";
  const amount = step.total ? `${bytes(step.done)} of ${bytes(step.total)}` : bytes(step.done);
  return progress(`${doing}: ${amount}`, step.total ? step.done / step.total : undefined);
}

function withoutLimit(): void {
  memory.value = "";
  reload();
}

export function modelStatus(): HTMLElement {
  const element = h("div", "stack model-status");
  // These stay in place as the progress changes, so that a click or the focus is not lost.
  const bar = h("div");
  const cancel = button("Cancel", unload);
  watch(() => {
    if (state.phase === "loading") {
      fill(bar, state.warning ? progress(sentence(state.warning)) : progressOf(state.progress));
      if (bar.parentElement !== element) fill(element, bar, cancel);
      return;
    }
    if (state.phase !== "ready") {
      const unlimited = !!memory.value && button("Remove the memory limit", withoutLimit);
      fill(
        element,
        state.phase === "failed" && failure("The model did not load.", state.error, reload, unlimited),
      );
      return;
    }
    const { source, model, adapter, warning } = state;
    fill(
      element,
      facts("list", {
        Model: source.name,
        Weights: [
          bytes(model.weightBytes),
          " in ",
          tag(model.device.dtype),
          compress.value !== "off" && `, ${compress.value}`,
        ],
        "Runs on": backendName(model.device),
        ...(adapter && {
          Adapter: [
            "Yours ",
            button("Remove", () => void setAdapter(null).catch(() => load(source)), "quiet"),
          ],
        }),
      }),
      warning && notice("warning", /cached/.test(warning) ? "Not cached." : "Note.", sentence(warning)),
      button("Unload", unload),
    );
  });
  return element;
}
