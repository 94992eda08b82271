// LoRA on the model that the Models view has loaded.

import type { Model } from "brainfloat/models";
import SAMPLES from "../../../../../examples/data/train.jsonl?raw";
import { wasStopped } from "../../jobs/runner";
import { stop } from "../../settings";
import { link } from "../../shell/router";
import { button, field, filePicker, slider, startStop } from "../../ui/controls";
import { fill, h } from "../../ui/dom";
import { bytes, count, figure } from "../../ui/figures";
import { card, facts, progress, section } from "../../ui/layout";
import { codeOf, failure, notice } from "../../ui/notice";
import { Plot } from "../../ui/plot";
import { beforeUnload, reload, setAdapter, state, watch } from "../models/session";

const STEPS = [5, 10, 20, 50, 100, 200, 500];
const RATES = [0.0001, 0.0003, 0.001, 0.003, 0.01];
const RANKS = [2, 4, 8, 16, 32];

/** Pasted text, or a file in its place. The package reads either. */
function examples() {
  const text = h("textarea", { class: "mono examples", rows: 8, wrap: "off", spellcheck: "false" }, SAMPLES);
  const credit = h("span", "hint", "Model-written, as a ship's captain");
  const pasted = field("Examples", text, credit);
  text.oninput = () => (credit.hidden = true);
  const chosen = h("div");
  let file: File | undefined;

  function take([first]: File[]): void {
    file = first;
    pasted.hidden = !!file;
    fill(
      chosen,
      file &&
        h(
          "div",
          "empty",
          h("p", "", h("strong", "", file.name), ` · ${bytes(file.size)}`),
          button("Paste examples instead", () => take([])),
        ),
    );
  }
  const hint = h(
    "p",
    "hint",
    "JSON Lines or CSV with ",
    h("code", "", "messages"),
    ", ",
    h("code", "", "prompt"),
    " and ",
    h("code", "", "completion"),
    ", or ",
    h("code", "", "text"),
    ".",
  );
  const footer = h(
    "div",
    "row spread",
    hint,
    filePicker("Choose a file", { accept: ".jsonl,.json,.ndjson,.csv,.tsv,.txt,.md" }, take),
  );
  return { elements: [pasted, chosen, footer], take, data: () => file ?? text.value };
}

export function lora() {
  const [steps, learningRate, rank] = [
    stop("lora-steps", STEPS, 20),
    stop("lora-rate", RATES, 0.001),
    stop("rank", RANKS, 8),
  ];
  const source = examples();
  const plot = new Plot({
    label: "The training loss at each step",
    x: "Step",
    series: [{ name: "Loss", colour: "accent" }],
    height: 200,
  });
  const [target, outcome] = [h("div"), h("div", "stack")];
  const waiting = h("p", "empty", "The loss appears here, and then the adapter to download.");
  let training: AbortController | undefined;
  // These stay until another run has left an adapter.
  const downloads = h("div", "row");
  const earlier = h("p", "hint", "From an earlier run:");
  let addresses: string[] = [];

  function download(file: File): HTMLElement {
    const href = URL.createObjectURL(file);
    addresses.push(href);
    return h("a", { class: "button", href, download: file.name }, `${file.name} · ${bytes(file.size)}`);
  }

  function offer(files: File[]): void {
    for (const href of addresses) URL.revokeObjectURL(href);
    addresses = [];
    earlier.remove();
    fill(downloads, files.map(download));
  }

  /** What a run that ended early has left. The model takes it only when the visitor says so. */
  function rescued(model: Model, files: File[]): HTMLElement {
    offer(files);
    const use = button("Use this adapter", () => {
      setAdapter(files).then(
        () => use.replaceWith(inUse()),
        (error: unknown) => use.replaceWith(failure("The adapter did not load.", error)),
      );
    });
    return h("div", "row", state.phase === "ready" && state.model === model && use);
  }

  const inUse = () =>
    h("p", "hint", "The model now uses this adapter. ", link("models", "Chat with it"), ".");

  async function train(model: Model): Promise<void> {
    const { signal } = (training = new AbortController());
    const losses: number[] = [];
    control.setRunning(true);
    [waiting.hidden, plot.element.hidden] = [true, false];
    plot.show([], [[]]);
    if (addresses.length > 0) downloads.before(earlier);
    fill(outcome, progress("Running the first step…"));
    try {
      await setAdapter(null); // or training would go on from it
      const result = await model.finetune(source.data(), {
        steps: steps.value,
        learningRate: learningRate.value,
        rank: rank.value,
        signal,
        onStep({ step, steps, loss, tokensPerS }) {
          losses.push(loss);
          plot.show(
            losses.map((_, i) => i + 1),
            [losses],
            steps,
          );
          fill(outcome, progress(`Step ${step} of ${steps} · ${figure(tokensPerS)} tokens/s`, step / steps));
        },
      });
      const summary = facts("tiles", {
        Loss: `${figure(result.losses[0] ?? NaN)} to ${figure(result.losses.at(-1) ?? NaN)}`,
        Examples: count(result.examples),
        "Tokens a second": figure(result.tokensPerS),
      });
      const left = `${count(result.skipped)} were masked, or had no answer to learn.`;
      const caution = result.skipped > 0 && notice("warning", "Not all examples were used.", left);
      fill(outcome, summary, caution);
      offer(result.files);
      await setAdapter(result.files);
      outcome.append(inUse());
    } catch (error) {
      const broken = ["device-lost", "gpu", "worker"].includes(codeOf(error));
      const { files } = Object(error) as { files?: File[] };
      const left = files ? "This run's last good adapter is below." : "This run left no adapter.";
      fill(
        outcome,
        wasStopped(error)
          ? h("p", "hint", `Stopped. ${left}`)
          : [
              failure(
                "Fine-tuning failed.",
                error,
                undefined,
                broken && button("Load the model again", reload),
              ),
              files && h("p", "hint", left),
            ],
        files && rescued(model, files),
      );
      [waiting.hidden, plot.element.hidden] = [true, losses.length === 0];
    }
    control.setRunning(false);
  }

  function start(): void {
    if (state.phase !== "ready") return;
    const run = train(state.model).finally(() => beforeUnload(undefined));
    beforeUnload(() => {
      training?.abort();
      return run;
    });
  }

  function stopRun(): void {
    training?.abort();
    fill(outcome, progress("Stopping after this step…"));
  }

  const control = startStop("Fine-tune", start, stopRun);
  const sliders = [
    slider({ label: "Training steps", setting: steps, stops: STEPS, describe: count }),
    slider({ label: "Peak rate", setting: learningRate, stops: RATES, describe: String }),
    slider({ label: "Rank", setting: rank, stops: RANKS, describe: count }),
  ];
  plot.element.hidden = true;
  watch(() => {
    control.element.disabled = state.phase !== "ready";
    if (state.phase === "ready") fill(target, h("p", "hint", "On ", h("strong", "", state.source.name)));
    else if (state.phase === "loading") fill(target, h("p", "hint", "The model is loading…"));
    else fill(target, h("p", "hint", "First ", link("models", "load a model"), "."));
  });

  const element = section(
    "Fine-tune a language model",
    "LoRA trains a small adapter beside the loaded model's frozen weights. It comes out in PEFT's format, and your examples stay on this device.",
    h(
      "div",
      "halves",
      h(
        "div",
        "card",
        source.elements,
        h(
          "div",
          "lora-settings",
          sliders.map(({ element }) => element),
        ),
        h("div", "row lora-start", control.element, target),
      ),
      card("Adapter", waiting, plot.element, outcome, downloads),
    ),
  );
  const take = (files: File[]) => {
    source.take(files);
    element.scrollIntoView();
  };
  return { element, take };
}
