// What the visitor can say about the next answer.

import type { GenerateOptions } from "brainfloat/models";
import { choice, stop } from "../../../settings";
import { field, segmented, slider } from "../../../ui/controls";
import { fill, h } from "../../../ui/dom";
import { count, counted } from "../../../ui/figures";

const LENGTHS = [12, 32, 64, 128, 256, 512, 1024, 2048, 4096];
const TEMPERATURES = [0, 0.2, 0.4, 0.6, 0.7, 0.8, 1, 1.2, 1.5, 2];
const SHARES = [0.1, 0.5, 0.7, 0.8, 0.9, 0.95, 1];
const COUNTS = [1, 5, 10, 20, 50, 100, 1000];
const PENALTIES = [1, 1.05, 1.1, 1.2, 1.3, 1.5];

export interface AnswerSettings {
  sampling: GenerateOptions;
  /** These need a chat template. */
  template: Pick<GenerateOptions, "system" | "think">;
}

export function answerSettings() {
  const maxTokens = stop("tokens", LENGTHS, 128);
  const temperature = stop("temperature", TEMPERATURES, 0);
  const topP = stop("top-p", SHARES, 1);
  const topK = stop("top-k", COUNTS, 50);
  const penalty = stop("penalty", PENALTIES, 1);
  const reasoning = choice("reasoning", ["auto", "off"], "auto");
  // Like every prompt, it stays out of the page's address.
  const system = h("textarea", { rows: 2, placeholder: "Such as: Answer in one sentence." });

  const length = slider({
    label: "Longest answer",
    setting: maxTokens,
    stops: LENGTHS,
    describe: (n) => counted(n, "token"),
  });
  const heat = slider({
    label: "Temperature",
    setting: temperature,
    stops: TEMPERATURES,
    describe: (n) => (n ? String(n) : "0, greedy"),
  });
  const repeats = slider({
    label: "Repetition penalty",
    setting: penalty,
    stops: PENALTIES,
    describe: (n) => (n > 1 ? String(n) : "None"),
  });
  const cutoffs = [
    slider({ label: "Top-p", setting: topP, stops: SHARES, describe: String }).element,
    slider({ label: "Top-k", setting: topK, stops: COUNTS, describe: count }).element,
  ];
  const summary = h("summary");
  const folded = h(
    "details",
    "chat-more",
    summary,
    h(
      "div",
      "stack",
      field("System prompt", system),
      h(
        "div",
        "chat-settings",
        heat.element,
        cutoffs,
        repeats.element,
        segmented("Reasoning, in a model that has it", reasoning, { auto: "As it likes", off: "Off" }),
      ),
    ),
  );

  /** What is folded away still changes the answers, so the summary names it. */
  function summarise(): void {
    const changed = [
      system.value.trim() && "a system prompt",
      temperature.value ? `temperature ${temperature.value}` : "greedy",
      penalty.value > 1 && `penalty ${penalty.value}`,
      reasoning.value === "off" && "no reasoning",
    ];
    fill(summary, `System prompt and sampling: ${changed.filter(Boolean).join(", ")}`);
    for (const input of cutoffs.flatMap((cutoff) => [...cutoff.querySelectorAll("input")]))
      input.disabled = temperature.value === 0;
  }
  folded.oninput = folded.onchange = summarise;
  summarise();

  const values = (): AnswerSettings => ({
    sampling: {
      maxTokens: maxTokens.value,
      temperature: temperature.value,
      topP: topP.value,
      topK: topK.value,
      repetitionPenalty: penalty.value,
    },
    template: {
      ...(system.value.trim() && { system: system.value.trim() }),
      ...(reasoning.value === "off" && { think: false }),
    },
  });
  return { length: length.element, folded, values };
}
