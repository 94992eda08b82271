// One answer on the page: its folded reasoning, its text, and a line that says what wrote it and how that went.

import type { FloatType } from "brainfloat";
import type { Generation, PromptProgress } from "brainfloat/models";
import { fill, h } from "../../../ui/dom";
import { count, counted, figure } from "../../../ui/figures";
import { tag } from "../../../ui/layout";
import { showMarkdown } from "./markdown";

export function answerTurn(dtype: FloatType) {
  const [summary, thoughts] = [h("summary"), h("p")];
  const reasoning = h("details", { class: "reasoning", hidden: true }, summary, thoughts);
  const bubble = h("div", "bubble markdown");
  const [author, meter] = [h("span"), h("span", "", "Reading the prompt…")];
  const footer = h("p", "hint", tag(dtype), author, " · ", meter);
  const element = h("div", { class: "answer", "aria-busy": "true" }, reasoning, bubble, footer);
  let started = 0;

  return {
    element,
    nameAdapter: (name: string) => fill(author, ` · ${name}`),
    showPrompt: ({ read, total }: PromptProgress) =>
      fill(meter, `Reading the prompt: ${count(read)} of ${counted(total, "token")}`),

    /** A model without a chat template continues plain text, which is not Markdown. */
    show(answer: Generation, plain: boolean): void {
      // The first token also waits for the prompt, so the clock starts at it.
      started ||= performance.now();
      const rate = ((answer.tokens.length - 1) * 1000) / (performance.now() - started);
      reasoning.hidden = !answer.reasoning;
      summary.textContent = answer.content ? "Reasoning" : "Reasoning…";
      thoughts.append(answer.reasoning.slice(thoughts.textContent.length));
      bubble.classList.toggle("markdown", !plain);
      if (plain) fill(bubble, answer.content);
      else showMarkdown(bubble, answer.content);
      fill(
        meter,
        counted(answer.tokens.length, "token"),
        rate > 0 && rate < Infinity && ` · ${figure(rate)} tokens/s`,
      );
    },

    /** `remarks` follow the count of tokens, or stand alone if there were none. */
    end(remarks: string[], problem?: HTMLElement): void {
      if (!started) fill(meter);
      meter.append([...(started ? [""] : []), ...remarks].join(" · "));
      summary.textContent = "Reasoning";
      if (problem) footer.before(problem);
      element.ariaBusy = "false";
    },
  };
}

/** Why an answer ended, where the visitor would wonder. */
export function remarksOn({ tokens, stopReason, reasoning, content }: Generation): string[] {
  if (stopReason === "context") return ["the context is full"];
  if (stopReason === "length")
    return [`reached the length limit${reasoning && !content ? " while reasoning" : ""}`];
  return tokens.length === 0 ? ["an empty answer"] : [];
}
