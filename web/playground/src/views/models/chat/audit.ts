// The card that measures each layer after an answer.

import type { GenerateOptions, Model, Prompt } from "brainfloat/models";
import { fill, h } from "../../../ui/dom";
import { card, progress } from "../../../ui/layout";
import { failure } from "../../../ui/notice";
import { activations } from "./activations";

/** An audit runs the prompt again with this much of an answer, and cannot be stopped. */
const AUDITED_TOKENS = 4;

export function auditCard() {
  const plot = h("div");

  async function measure(
    model: Model,
    prompt: Prompt,
    { raw, system, signal }: GenerateOptions,
  ): Promise<void> {
    const show = (content: HTMLElement) => !signal?.aborted && fill(plot, content);
    if (!plot.querySelector(".columns")) show(h("div", "empty", progress("Measuring each layer…")));
    try {
      show(activations(await model.audit(prompt, { maxTokens: AUDITED_TOKENS, raw, system })));
    } catch (error) {
      show(failure("The layers could not be measured.", error));
    }
  }

  const clear = () =>
    fill(
      plot,
      h("p", "empty", "After each answer, this plots every layer's largest activation against 65,504."),
    );
  return { element: card("Largest activation in each layer", plot), measure, clear };
}
