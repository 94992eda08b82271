// LoRA on the model that the Models view has loaded.

import { wasStopped } from "../../jobs/runner";
import { stop } from "../../settings";
import { isAdapter } from "../../shell/kinds";
import { link } from "../../shell/router";
import { button, slider, startStop } from "../../ui/controls";
import { type Child, fill, h } from "../../ui/dom";
import { count, figure } from "../../ui/figures";
import { card, facts, progress, section } from "../../ui/layout";
import { codeOf, failure, notice } from "../../ui/notice";
import { Plot } from "../../ui/plot";
import { adapterCard } from "../models/adapters/card";
import { reload } from "../models/consent";
import { ready, type Ready, state, watch } from "../models/session";
import { examples } from "./examples";
import { type Outcome, startRun } from "./run";

const STEPS = [5, 10, 20, 50, 100, 200, 500];
const RATES = [0.0001, 0.0003, 0.001, 0.003, 0.01];
const RANKS = [2, 4, 8, 16, 32];

/** What a run did. It says nothing of the model's present state, which may change while this is on the page. */
function report(outcome: Outcome): Child {
  if ("result" in outcome) {
    const { losses, examples, tokensPerS, skipped } = outcome.result;
    const left = `${count(skipped)} were masked, or had no answer to learn.`;
    return [
      facts("tiles", {
        Loss: `${figure(losses[0] ?? NaN)} to ${figure(losses.at(-1) ?? NaN)}`,
        Examples: count(examples),
        "Tokens a second": figure(tokensPerS),
      }),
      skipped > 0 && notice("warning", "Not all examples were used.", left),
      h("p", "hint", `This run made ${outcome.adapter.name}.`),
    ];
  }
  const { adapter, error } = outcome;
  const left = adapter ? `What this run had learnt became ${adapter.name}.` : "This run left no adapter.";
  if (wasStopped(error)) return h("p", "hint", `Stopped. ${left}`);
  const broken = ["device-lost", "gpu", "worker"].includes(codeOf(error));
  return [
    failure(
      "Fine-tuning failed.",
      error,
      undefined,
      broken && button("Load the model again", () => void reload()),
    ),
    adapter && h("p", "hint", left),
  ];
}

/** What a run would train, or why there can be none. */
function standing(): Child {
  if (state.phase === "loading") return "The model is loading…";
  if (state.phase !== "ready") return ["First ", link("models", "load a model"), "."];
  const { source, limits, adapter } = state;
  if (limits.finetune) return [limits.finetune, " ", link("models", "Load another model"), "."];
  return [
    "On ",
    h("strong", "", source.name),
    adapter && [`, which now has ${adapter.name} on. `, link("models", "Chat with it"), "."],
  ];
}

export function lora() {
  const [steps, learningRate, rank] = [
    stop("lora-steps", STEPS, 20),
    stop("lora-rate", RATES, 0.001),
    stop("rank", RANKS, 8),
  ];
  const [source, adapters] = [examples(), adapterCard()];
  const plot = new Plot({
    label: "The training loss at each step",
    x: "Step",
    series: [{ name: "Loss", colour: "accent" }],
    height: 200,
  });
  const [target, outcome] = [h("p", "hint"), h("div", "stack")];
  const waiting = h("p", "empty", "The loss of each step appears here.");

  async function train(loaded: Ready): Promise<void> {
    const losses: number[] = [];
    [waiting.hidden, plot.element.hidden] = [true, false];
    plot.show([], [[]]);
    fill(outcome, progress("Running the first step…"));
    const ended = await startRun(loaded, source.data(), {
      steps: steps.value,
      learningRate: learningRate.value,
      rank: rank.value,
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
    plot.element.hidden = losses.length === 0;
    fill(outcome, report(ended));
  }

  function start(): void {
    if (state.phase === "ready") void train(state);
  }

  function stopRun(): void {
    void ready()?.run?.stop();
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
    const loaded = ready();
    control.element.disabled = !loaded || !!loaded.limits.finetune;
    control.setRunning(!!loaded?.run);
    fill(target, standing());
  });

  const element = section(
    "Fine-tune a language model",
    "LoRA trains a small adapter beside the loaded model's frozen weights. It comes out in PEFT's format, and your examples stay on this device.",
    h(
      "div",
      "halves lora",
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
      h("div", "stack", card("Training", waiting, plot.element, outcome), adapters.element),
    ),
  );
  const take = (files: File[]) => {
    (isAdapter(files) ? adapters : source).take(files);
    element.scrollIntoView();
  };
  return { element, take };
}
